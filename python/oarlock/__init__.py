"""Fast, repeatable, differentiable gather, scatter, slice, reduce and addmm.

Each operator takes NumPy arrays, PyTorch tensors, Paddle tensors or other DLPack arrays, copies
nothing, and returns the same kind. With `out=`, the result is written there and returned.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from oarlock._addmm import addmm, segment_addmm
from oarlock._bags import SparseRows, embedding_bag, embedding_bag_grad
from oarlock._device_array import DeviceArray, to_device
from oarlock._grouped import aggregate, edge_dot, segment_reduce, segment_softmax
from oarlock._indexing import (
    gather,
    gather_nd,
    put_along_axis,
    scatter,
    scatter_nd,
    take_along_axis,
)
from oarlock._native import __version__
from oarlock._plans import Graph, Groups
from oarlock._reductions import all, any, argmax, argmin, logsumexp, max, mean, min, prod, sum
from oarlock._runtime import (
    blas_fallbacks,
    check_errors,
    devices,
    empty_cache,
    load_backend,
    num_threads,
    set_num_threads,
    set_simd_target,
    simd_targets,
)
from oarlock._slicing import pad, slice, slice_assign

__all__ = [
    "DeviceArray",
    "Graph",
    "Groups",
    "SparseRows",
    "__version__",
    "addmm",
    "aggregate",
    "all",
    "any",
    "argmax",
    "argmin",
    "blas_fallbacks",
    "check_errors",
    "devices",
    "edge_dot",
    "embedding_bag",
    "embedding_bag_grad",
    "empty_cache",
    "gather",
    "gather_nd",
    "load_backend",
    "logsumexp",
    "max",
    "mean",
    "min",
    "num_threads",
    "pad",
    "prod",
    "put_along_axis",
    "scatter",
    "scatter_nd",
    "segment_addmm",
    "segment_reduce",
    "segment_softmax",
    "set_num_threads",
    "set_simd_target",
    "simd_targets",
    "slice",
    "slice_assign",
    "sum",
    "take_along_axis",
    "to_device",
]

if not TYPE_CHECKING:  # which would then accept any name

    def __getattr__(name: str) -> ModuleType:
        """These modules are imported on first use, since most of them import a framework."""
        if name in ("paddle_ops", "pyg", "torch", "torch_scatter"):
            return importlib.import_module(f"oarlock.{name}")
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
