"""Says whether a call may go straight to the kernels. `oarlock._adapter` explains the routes."""

import torch
from torch import Tensor

from oarlock._adapter import DELEGATED, DIRECT, RECORDED
from oarlock._torch.private import (
    forward_level,
    has_tracing_mode,
    is_jit_tracing,
    is_recording_aten,
    is_transforming,
    may_autocast,
    may_be_profiling,
    may_have_modes,
)

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def first_route(*tensors: Tensor | None, ignores: int = 0) -> int:
    """What the native module asks of each call. Anything unusual hands the call to `observed`.

    `ignores` is 1 to ignore autocast and the profiler, and 2 to ignore dispatch modes too.
    """
    if ignores < 1 and (may_autocast() or may_be_profiling()):
        return DELEGATED
    if ignores < 2 and may_have_modes():
        return DELEGATED
    if is_transforming() or is_jit_tracing() or forward_level() >= 0:
        return DELEGATED
    chosen = DIRECT
    for x in tensors:
        if x is None:
            continue
        if type(x) not in _PLAIN_TYPES or x.is_neg():
            return DELEGATED
        if x.requires_grad and torch.is_grad_enabled():
            chosen = RECORDED
    return chosen


def route(*tensors: Tensor | None) -> int:
    """`DELEGATED` only if the call must pass through PyTorch's dispatcher."""
    return first_route(*tensors, ignores=1)


def is_only_watched(*tensors: Tensor | None) -> bool:
    """Whether these could go straight to the kernels, but for modes such as `FlopCounterMode`."""
    if not may_have_modes() or has_tracing_mode():
        return False
    return first_route(*tensors, ignores=2) != DELEGATED


def can_read_values(tensor: Tensor) -> bool:
    """Whether Python may branch on the contents, which no recorded graph would repeat."""
    return not (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or tensor.is_meta
        or is_transforming()
        or is_jit_tracing()
        or is_recording_aten()
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def without_negatives(index: Tensor, size: int, name: str = "torch_scatter: index") -> Tensor:
    """For the drop-ins. Our gathers and scatters would count a negative index from the end."""
    if not can_read_values(index):
        return index.masked_fill(index < 0, size)  # which the operator rejects
    if index.numel() > 0 and (least := int(index.min())) < 0:
        raise IndexError(f"{name} must not be negative, but it has {least}")
    return index
