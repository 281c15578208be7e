"""The shape and type of each internal operator's result, for sizes that may be symbolic.

Nothing is checked here: the kernel does that when it runs.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Shape = Sequence[Any]
AXIS_FORM, ND_FORM, ALONG_FORM = range(3)

GATHERS = {"gather", "gather_nd", "take_along_axis"}
SCATTERS = {"scatter", "scatter_nd", "put_along_axis"}
REDUCTIONS = {"sum", "mean", "prod", "max", "min", "logsumexp", "all", "any", "argmax", "argmin"}
MAPS = {"add", "sub", "mul", "div", "exp", "log", "sqrt", "relu", "where", "cast"}
MAPS |= {"equal", "same", "greater", "maximum_count"}

_NARROW_TO_WIDE = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
_NARROW_TO_WIDE += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def widest(tensors: Sequence[Tensor]) -> torch.dtype:
    return max((x.dtype for x in tensors), key=_NARROW_TO_WIDE.index)


def _gathered(table: Shape, index: Shape, how: dict[str, Any]) -> Shape:
    axis = how["axis"]
    if how["form"] == AXIS_FORM:
        return (*table[:axis], *index, *table[axis + 1 :])
    if how["form"] == ND_FORM:
        return (*index[:-1], *table[axis + int(index[-1]) :])
    return torch.broadcast_shapes((*table[:axis], 1, *table[axis + 1 :]), index)


def _narrow(table: Shape, index: Shape, how: dict[str, Any]) -> Shape:
    axis = how["axis"]
    if how["form"] == ALONG_FORM:
        return [size if i == axis or index[i] != 1 else 1 for i, size in enumerate(table)]
    kept = range(axis + int(index[-1])) if how["form"] == ND_FORM else [axis]
    return [size if i in kept else 1 for i, size in enumerate(table)]


def _sliced_size(size: Any, start: Any, end: Any, step: Any) -> Any:
    lowest = 0 if step > 0 else -1

    def clamped(bound: Any) -> Any:
        if isinstance(bound, int) and abs(bound) >= 1 << 62:
            return lowest + size if bound > 0 else lowest
        bound = bound + size if bound < 0 else bound
        return lowest if bound < lowest else lowest + size if bound > lowest + size else bound

    distance = (clamped(end) - clamped(start)) * (1 if step > 0 else -1)
    return (distance - 1) // abs(step) + 1 if distance > 0 else 0


def _sliced(shape: Shape, how: dict[str, Any]) -> Shape:
    bounds = zip(shape, how["starts"], how["ends"], how["steps"], strict=True)
    return [
        _sliced_size(*each) for i, each in enumerate(bounds) if not how["dropped_axes"] >> i & 1
    ]


def _reduced(shape: Shape, how: dict[str, Any]) -> Shape:
    reduced = [how["axes"] >> i & 1 for i in range(len(shape))]
    return [
        1 if gone else size
        for size, gone in zip(shape, reduced, strict=True)
        if how["keepdims"] or not gone
    ]


def result_like(
    name: str,
    how: dict[str, Any],
    inputs: Sequence[Any],
    ids: Tensor | None,
    size: Any,
) -> Tensor:
    """An empty result. `ids` and `size` are those of the plan's groups or destinations."""
    a, b, c = inputs
    present = [x for x in inputs if x is not None]
    index: Any = b if ids is None else ids
    given = getattr(torch, how["dtype"]) if how.get("dtype") else None
    shape: Shape
    dtype = present[0].dtype
    if name in MAPS:
        shape = functools.reduce(torch.broadcast_shapes, (x.shape for x in present))
        dtype = given or widest(present)
    elif name in GATHERS:
        shape = _gathered(a.shape, index.shape, how)
    elif name in REDUCTIONS:
        shape, dtype = _reduced(a.shape, how), given
    elif name in ("slice", "slice_view"):
        shape = _sliced(a.shape, how)
    elif name == "pad":
        shape = [sum(each) for each in zip(a.shape, how["before"], how["after"], strict=True)]
    elif name == "addmm":
        shape = (b.shape[0], c.shape[1])
    elif name == "segment_reduce":
        shape = [how["size"] if i == how["axis"] else n for i, n in enumerate(c.shape)]
        dtype = given
    elif name == "update_counts":
        shape, dtype = _narrow(a.shape, index.shape, how), torch.int64
    elif name == "is_last_writer":
        shape, dtype = _gathered(_narrow(a.shape, index.shape, how), index.shape, how), torch.bool
    elif name == "last_writers":
        shape, dtype = index.shape, torch.int64
    elif name == "aggregate":
        shape, dtype = (size, *a.shape[1:]), given
    elif name == "edge_dot":
        per_edge = (index.shape[0], *a.shape[1:])
        shape, dtype = _reduced(per_edge, how | {"axes": how["shared_axes"]}), given
    elif name == "edge_winners":
        shape, dtype = (index.shape[0], (math.prod(a.shape[1:]) + 7) // 8), torch.uint8
    elif name == "destination_shares":
        shape, dtype = (size, *[1] * (a.dim() - 1)), torch.promote_types(dtype, torch.float32)
    elif name in ("segment_softmax", "segment_softmax_gradient"):
        shape, dtype = a.shape, given
    elif name == "segment_addmm":
        shape = (b.shape[0], c.shape[2])
    elif name == "segment_outer":
        shape = (size, b.shape[1], c.shape[1])
    elif name == "run_sums":
        shape, dtype = (size, a.shape[1]), given
    elif name == "term_count":
        shape, dtype = (), torch.int64
    elif name in ("sum_like", "run_spread"):
        shape, dtype = b.shape, given or b.dtype
    else:
        shape = a.shape
    return present[0].new_empty(shape, dtype=dtype)
