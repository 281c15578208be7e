"""What the drop-ins check before they call an operator."""

import torch
from torch import Tensor


def is_exporting() -> bool:
    """While PyTorch 2.10 compiles, `is_exporting()` is always true. Its flag is right."""
    return getattr(torch.compiler, "_is_exporting_flag", True) and torch.compiler.is_exporting()


def can_read_values(tensor: Tensor) -> bool:
    """Whether Python may branch on the contents, which no recorded graph would repeat."""
    return not (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or tensor.is_meta
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def without_negatives(index: Tensor, size: int, name: str = "torch_scatter: index") -> Tensor:
    """Oarlock's gathers and scatters would count a negative index from the end."""
    if not can_read_values(index):
        return index.masked_fill(index < 0, size)  # which the operator rejects
    if index.numel() > 0 and (least := int(index.min())) < 0:
        raise IndexError(f"{name} must not be negative, but it has {least}")
    return index
