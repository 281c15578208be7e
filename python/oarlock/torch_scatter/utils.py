"""The counterpart of `torch_scatter.utils`."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """A view of `src` in the shape of `other`.

    A 1-d `src` lies along `dim`. Any other lines up with the leading axes.
    """
    leading = 0
    if src.dim() == 1:
        leading = dim + other.dim() if dim < 0 else dim
    trailing = other.dim() - src.dim() - leading
    return src.view([1] * leading + list(src.shape) + [1] * trailing).expand_as(other)
