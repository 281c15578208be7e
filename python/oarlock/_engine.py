"""Chooses what runs a call. `torch.compile` traces this file, so it keeps to plain Python."""

import sys
from typing import Any

from oarlock import _native
from oarlock._adapter import DELEGATED, LOADERS, is_tensor_of


def is_tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is at work on this thread."""
    return "torch" in sys.modules and sys.modules["torch.compiler"].is_compiling()


def engine() -> Any:
    """The native module, or while PyTorch traces, a counterpart that it can follow."""
    if "torch" in sys.modules and sys.modules["torch.compiler"].is_compiling():
        return LOADERS["torch"]().traced
    return _native


def traced_plans() -> Any:
    """The module that builds plans, and reads their parts, inside PyTorch's graphs."""
    return LOADERS["torch"]().traced_plans


def are_traced(*arrays: Any) -> bool:
    """Whether a plan of these arrays must be built that way, since their memory cannot be read."""
    if is_tracing():
        return True
    tensors = [array for array in arrays if is_tensor_of("torch", array)]
    return bool(tensors) and LOADERS["torch"]().plain_route(*tensors) == DELEGATED
