"""Says whether a call may go straight to the kernels."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from oarlock._adapter import DELEGATED, DIRECT, RECORDED

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_is_transforming = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing


def route(*tensors: Tensor | None) -> int:
    if (
        _is_transforming()
        or _dispatch_modes()
        or _is_jit_tracing()
        or forward_ad._current_level >= 0
    ):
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


def is_only_watched(*tensors: Tensor | None) -> bool:
    """Whether these could go straight to the kernels, but for modes such as `FlopCounterMode`.

    PyTorch's own modes, which trace or fake a call, do more than watch.
    """
    modes = _get_current_dispatch_mode_stack()
    if not modes or any(mode.is_infra_mode() for mode in modes):
        return False
    with _disable_current_modes():
        return route(*tensors) != DELEGATED
