"""Reductions and gathers by an index, sorted or not. The old contents of `out` take part."""

import torch
from torch import Tensor

import oarlock
from oarlock._torch.routing import can_read_values, without_negatives
from oarlock.torch_scatter._arguments import (
    axis_of,
    check_out,
    compact,
    may_be_differentiated,
    output_size,
    resized,
    widened,
)
from oarlock.torch_scatter._groupings import Reduce, grouping_of
from oarlock.torch_scatter._reductions import divided, first_extremes, reduced


def reduce(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    how: Reduce,
    rounding: str,
) -> Tensor:
    if out is not None and how in ("max", "min"):
        return extremes(src, index, dim, out, dim_size, how)[0]
    axis = axis_of(src, dim)
    size = output_size(src, axis, out, dim_size)
    if src.is_complex() and how in ("sum", "mean"):
        parts = torch.view_as_real(src.resolve_conj())
        out_parts = None if out is None else torch.view_as_real(out)
        parts = reduce(parts, index, axis, out_parts, size, how, rounding)
        return torch.view_as_complex(parts) if out is None else out

    grouping = grouping_of(src, index, axis, size)
    if out is None:
        return reduced(grouping, src, how, rounding)
    if how == "prod":
        return out.mul_(reduced(grouping, src, how, rounding))
    if how == "mean":
        # Only the mean has to fit the type, not the sum.
        wide = torch.promote_types(src.dtype, torch.float32) if src.is_floating_point() else None
        total = grouping.reduce(src.to(wide or torch.int64), "sum") + out
        return out.copy_(divided(total, grouping.counts(src), rounding))
    is_recorded = may_be_differentiated(src) or may_be_differentiated(out)
    if is_recorded or not can_read_values(index) or widened(src) is not src:
        return out.add_(reduced(grouping, src, how, rounding))
    return grouping.add_into(out, src)


def extremes(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: Reduce
) -> tuple[Tensor, Tensor]:
    axis = axis_of(src, dim)
    grouping = grouping_of(src, index, axis, output_size(src, axis, out, dim_size))
    values, winners = first_extremes(grouping, src, how)
    if out is None:
        return values, winners
    nowhere = src.shape[axis]
    is_no_better = values <= out if how == "max" else values >= out
    stays = is_no_better | out.isnan() | (winners == nowhere)
    return out.copy_(torch.where(stays, out, values)), winners.masked_fill(stays, nowhere)


def gather(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    axis = axis_of(src, index.dim() - 1)
    shape = resized(src.shape, axis, index.shape[-1])
    index = without_negatives(compact(index, shape, axis), src.shape[axis])
    take = oarlock.gather if index.dim() == 1 else oarlock.take_along_axis
    if out is None:
        return take(src, index, axis)
    check_out(out, src.dtype, shape)
    if may_be_differentiated(src) or may_be_differentiated(out):
        return out.copy_(take(src, index, axis))
    return take(src, index, axis, out=out)
