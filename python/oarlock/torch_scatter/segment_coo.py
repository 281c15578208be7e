"""As the scatters, along the last axis of `index`, whose axes are the leading ones of `src`."""

from torch import Tensor

from oarlock.torch_scatter._operators import (
    extremes_by_index,
    gather_by_index,
    reduce_by_index,
    reduction_named,
)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each group's sum."""
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, "sum", "trunc")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`."""
    return segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each group's mean; 0 if it is empty. Integers round toward zero."""
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, "mean", "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's least value and its first position; 0 and the axis's size if it is empty."""
    return extremes_by_index(src, index, index.dim() - 1, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's greatest value and its first position; 0 and the axis's size if it is empty."""
    return extremes_by_index(src, index, index.dim() - 1, out, dim_size, "max")


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is "sum", "add", "mean", "min" or "max"."""
    how = reduction_named(reduce, allow_mul=False)
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, how, "trunc")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """For each index, that entry of `src`."""
    return gather_by_index(src, index, out)
