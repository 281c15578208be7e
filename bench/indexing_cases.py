"""Gathers and scatters, in every spelling that the peers have."""

from typing import Any

import numpy as np
import paddle
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from workload import Spellings, Workload, csr, indices, values

_TORCH_REDUCE = {"sum": "sum", "mean": "mean", "max": "amax", "prod": "prod"}


def _shape(length: int, width: int, axis: int) -> tuple[int, ...]:
    """The indexed axis comes first, in the middle or last."""
    if axis == 1:
        return (4, length, max(width // 4, 1))
    return (width, length) if axis == -1 else (length, width) if width > 1 else (length,)


def _spread(index: Tensor, shape: Any, axis: int) -> Tensor:
    view = [1] * len(shape)
    view[axis] = -1
    return index.long().view(view).expand(shape)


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
    x = values((width, rows), dtype).T if transposed else values(_shape(rows, width, axis), dtype)
    index = indices(count, rows, pattern, int32)
    shape = _shape(count, width, axis)
    spellings: Spellings = {
        "index_select": lambda x, i: x.index_select(axis, i),
        "indexing": lambda x, i: x[(*[slice(None)] * (axis % x.dim()), i)],
        "gather": lambda x, i: x.gather(axis, _spread(i, shape, axis)),
    }
    if axis == 0 and width > 1:
        spellings["embedding"] = lambda x, i: F.embedding(i, x)
    return Workload(
        (x, index),
        lambda x, i: oarlock.gather(x, i, axis),
        spellings,
        {"take": lambda x, i: x.take(i, axis)},
        {"gather": lambda x, i: paddle.gather(x, i, axis % x.ndim)},
        gradients=(0,) if grad else (),
        bytes_read=index.nbytes + x.nbytes // rows * len(index.unique()),
    )


def take_along(
    shape: tuple[int, int], axis: int, count: int, dtype: str = "f32", grad: bool = False
) -> Workload:
    index = torch.randint(shape[axis], (count, shape[1]) if axis == 0 else (shape[0], count))
    return Workload(
        (values(shape, dtype), index),
        lambda x, i: oarlock.take_along_axis(x, i, axis),
        {"gather": lambda x, i: x.gather(axis, i)},
        {"take_along_axis": lambda x, i: np.take_along_axis(x, i, axis)},
        {"take_along_axis": lambda x, i: paddle.take_along_axis(x, i, axis, broadcast=False)},
        gradients=(0,) if grad else (),
    )


def _pairs(count: int, side: int) -> Tensor:
    return torch.randint(side, (count, 2))


def gather_nd(count: int, side: int, width: int, grad: bool = False) -> Workload:
    return Workload(
        (values((side, side, width)), _pairs(count, side)),
        oarlock.gather_nd,
        {
            "indexing": lambda x, i: x[i[:, 0], i[:, 1]],
            "index_select": lambda x, i: x.flatten(0, 1).index_select(0, i[:, 0] * side + i[:, 1]),
        },
        {"indexing": lambda x, i: x[i[:, 0], i[:, 1]]},
        {"gather_nd": paddle.gather_nd},
        gradients=(0,) if grad else (),
    )


def scatter(
    count: int,
    rows: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
    axis: int = 0,
    int32: bool = False,
    in_place: bool = False,
    grad: bool = False,
) -> Workload:
    x = values(_shape(rows, width, axis), dtype)
    updates = values(_shape(count, width, axis), dtype)
    if reduce == "prod":
        updates += 1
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
    if reduce == "assign":
        spellings["scatter"] = lambda x, i, u: target(x).scatter_(
            axis, _spread(i, u.shape, axis), u
        )
        spellings["index_copy"] = lambda x, i, u: target(x).index_copy_(axis, i.long(), u)
    elif reduce == "sum":
        spellings["index_add"] = lambda x, i, u: target(x).index_add_(axis, i, u)
        spellings["scatter_add"] = lambda x, i, u: target(x).scatter_add_(
            axis, _spread(i, u.shape, axis), u
        )
        in_paddle["index_add"] = lambda x, i, u: paddle.index_add(x, i, axis % x.ndim, u)
    else:
        how = _TORCH_REDUCE[reduce]
        spellings["scatter_reduce"] = lambda x, i, u: target(x).scatter_reduce_(
            axis, _spread(i, u.shape, axis), u, how
        )
        spellings["index_reduce"] = lambda x, i, u: target(x).index_reduce_(axis, i, u, how)
    if axis == 0 and reduce in ("assign", "sum"):
        spellings["index_put"] = lambda x, i, u: target(x).index_put_((i,), u, reduce == "sum")
    if width == 1 and axis == 0 and reduce == "sum" and dtype in ("f32", "f64") and not grad:
        spellings["bincount"] = lambda x, i, u: x + torch.bincount(i, u, rows)
    touched = x.nbytes // rows * len(index.unique())
    quick_in_numpy = reduce == "assign" or (width == 1 and reduce != "mean")
    return Workload(
        (x, index, updates),
        lambda x, i, u: oarlock.scatter(x, i, u, axis, reduce, out=x if in_place else None),
        spellings,
        {"at": numpy_scatter} if quick_in_numpy else {},
        {} if in_place else in_paddle,
        gradients=(0, 2) if grad else (),
        bytes_read=index.nbytes
        + (touched if reduce == "assign" else updates.nbytes)
        + (2 * touched if in_place else x.nbytes),
        in_place=in_place,
    )


def put_along(shape: tuple[int, int], axis: int, count: int, dtype: str = "f32") -> Workload:
    index = torch.randint(shape[axis], (count, shape[1]) if axis == 0 else (shape[0], count))
    return Workload(
        (values(shape, dtype), index, values(index.shape, dtype)),
        lambda x, i, u: oarlock.put_along_axis(x, i, u, axis, "sum"),
        {"scatter_add": lambda x, i, u: x.scatter_add(axis, i, u)},
    )


def scatter_nd(count: int, side: int, width: int) -> Workload:
    def flat(x: Tensor, i: Tensor, u: Tensor) -> Tensor:
        keys = _spread(i[:, 0] * side + i[:, 1], u.shape, 0)
        return x.flatten(0, 1).scatter_add(0, keys, u).view(x.shape)

    return Workload(
        (values((side, side, width)), _pairs(count, side), values((count, width))),
        lambda x, i, u: oarlock.scatter_nd(x, i, u, "sum"),
        {
            "index_put": lambda x, i, u: x.index_put((i[:, 0], i[:, 1]), u, True),
            "scatter_add": flat,
        },
        paddle={"scatter_nd_add": paddle.scatter_nd_add},
    )


def planned_segments(
    count: int,
    rows: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
) -> Workload:
    """Everyone may prepare from the ids."""
    terms, ids = values((count, width), dtype), indices(count, rows, pattern)
    groups = oarlock.Groups(ids, rows)
    order, offsets, how = groups.order, groups.offsets, _TORCH_REDUCE[reduce]
    matrix = csr(ids, torch.arange(count), torch.ones(count, dtype=terms.dtype), (rows, count))
    spread = _spread(ids, terms.shape, 0)
    spellings: Spellings = {
        "scatter_reduce": lambda v: v.new_zeros(rows, width).scatter_reduce_(
            0, spread, v, how, include_self=False
        ),
        "csr": lambda v: torch.sparse.mm(matrix, v, how),
        "embedding_bag": lambda v: F.embedding_bag(
            order, v, offsets, mode=reduce, include_last_offset=True
        ),
    }
    if reduce == "sum":
        spellings["csr @"] = lambda v: matrix @ v
    if pattern == "sorted" and reduce == "sum":
        spellings["segment_reduce"] = lambda v: torch.segment_reduce(v, reduce, offsets=offsets)
    return Workload(
        (terms,),
        lambda v: oarlock.segment_reduce(v, groups, reduce),
        spellings,
        bytes_read=terms.nbytes + (0 if pattern == "sorted" else 4 * count),
    )
