"""Gathers and scatters. Each form of index becomes ids of the rows of a flattened table."""

from typing import Any

import torch
from torch import Tensor

from oarlock._torch.plans import tensor_of
from oarlock._torch.portable import rows
from oarlock._types import Attributes

AXIS_FORM, ND_FORM, ALONG_FORM = range(3)  # of `IndexForm`


class _Addressing:
    """For example, the pairs `[[1, 2], [0, 1]]` into a `[5, 3, 4]` table are rows 5 and 1 of 15."""

    def __init__(self, attrs: Attributes, plan: Any, x: Tensor, index: Tensor) -> None:
        index = index if plan is None else tensor_of(plan)
        form, axis = attrs["form"], attrs["axis"]

        def checked(part: Tensor, dim: int) -> Tensor:
            return rows.checked(part, x.shape[dim], rows.skips(attrs), attrs["wrap"])

        def every(dim: int, rank: int) -> Tensor:
            return rows.along_rows(rows.arange(x.shape[dim], x), rank - dim)

        #: The first axis that is addressed.
        self.first = axis if form == AXIS_FORM else 0
        if form == AXIS_FORM:
            coordinates = [checked(index, axis)]
        elif form == ALONG_FORM:
            coordinates = [
                checked(index, dim) if dim == axis else every(dim, x.dim())
                for dim in range(x.dim())
            ]
        else:
            coordinates = [every(dim, index.dim() - 1) for dim in range(axis)]
            if not rows.is_known_zero(index.shape[-1]):
                coordinates += [checked(part, axis + i) for i, part in enumerate(index.unbind(-1))]
        self.addressed = x.shape[self.first : self.first + len(coordinates)]
        self.table = self._as_rows(x, len(coordinates))
        ids = index.new_zeros(
            index.shape if form in (AXIS_FORM, ALONG_FORM) else index.shape[:-1], dtype=torch.int64
        )
        for coordinate, size in zip(coordinates, self.addressed, strict=True):
            ids = ids * size + coordinate
            if rows.skips(attrs):  # a skipped id must stay -1 through the later axes
                ids = ids.masked_fill(coordinate < 0, -1).clamp(min=-1)
        self.positions = ids.shape
        self.ids = ids.flatten()
        self.index = index

    def _as_rows(self, x: Tensor, count: int) -> Tensor:
        """Joins `count` axes into one, and moves that to the front."""
        if count == 0:
            return x[None]
        return x.flatten(self.first, self.first + count - 1).movedim(self.first, 0)

    def _shape(self, middle: Any) -> tuple[Any, ...]:
        others = self.table.shape[1:]
        return (*others[: self.first], *middle, *others[self.first :])

    def from_rows(self, x: Tensor, middle: Any) -> Tensor:
        return x.movedim(0, self.first).reshape(self._shape(middle))

    def narrow(self, per_row: Tensor, middle: Any) -> Tensor:
        """As `from_rows`, for one number in each row, which broadcasts along the other axes."""
        after = self.table.dim() - 1 - self.first
        return per_row.reshape((*[1] * self.first, *middle, *[1] * after))

    def update_rows(self, updates: Tensor) -> Tensor:
        return self._as_rows(updates.expand(self._shape(self.positions)), len(self.positions))


def gather(attrs: Attributes, plan: Any, x: Tensor, index: Tensor) -> Tensor:
    at = _Addressing(attrs, plan, x, index)
    return at.from_rows(rows.take(at.table, at.ids, rows.skips(attrs)), at.positions)


def _last_writers(ids: Tensor, size: Any) -> Tensor:
    """For each row, the last position that has its id, or -1."""
    return rows.scatter(rows.arange(ids.shape[0], ids), ids, size, "max").clamp(min=-1)


def _scattered(attrs: Attributes, table: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
    reduce, size = attrs["reduce"], table.shape[0]
    if reduce == "assign":  # ATen does not specify which of several updates wins
        table = rows.where_compatible(table)
        last, updates = _last_writers(ids, size), updates.to(table.dtype)
        return torch.where(rows.along_rows(last < 0, table.dim()), table, rows.take(updates, last))
    table, updates = (rows.widened(x, table.dtype, reduce) for x in (table, updates))
    if reduce == "sum" and attrs["include_self"]:
        return table + rows.scatter(updates, ids, size)
    own = rows.arange(size, ids)
    if not attrs["include_self"]:
        own = own.masked_fill(rows.counts(ids, size) > 0, -1)
    return rows.reduced(torch.cat([table, updates]), torch.cat([own, ids]), size, reduce)


def scatter(attrs: Attributes, plan: Any, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    if any(map(rows.is_known_zero, x.shape)):  # ONNX mishandles such shapes
        return x
    at = _Addressing(attrs, plan, x, index)
    result = _scattered(attrs, at.table, at.ids, at.update_rows(updates))
    return at.from_rows(result.to(x.dtype), at.addressed)


# The gradients of scatters take these steps.


def update_counts(attrs: Attributes, plan: Any, like: Tensor, index: Tensor) -> Tensor:
    at = _Addressing(attrs, plan, like, index)
    return at.narrow(rows.counts(at.ids, at.table.shape[0]), at.addressed)


def _is_last(at: _Addressing) -> Tensor:
    last = rows.take(_last_writers(at.ids, at.table.shape[0]), at.ids)
    return (last == rows.arange(at.ids.shape[0], last)) & (at.ids >= 0)


def is_last_writer(attrs: Attributes, plan: Any, like: Tensor, index: Tensor) -> Tensor:
    at = _Addressing(attrs, plan, like, index)
    return at.narrow(_is_last(at), at.positions)


def last_writers(attrs: Attributes, plan: Any, like: Tensor, index: Tensor) -> Tensor:
    """The index, out of range wherever a later position overwrites it."""
    at = _Addressing(attrs, plan, like, index)
    is_last = _is_last(at).reshape(at.positions)
    return at.index.long().expand_as(is_last).masked_fill(~is_last, torch.iinfo(torch.int64).min)
