"""Statistics of groups, with the arguments of the scatters.

`eps` has no effect: a group's largest term is scaled to 1, so its logarithm needs no guard.
"""

from torch import Tensor

from oarlock.torch_scatter._operators import logsumexp, softmax, std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group; 0 in a group that is all -inf."""
    return softmax(src, index, dim, dim_size, False)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`."""
    return softmax(src, index, dim, dim_size, True)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Each group's logsumexp; 0 if it is empty. An old value of `out` is one more term."""
    return logsumexp(src, index, dim, out, dim_size)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. An old value of `out` adds to the squared deviations."""
    return std(src, index, dim, out, dim_size, unbiased)
