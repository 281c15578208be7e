"""Says whether a call may go straight to the kernels. `oarlock._adapter` explains the routes."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._adapter import DELEGATED
from oarlock._torch.private import (
    forward_level,
    has_tracing_mode,
    is_jit_tracing,
    is_jit_tracing_natively,
    is_recording_aten,
    is_transforming,
    may_autocast,
    may_be_profiling,
    may_have_modes,
)


def _router(*probes: tuple[Callable[[], Any], Any]) -> _native.Router:
    transforms = [(is_transforming, False), (is_jit_tracing_natively, False), (forward_level, -1)]
    plain_types = [Tensor, torch.nn.Parameter]
    requires_grad = operator.attrgetter("requires_grad")
    return _native.Router(
        [*probes, *transforms], plain_types, Tensor.is_neg, requires_grad, torch.is_grad_enabled
    )


#: What the native module asks of each call. Anything unusual hands the call to `observed`.
first_route = _router((may_have_modes, 0), (may_autocast, False), (may_be_profiling, False))
#: `DELEGATED` only if the call must pass through PyTorch's dispatcher.
route = _router((may_have_modes, 0))
_route_without_modes = _router()


def has_only_passive_modes(*tensors: Tensor | None) -> bool:
    """Whether these could go straight to the kernels, but for modes such as `FlopCounterMode`."""
    if not may_have_modes() or has_tracing_mode():
        return False
    return _route_without_modes(*tensors) != DELEGATED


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
