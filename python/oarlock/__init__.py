"""Fast, repeatable, differentiable gather, scatter, slice, reduce and addmm.

Each operator takes NumPy arrays, PyTorch tensors, Paddle tensors or other DLPack arrays, copies
nothing, and returns the same kind. With `out=`, the result is written there and returned.
"""

# Each module lists its own public names, so only a new module needs a line here.
# ruff: noqa: F403
import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from oarlock import _hooks  # noqa: F401
from oarlock._device_array import DeviceArray as DeviceArray
from oarlock._device_array import to_device as to_device
from oarlock._native import __version__ as __version__
from oarlock._operators.bags import *
from oarlock._operators.grouped import *
from oarlock._operators.indexing import *
from oarlock._operators.products import *
from oarlock._operators.reductions import *
from oarlock._operators.slicing import *
from oarlock._plans import Graph as Graph
from oarlock._plans import Groups as Groups
from oarlock._runtime import *

# A type checker follows the imports instead, and with `__getattr__` would accept any name.
if not TYPE_CHECKING:
    __all__ = [
        name
        for name, value in globals().items()
        if getattr(value, "__module__", "").startswith("oarlock")
    ] + ["__version__"]

    # A pickle names a function by its module, so that must be one that never moves. Pickles from
    # 0.3.1 and 0.4.0 name these others.
    for _name in __all__[:-1]:
        globals()[_name].__module__ = __name__
    for _name in ("addmm", "bags", "grouped", "indexing", "reductions", "slicing"):
        sys.modules[f"{__name__}._{_name}"] = sys.modules[__name__]

    def __getattr__(name: str) -> ModuleType:
        """These modules are imported on first use, since most of them import a framework."""
        if name in ("paddle_ops", "pyg", "torch", "torch_scatter"):
            return importlib.import_module(f"oarlock.{name}")
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
