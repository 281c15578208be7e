"""Gathers and scatters, in every spelling that the peers have."""

import math
from typing import Any

import numpy as np
import paddle
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from workload import Spellings, Workload, csr, indices, reduce_by, spread, sum_by, values

_TORCH_REDUCE = {"sum": "sum", "mean": "mean", "max": "amax", "prod": "prod"}


def _shape(length: int, width: int, axis: int) -> tuple[int, ...]:
    """The indexed axis comes first, in the middle or last."""
    if axis == 1:
        return (4, length, max(width // 4, 1))
    return (width, length) if axis == -1 else (length, width) if width > 1 else (length,)


def gather(
    count: int,
    rows: int,
    width: int,
    dtype: str = "f32",
    pattern: str = "uniform",
    axis: int = 0,
    int32: bool = False,
    transposed: bool = False,
    grad: bool = False,
) -> Workload:
    x = values(_shape(rows, width, axis), dtype, transposed)
    index = indices(count, rows, pattern, int32)
    shape = _shape(count, width, axis)
    spellings: Spellings = {
        "index_select": lambda x, i: x.index_select(axis, i),
        "indexing": lambda x, i: x[(*[slice(None)] * (axis % x.dim()), i)],
        "gather": lambda x, i: x.gather(axis, spread(i, shape, axis)),
    }
    if axis == 0 and width > 1:
        spellings["embedding"] = lambda x, i: F.embedding(i, x)
    return Workload(
        (x, index),
        lambda x, i: oarlock.gather(x, i, axis),
        spellings,
        {"take": lambda x, i: x.take(i, axis)},
        {"gather": lambda x, i: paddle.gather(x, i, axis % x.ndim)},
        {"gather_coo": lambda ts, x, i: ts.gather_coo(x, i.long())}
        if pattern == "sorted" and axis == 0
        else {},
        gradients=(0,) if grad else (),
        bytes_read=index.nbytes + x.nbytes // rows * len(index.unique()),
    )


def _along(shape: tuple[int, ...], axis: int, count: int) -> Tensor:
    return torch.randint(shape[axis], (*shape[:axis], count, *shape[axis + 1 :]))


def take_along(
    shape: tuple[int, ...], axis: int, count: int, dtype: str = "f32", grad: bool = False
) -> Workload:
    index = _along(shape, axis, count)
    return Workload(
        (values(shape, dtype), index),
        lambda x, i: oarlock.take_along_axis(x, i, axis),
        {"gather": lambda x, i: x.gather(axis, i)},
        {"take_along_axis": lambda x, i: np.take_along_axis(x, i, axis)},
        {"take_along_axis": lambda x, i: paddle.take_along_axis(x, i, axis, broadcast=False)},
        gradients=(0,) if grad else (),
    )


def _tuples(count: int, sides: tuple[int, ...]) -> Tensor:
    return torch.stack([torch.randint(side, (count,)) for side in sides], 1)


def _flat(tuples: Tensor, sides: tuple[int, ...]) -> Tensor:
    keys = tuples[:, 0]
    for part, side in enumerate(sides[1:], 1):
        keys = keys * side + tuples[:, part]
    return keys


def gather_nd(
    count: int, sides: tuple[int, ...], width: int, dtype: str = "f32", grad: bool = False
) -> Workload:
    x, index = values((*sides, width), dtype), _tuples(count, sides)
    return Workload(
        (x, index),
        oarlock.gather_nd,
        {
            "indexing": lambda x, i: x[i.unbind(1)],
            "index_select": lambda x, i: x.view(-1, width).index_select(0, _flat(i, sides)),
        },
        {"indexing": lambda x, i: x[tuple(i.T)]},
        {"gather_nd": paddle.gather_nd},
        gradients=(0,) if grad else (),
        bytes_read=index.nbytes + x.nbytes // math.prod(sides) * len(_flat(index, sides).unique()),
    )


def _last_assignment(x: Tensor, axis: int, index: Tensor, updates: Tensor) -> Tensor:
    """PyTorch's own gradient also goes to the updates that were overwritten."""
    numbers = spread(torch.arange(updates.shape[axis]), updates.shape, axis)
    last = torch.full(x.shape, -1).scatter_(axis, index, numbers)
    return torch.where(last < 0, x, updates.gather(axis, last.clamp(min=0)))


def scatter(
    count: int,
    rows: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
    axis: int = 0,
    int32: bool = False,
    transposed: bool = False,
    in_place: bool = False,
    grad: bool = False,
) -> Workload:
    x = values(_shape(rows, width, axis), dtype)
    updates = values(_shape(count, width, axis), dtype, transposed)
    if reduce == "prod":
        updates = 1 + updates / 64
    index = indices(count, rows, pattern, int32)
    place = (slice(None),) * (axis % x.dim())

    def target(x: Any) -> Any:
        return x if in_place else x.clone() if isinstance(x, Tensor) else x.copy()

    def numpy_scatter(x: Any, i: Any, u: Any) -> Any:
        x = target(x)
        if reduce == "assign":
            x[(*place, i)] = u
        else:
            {"sum": np.add, "max": np.maximum, "prod": np.multiply}[reduce].at(x, (*place, i), u)
        return x

    spellings: Spellings = {}
    in_paddle: Spellings = {}
    if reduce == "assign" and grad:
        spellings["last"] = lambda x, i, u: _last_assignment(x, axis, spread(i, u.shape, axis), u)
    elif reduce == "assign":
        spellings["scatter"] = lambda x, i, u: target(x).scatter_(axis, spread(i, u.shape, axis), u)
        spellings["index_copy"] = lambda x, i, u: target(x).index_copy_(axis, i.long(), u)
    elif reduce == "sum":
        spellings["index_add"] = lambda x, i, u: target(x).index_add_(axis, i, u)
        spellings["scatter_add"] = lambda x, i, u: target(x).scatter_add_(
            axis, spread(i, u.shape, axis), u
        )
        in_paddle["index_add"] = lambda x, i, u: paddle.index_add(x, i, axis % x.ndim, u)
    else:
        how = _TORCH_REDUCE[reduce]
        spellings["scatter_reduce"] = lambda x, i, u: target(x).scatter_reduce_(
            axis, spread(i, u.shape, axis), u, how
        )
        spellings["index_reduce"] = lambda x, i, u: target(x).index_reduce_(axis, i, u, how)
    if axis == 0 and reduce in ("assign", "sum"):
        spellings["index_put"] = lambda x, i, u: target(x).index_put_((i,), u, reduce == "sum")
    if width == 1 and axis == 0 and reduce == "sum" and dtype in ("f32", "f64") and not grad:
        spellings["bincount"] = lambda x, i, u: x + torch.bincount(i, u, rows)
    in_torch_scatter: Spellings = {}
    if reduce in ("max", "prod") and not grad:  # `out` gets no gradient, and its sum is PyTorch's
        in_torch_scatter["scatter"] = lambda ts, x, i, u: ts.scatter(
            u, i.long(), axis, target(x), reduce="mul" if reduce == "prod" else reduce
        )
    if reduce in ("sum", "max") and not grad and pattern == "sorted" and axis == 0:
        in_torch_scatter["segment_coo"] = lambda ts, x, i, u: ts.segment_coo(
            u, i.long(), target(x), reduce=reduce
        )
    touched = x.nbytes // rows * len(index.unique())
    quick_in_numpy = reduce == "assign" or (width == 1 and reduce != "mean")
    return Workload(
        (x, index, updates),
        lambda x, i, u: oarlock.scatter(x, i, u, axis, reduce, out=x if in_place else None),
        spellings,
        {"at": numpy_scatter} if quick_in_numpy else {},
        {} if in_place else in_paddle,
        in_torch_scatter,
        gradients=(0, 2) if grad else (),
        bytes_read=index.nbytes
        + (touched if reduce == "assign" else updates.nbytes)
        + (2 * touched if in_place else x.nbytes),
        in_place=in_place,
    )


def put_along(
    shape: tuple[int, ...],
    axis: int,
    count: int,
    reduce: str = "sum",
    dtype: str = "f32",
    grad: bool = False,
) -> Workload:
    index = _along(shape, axis, count)
    spellings: Spellings = {
        "sum": lambda x, i, u: x.scatter_add(axis, i, u),
        "max": lambda x, i, u: x.scatter_reduce(axis, i, u, "amax"),
        "assign": lambda x, i, u: (
            _last_assignment(x, axis, i, u) if grad else x.scatter(axis, i, u)
        ),
    }
    return Workload(
        (values(shape, dtype), index, values(index.shape, dtype)),
        lambda x, i, u: oarlock.put_along_axis(x, i, u, axis, reduce),
        {"scatter": spellings[reduce]},
        torch_scatter={"scatter": lambda ts, x, i, u: ts.scatter_max(u, i, axis, x.clone())[0]}
        if reduce == "max" and not grad
        else {},
        gradients=(0, 2) if grad else (),
    )


def scatter_nd(
    count: int, sides: tuple[int, ...], width: int, dtype: str = "f32", grad: bool = False
) -> Workload:
    def flat(x: Tensor, i: Tensor, u: Tensor) -> Tensor:
        return x.view(-1, width).scatter_add(0, spread(_flat(i, sides), u.shape), u).view(x.shape)

    return Workload(
        (values((*sides, width), dtype), _tuples(count, sides), values((count, width), dtype)),
        lambda x, i, u: oarlock.scatter_nd(x, i, u, "sum"),
        {"index_put": lambda x, i, u: x.index_put(i.unbind(1), u, True), "scatter_add": flat},
        paddle={"scatter_nd_add": paddle.scatter_nd_add},
        gradients=(0, 2) if grad else (),
    )


def segments(
    count: int,
    rows: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
    grad: bool = False,
) -> Workload:
    terms, ids = values((count, width), dtype), indices(count, rows, pattern)
    if reduce == "max":
        terms = terms.abs() + 1  # PyTorch's gradient is wrong where a winner equals the start

    def first_winner(v: Tensor, i: Tensor) -> Tensor:
        wins = v == reduce_by(i, v, rows, "amax").index_select(0, i)
        places = torch.where(wins, torch.arange(count)[:, None], count)
        start = torch.full((rows, width), -1)
        return start.scatter_reduce_(0, spread(i, v.shape), places, "amin", include_self=False)

    spellings: Spellings = {
        "scatter_reduce": lambda v, i: reduce_by(i, v, rows, _TORCH_REDUCE[reduce])
    }
    if reduce == "argmax":
        spellings = {"scatter_reduce": first_winner}
    if reduce == "sum":
        spellings["scatter_add"] = lambda v, i: sum_by(i, v, rows)
        spellings["index_add"] = lambda v, i: v.new_zeros(rows, width).index_add_(0, i, v)

    def in_torch_scatter(ts: Any, v: Tensor, i: Tensor) -> Tensor:
        if reduce != "argmax":
            return ts.scatter(v, i, 0, dim_size=rows, reduce=reduce)
        places = ts.scatter_max(v, i, 0, dim_size=rows)[1]
        return places.masked_fill_(places == count, -1)

    rivals: Spellings = {"scatter": in_torch_scatter}
    if pattern == "sorted" and reduce != "argmax":
        rivals["segment_coo"] = lambda ts, v, i: ts.segment_coo(v, i, dim_size=rows, reduce=reduce)
    return Workload(
        (terms, ids),
        lambda v, i: oarlock.segment_reduce(v, i, reduce, rows),
        spellings,
        torch_scatter=rivals,
        gradients=(0,) if grad else (),
        plan=(rows, ids),
    )


def planned_segments(
    count: int,
    rows: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
    grad: bool = False,
) -> Workload:
    """Everyone may prepare from the ids."""
    work = segments(count, rows, width, reduce, dtype, pattern, grad)
    terms, ids = work.inputs
    groups = oarlock.Groups(ids, rows)
    order, offsets = groups.order, groups.offsets
    matrix = csr(ids, torch.arange(count), torch.ones(count, dtype=terms.dtype), (rows, count))
    work.torch["csr"] = lambda v, _: torch.sparse.mm(matrix, v, _TORCH_REDUCE[reduce])
    work.torch["embedding_bag"] = lambda v, _: F.embedding_bag(
        order, v, offsets, mode=reduce, include_last_offset=True
    )
    if reduce == "sum":
        work.torch["csr @"] = lambda v, _: matrix @ v
    if pattern == "sorted" and reduce == "sum":
        work.torch["segment_reduce"] = lambda v, _: torch.segment_reduce(v, reduce, offsets=offsets)
    if pattern == "sorted":
        work.torch_scatter["segment_csr"] = lambda ts, v, _: ts.segment_csr(
            v, offsets, reduce=reduce
        )
    work.ours = lambda v, _: oarlock.segment_reduce(v, groups, reduce)
    work.bytes_read = terms.nbytes + (0 if pattern == "sorted" else 4 * count)
    return work


def group(count: int, rows: int, pattern: str = "uniform") -> Workload:
    return Workload(
        (indices(count, rows, pattern),),
        lambda ids: oarlock.Groups(ids, rows).order,
        {
            "argsort": lambda ids: (ids.argsort(stable=True), ids.bincount(minlength=rows))[0],
        },
        {"argsort": lambda ids: (ids.argsort(stable=True), np.bincount(ids, minlength=rows))[0]},
        compiles=False,
    )
