"""Chooses what runs a call. `torch.compile` traces this file, so it keeps to plain Python."""

import functools
import sys
from typing import Any

from oarlock import _native
from oarlock._adapter import DELEGATED, is_tensor_of


def is_tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is at work on this thread."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def engine() -> Any:
    """The native module, or a counterpart that PyTorch's tracers and profiler can follow."""
    if "torch" not in sys.modules:
        return _native
    if sys.modules["torch.compiler"].is_compiling():
        from oarlock._torch import traced

        return traced
    # Every call passes here, and `sys.modules` is quicker than the attributes of `torch`.
    core, profiler = sys.modules["torch._C"], sys.modules["torch.autograd.profiler"]
    if profiler._is_profiler_enabled or core._len_torch_dispatch_stack() or core._is_tracing():
        from oarlock._torch import observed

        return observed
    return _native


@functools.cache
def _torch_route() -> Any:
    from oarlock._torch import TORCH

    return TORCH.route


def tracer_for(*arrays: Any) -> Any:
    """That counterpart, if the memory of these arrays cannot simply be read; otherwise None."""
    if not is_tracing():
        tensors = [array for array in arrays if is_tensor_of("torch", array)]
        if not tensors or _torch_route()(*tensors) != DELEGATED:
            return None
    from oarlock._torch import traced

    return traced


def is_autocasting() -> bool:
    return "torch" in sys.modules and sys.modules["torch"]._C._is_any_autocast_enabled()


def autocast(*arrays: Any, lower: bool = False) -> Any:
    """Casts PyTorch's float tensors to autocast's type if `lower`, else to their widest."""
    torch = sys.modules["torch"]

    def follows(array: Any) -> bool:
        return (
            isinstance(array, torch.Tensor)
            and array.is_floating_point()
            and array.dtype != torch.float64
            and torch.is_autocast_enabled(array.device.type)
        )

    dtype = None
    for array in arrays:
        if follows(array):
            own = torch.get_autocast_dtype(array.device.type) if lower else array.dtype
            dtype = own if dtype is None else torch.promote_types(dtype, own)
    return [array.to(dtype) if follows(array) else array for array in arrays]
