"""`vmap` for the internal operators. Each rule puts the batch on axis 0 of the result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._torch.shapes import (
    ALONG_FORM,
    AXIS_FORM,
    GATHERS,
    MAPS,
    ND_FORM,
    REDUCTIONS,
    SCATTERS,
)

_MAX_RANK = 8
_OPEN_END = (1 << 63) - 1


class _Batch:
    def __init__(self, inputs: Sequence[Any], dims: Sequence[int | None], size: int) -> None:
        self.size = size
        self.has = [dim is not None for dim in dims]
        self.inputs = [
            x if dim is None else x.movedim(dim, 0) for x, dim in zip(inputs, dims, strict=True)
        ]

    def rank(self, i: int) -> int:
        """Of one member of the batch."""
        return 0 if self.inputs[i] is None else self.inputs[i].dim() - self.has[i]

    def full(self, i: int) -> Any:
        x = self.inputs[i]
        return x if x is None or self.has[i] else x.expand(self.size, *x.shape)

    def aligned(self, i: int, rank: int) -> Any:
        """So that it broadcasts against a batch of that rank."""
        x = self.inputs[i]
        return x[(slice(None), *[None] * (rank - self.rank(i)))] if self.has[i] else x


def _indexed(step: Any, batch: _Batch) -> Tensor | None:
    form, axis = step.attributes["form"], step.attributes["axis"]
    table, index = batch.full(0), batch.inputs[1]
    index_rank = 1 if index is None else batch.rank(1)
    if form == AXIS_FORM:
        rank = batch.rank(2) if table is None else batch.rank(0) + index_rank - 1
        if batch.has[1]:
            if axis != 0 or table is None:
                return None
            step, index = step.changed(form=ND_FORM), index.unsqueeze(-1)
    elif index is None:
        return None
    else:
        addressed = index.shape[-1] + axis + 1
        rank = index_rank if form == ALONG_FORM else index_rank + batch.rank(0) - addressed
        index = batch.full(1)
    return (
        None
        if rank >= _MAX_RANK
        else step.changed(axis=axis + 1)(table, index, batch.aligned(2, rank))
    )


def _at_once(step: Any, batch: _Batch) -> Tensor | None:
    name, how = step.name, step.attributes
    a, b, c = batch.inputs
    rank = max(map(batch.rank, range(3)))
    if rank >= _MAX_RANK:
        return None
    if name in MAPS or name == "first_order_only":
        return step(*(batch.aligned(i, rank) for i in range(3)))
    if name in REDUCTIONS or name in ("scan", "prod_gradient"):
        return step.changed(axes=how["axes"] << 1)(batch.full(0), batch.full(1))
    if name == "sum_like":
        summed = step(batch.full(0), _Batch([batch.full(1)], [0], batch.size).aligned(0, rank))
        return summed.reshape(batch.full(1).shape)
    if name in GATHERS or name in SCATTERS or name == "segment_reduce":
        return _indexed(step, batch)
    if name in ("slice", "slice_view", "slice_assign"):
        wider = step.changed(
            starts=[0, *how["starts"]],
            ends=[_OPEN_END, *how["ends"]],
            steps=[1, *how["steps"]],
            dropped_axes=how["dropped_axes"] << 1,
        )
        return wider(
            batch.full(0), batch.full(1) if how["dropped_axes"] else batch.aligned(1, rank)
        )
    if name == "pad":
        return step.changed(before=[0, *how["before"]], after=[0, *how["after"]])(a)
    if name in ("segment_softmax", "segment_softmax_gradient") and not batch.has[1]:
        return step.changed(axis=how["axis"] + 1)(batch.full(0), b, batch.full(2))
    if name == "aggregate" and not batch.has[1] and c is None:
        weight = b.unsqueeze(1) if b is not None and how["keepdims"] else b
        wider = step.changed(shared_axes=how["shared_axes"] << 1 | 2)
        return wider(a.movedim(0, 1), weight).movedim(1, 0)
    if name == "edge_dot" and c is None:
        wider = step.changed(shared_axes=how["shared_axes"] << 1)
        return wider(batch.full(0).movedim(0, 1), batch.full(1).movedim(0, 1)).movedim(1, 0)
    if name == "addmm" and batch.has == [False, True, False] and batch.rank(0) < 2:
        return step(a, b.flatten(0, 1), c).unflatten(0, b.shape[:2])
    return None


def run(step: Any, inputs: Sequence[Any], dims: Sequence[int | None], size: int) -> Tensor:
    result = _at_once(step, _Batch(inputs, dims, size))
    return one_by_one(step, inputs, dims, size) if result is None else result


def one_by_one(step: Any, inputs: Sequence[Any], dims: Sequence[int | None], size: int) -> Tensor:
    batch = _Batch(inputs, dims, size)
    if size == 0:  # one member of zeros gives the shape
        members = [
            [
                x.new_zeros(x.shape[1:]) if has else x
                for x, has in zip(batch.inputs, batch.has, strict=True)
            ]
        ]
    else:
        members = [
            [x[k] if has else x for x, has in zip(batch.inputs, batch.has, strict=True)]
            for k in range(size)
        ]
    return torch.stack([step(*member) for member in members])[:size]
