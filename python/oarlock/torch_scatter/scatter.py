"""Reductions of `src` along `dim`, grouped by an `index` that broadcasts to it.

There are `dim_size` groups, by default one more than the largest index. With `out`, its size counts
instead, and its old values take part.
"""

from torch import Tensor

from oarlock.torch_scatter._operators import extremes_by_index, reduce_by_index, reduction_named


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum."""
    return reduce_by_index(src, index, dim, out, dim_size, "sum", "floor")


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`."""
    return scatter_sum(src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's product; 1 if it is empty."""
    return reduce_by_index(src, index, dim, out, dim_size, "prod", "floor")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's mean; 0 if it is empty. Integers round down."""
    return reduce_by_index(src, index, dim, out, dim_size, "mean", "floor")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's least value and its first position; 0 and `src.size(dim)` if it is empty."""
    return extremes_by_index(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's greatest value and its first position; 0 and `src.size(dim)` if it is empty."""
    return extremes_by_index(src, index, dim, out, dim_size, "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is "sum", "add", "mul", "mean", "min" or "max"."""
    how = reduction_named(reduce, allow_mul=True)
    return reduce_by_index(src, index, dim, out, dim_size, how, "floor")
