"""The two ways in which an index groups the entries along an axis, behind one interface."""

import math
from typing import Any, TypeAlias

import torch
from torch import Tensor

import oarlock
from oarlock._torch.plans import group_count
from oarlock._torch.routing import without_negatives
from oarlock.torch_scatter._arguments import compact, resized

#: "sum", "mean", "prod", "max" or "min". TorchScript can only pass it as a plain string.
Reduce: TypeAlias = Any


class Slices:
    """A 1-d index or a plan: each id places a whole slice."""

    def __init__(self, ids: Tensor | oarlock.Groups, axis: int, size: int | None) -> None:
        self.ids, self.axis, self.size = ids, axis, size

    def reduce(self, values: Tensor, reduce: Reduce) -> Tensor:
        """In the type of `values`, as in torch_scatter."""
        return oarlock.segment_reduce(
            values, self.ids, reduce, self.size, self.axis, dtype=values.dtype
        )

    def logsumexp(self, values: Tensor, fill: float) -> Tensor:
        return oarlock.segment_reduce(values, self.ids, "logsumexp", self.size, self.axis, fill)

    def winners(self, values: Tensor, reduce: Reduce) -> Tensor:
        """Each group's first argmax or argmin, or the length of the axis if it is empty."""
        which: Any = "arg" + reduce
        length = values.shape[self.axis]
        return oarlock.segment_reduce(values, self.ids, which, self.size, self.axis, length)

    def counts(self, values: Tensor) -> Tensor:
        """The groups' sizes, in a shape that broadcasts to a reduction of `values`."""
        if isinstance(self.ids, Tensor):
            ones = torch.ones_like(self.ids, dtype=torch.int64)
            counts = oarlock.segment_reduce(ones, self.ids, "sum", self.size)
        else:
            counts = self.ids.counts
        return counts.view(resized([1] * values.dim(), self.axis, counts.shape[0]))

    def spread(self, results: Tensor) -> Tensor:
        """Gathers each group's result back to its entries, in a new tensor."""
        return oarlock.gather(results, self.ids, self.axis)

    def add_into(self, out: Tensor, values: Tensor) -> Tensor:
        """In place, with no gradient. The time does not depend on the size of `out`."""
        ids = self.ids
        if isinstance(ids, Tensor):
            ids = without_negatives(ids, out.shape[self.axis])
        return oarlock.scatter(out, ids, values, self.axis, "sum", out=out)


class Elements:
    """An index that varies along other axes too. It has the rank of the values."""

    def __init__(self, index: Tensor, axis: int, size: int | None) -> None:
        self.axis = axis
        self.size = group_count(index.flatten()) if size is None else size
        self.index = without_negatives(index, self.size)

    def _put(self, values: Tensor, reduce: Reduce, fill: int, include_self: bool) -> Tensor:
        start = values.new_full((), fill).expand(resized(values.shape, self.axis, self.size))
        return oarlock.put_along_axis(start, self.index, values, self.axis, reduce, include_self)

    def reduce(self, values: Tensor, reduce: Reduce) -> Tensor:
        return self._put(values, reduce, int(reduce == "prod"), reduce in ("sum", "prod"))

    def logsumexp(self, values: Tensor, fill: float) -> Tensor:
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        shift = self.reduce(wide.detach(), "max").nan_to_num(0, 0, 0)
        total = self.reduce((wide - self.spread(shift)).exp(), "sum")
        is_zero = total == 0  # masked, since the gradient of log at 0 would give NaN
        result = (total.masked_fill(is_zero, 1).log() + shift).masked_fill(is_zero, -math.inf)
        return result.masked_fill(self.counts(values) == 0, fill).to(values.dtype)

    def winners(self, values: Tensor, reduce: Reduce) -> Tensor:
        length = values.shape[self.axis]
        loses = (values != self.spread(self.reduce(values, reduce))) & ~values.isnan()
        dtype = torch.int32 if length < 1 << 31 else torch.int64  # for a smaller temporary
        positions = torch.arange(length, dtype=dtype, device=values.device)
        positions = positions.view(resized([1] * values.dim(), self.axis, length))
        return self._put(torch.where(loses, length, positions), "min", length, True).long()

    def counts(self, values: Tensor) -> Tensor:
        return self.reduce(torch.ones_like(self.index, dtype=torch.int64), "sum")

    def spread(self, results: Tensor) -> Tensor:
        return oarlock.take_along_axis(results, self.index, self.axis)

    def add_into(self, out: Tensor, values: Tensor) -> Tensor:
        return oarlock.put_along_axis(out, self.index, values, self.axis, "sum", out=out)


Grouping: TypeAlias = Slices | Elements


def grouping_of(
    src: Tensor, index: Tensor, axis: int, size: int | None, is_reused: bool = False
) -> Grouping:
    index = compact(index, src.shape, axis)
    if index.dim() > 1:
        return Elements(index, axis, size)
    # For single numbers, sorting the ids costs more than all the passes that it would speed up.
    if is_reused and src.numel() > index.shape[0]:
        groups = oarlock.Groups(index, size)
        return Slices(groups, axis, groups.size)
    return Slices(index, axis, size)
