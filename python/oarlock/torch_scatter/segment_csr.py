"""Reductions in which group `g` runs from `indptr[..., g]` up to `indptr[..., g + 1]`.

`indptr` lines up with the leading axes of `src`, and its last axis is the one reduced. `out` is
overwritten.
"""

from torch import Tensor

from oarlock.torch_scatter._operators import (
    extremes_by_offsets,
    gather_by_offsets,
    reduce_by_offsets,
    reduction_named,
)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each group's sum."""
    return reduce_by_offsets(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`."""
    return segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each group's mean; 0 if it is empty. Integers round toward zero."""
    return reduce_by_offsets(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's least value and its first position; 0 and the axis's size if it is empty."""
    return extremes_by_offsets(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's greatest value and its first position; 0 and the axis's size if it is empty."""
    return extremes_by_offsets(src, indptr, out, "max")


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """`reduce` is "sum", "add", "mean", "min" or "max"."""
    how = reduction_named(reduce, allow_mul=False)
    return reduce_by_offsets(src, indptr, out, how)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each entry of `src`, repeated over its run. Places in no run are 0, or keep `out`'s value."""
    return gather_by_offsets(src, indptr, out)
