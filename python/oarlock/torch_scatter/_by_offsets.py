"""Reductions and gathers by `indptr`. They overwrite `out`.

Oarlock's offsets cover the whole axis and have no batch, while `indptr` may leave out both ends and
differ along the leading axes.
"""

import torch
from torch import Tensor

import oarlock
from oarlock._torch import private, traced_plans
from oarlock._torch.routing import can_read_values
from oarlock.torch_scatter._arguments import (
    axis_of,
    check_out,
    compact,
    may_be_differentiated,
    resized,
)
from oarlock.torch_scatter._groupings import Reduce, Slices
from oarlock.torch_scatter._reductions import first_extremes, reduced


def _rows_of(indptr: Tensor, src: Tensor) -> tuple[Tensor, int]:
    """`indptr` as one row if the batch shares it, else as a row for each member; and the axis."""
    axis = axis_of(src, indptr.dim() - 1)
    if indptr.is_floating_point():
        raise TypeError(f"torch_scatter: indptr must have an integer type, not {indptr.dtype}")
    if indptr.shape[-1] == 0:
        indptr = indptr.new_zeros((*indptr.shape[:-1], 1))
    if axis == 0:
        return indptr, axis
    shape = [*src.shape[:axis], indptr.shape[-1]]
    indptr = compact(indptr, shape, axis)
    return (indptr if indptr.dim() == 1 else indptr.expand(shape).flatten(0, -2)), axis


def _padded_groups(rows: Tensor, length: int) -> oarlock.Groups:
    """Concatenates the rows, with two more groups each for the positions outside its runs.

    With a `length` of 4, the rows `[[1, 3], [0, 2]]` give the offsets `[0, 1, 3, 4, 4, 6, 8]`.
    """
    rows = torch.atleast_2d(rows)
    starts = torch.arange(rows.shape[0] + 1, device=rows.device)[:, None] * length
    padded = torch.cat([starts[:-1], rows + starts[:-1]], 1)
    offsets = torch.cat([padded.flatten(), starts[-1]])
    if torch.compiler.is_compiling():  # pass the count, so the graph has no data-dependent size
        return traced_plans.groups_from_offsets(offsets, rows.shape[0] * length)
    return oarlock.Groups.from_offsets(offsets)


def _span(indptr: Tensor, length: int) -> tuple[int, int]:
    first, last = int(indptr[0]), int(indptr[-1])
    if not 0 <= first <= last <= length:
        raise ValueError(
            f"torch_scatter: indptr must rise within [0, {length}], "
            f"but it goes from {first} to {last}"
        )
    return first, last


class _Runs:
    """`src` as `values` and a `grouping` of them. `restore` maps a result back to its layout."""

    def __init__(self, src: Tensor, indptr: Tensor) -> None:
        rows, self._axis = _rows_of(indptr, src)
        self._length = src.shape[self._axis]
        self._shape = resized(src.shape, self._axis, rows.shape[-1] - 1)
        self._is_batched = rows.dim() > 1
        self._is_padded = self._is_batched or not can_read_values(rows)
        self._first, self._last = 0, self._length
        self.values = src.flatten(0, self._axis) if self._is_batched else src
        if self._is_padded:
            groups = _padded_groups(rows, self._length)
        else:
            self._first, self._last = _span(rows, self._length)
            groups = oarlock.Groups.from_offsets(rows - self._first if self._first else rows)
            if self._last - self._first != self._length:
                self.values = src.narrow(self._axis, self._first, self._last - self._first)
        self.grouping = Slices(groups, 0 if self._is_batched else self._axis, groups.size)

    def restore(self, result: Tensor) -> Tensor:
        if not self._is_padded:
            return result
        size = self._shape[self._axis]
        result = result.reshape(resized(self._shape, self._axis, size + 2))
        return result.narrow(self._axis, 1, size).contiguous()

    def restore_positions(self, winners: Tensor) -> Tensor:
        if self._is_batched:
            is_empty = winners == self.values.shape[0]
            winners = (winners % max(self._length, 1)).masked_fill_(is_empty, self._length)
        elif self._last - self._first != self._length:
            winners = winners + self._first
            winners.masked_fill_(winners == self._last, self._length)
        return self.restore(winners)


def _write(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    check_out(out, result.dtype, result.shape)
    return out.copy_(result)


def reduce(src: Tensor, indptr: Tensor, out: Tensor | None, how: Reduce) -> Tensor:
    runs = _Runs(src, indptr)
    return _write(runs.restore(reduced(runs.grouping, runs.values, how, "trunc")), out)


def extremes(src: Tensor, indptr: Tensor, out: Tensor | None, how: Reduce) -> tuple[Tensor, Tensor]:
    runs = _Runs(src, indptr)
    values, winners = first_extremes(runs.grouping, runs.values, how)
    return _write(runs.restore(values), out), runs.restore_positions(winners)


def _gathered_length(src: Tensor, rows: Tensor, axis: int, out: Tensor | None) -> int:
    if out is not None:
        length = out.shape[axis] if axis < out.dim() else 0
        check_out(out, src.dtype, resized(src.shape, axis, length))
        return length
    if rows.numel() == 0:
        return 0
    last = rows[-1] if rows.dim() == 1 else rows[:, -1].max()
    return last.clamp(min=0).item()  # type: ignore[return-value]


def gather(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    rows, axis = _rows_of(indptr, src)
    size = src.shape[axis]
    if size != rows.shape[-1] - 1:
        raise ValueError(
            f"gather_csr: indptr has {rows.shape[-1] - 1} runs, "
            f"but axis {axis} of src has size {size}"
        )
    length = _gathered_length(src, rows, axis, out)
    private.assume(length >= 0)
    if rows.dim() == 1 and can_read_values(rows) and _span(rows, length) == (0, length):
        groups = oarlock.Groups.from_offsets(rows)
        if out is None or may_be_differentiated(src) or may_be_differentiated(out):
            return _write(oarlock.gather(src, groups, axis), out)
        return oarlock.gather(src, groups, axis, out=out)

    batch = src.shape[:axis] if rows.dim() > 1 else [1] * axis
    ids = _padded_groups(rows, length).ids
    # The padding becomes -1 and `size`, which are skipped.
    ids = (ids % (size + 2) - 1).view(*batch, length, *[1] * (src.dim() - axis - 1))
    result = oarlock.take_along_axis(src, ids, axis, out_of_range="skip")
    return result if out is None else out.copy_(torch.where((ids < 0) | (ids == size), out, result))
