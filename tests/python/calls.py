"""One list of calls for every framework, each beside a plain PyTorch version of itself."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import oarlock

IDS = [3, 0, 3, 1, 3, 0]
SRC = [0, 4, 2, 2, 1, 4]
PAIRS = [[1, 2], [0, 0], [1, 2], [4, 1]]
ALONG = [[0, 2], [1, 1], [2, 0], [0, 0], [1, 2]]
TORCH_NAMES = {"max": "amax", "min": "amin"}


@dataclasses.dataclass
class Call:
    name: str
    shapes: list
    #: Takes a function that makes an index array from a list, then the float arrays.
    ours: Callable
    oracle: Callable
    second_order: bool = True

    def arrays(self, seed=0):
        random = np.random.default_rng(seed)
        return [random.standard_normal(shape) for shape in self.shapes]

    def tensors(self, seed=0):
        return [torch.tensor(array, requires_grad=True) for array in self.arrays(seed)]

    def on_torch(self, *tensors):
        return self.ours(torch.tensor, *tensors)


def rows(ids, like):
    return torch.tensor(ids)[:, None].expand(like.shape)


def assigned(x, places, updates):
    x = x.clone()
    for place, update in zip(places, updates, strict=True):
        x[place] = update
    return x


def scattered(x, index, updates, axis, how, include_self=True):
    return x.scatter_reduce(
        axis, index, updates, TORCH_NAMES.get(how, how), include_self=include_self
    )


def by_group(values, ids, reduce, fill):
    ids = torch.tensor(ids)
    empty = torch.full(values.shape[1:], fill, dtype=values.dtype)
    return torch.stack([reduce(values[ids == g], 0) if g in ids else empty for g in range(5)])


def _scatters():
    for how in ("sum", "mean", "prod", "max", "min"):
        for own in (True, False):
            yield Call(
                f"scatter {how} {own}",
                [(5, 3), (6, 3)],
                lambda i, x, u, how=how, own=own: oarlock.scatter(x, i(IDS), u, 0, how, own),
                lambda x, u, how=how, own=own: scattered(x, rows(IDS, u), u, 0, how, own),
                second_order=how != "prod",
            )


def _segments():
    for how, fill in (("sum", 0), ("mean", 0), ("max", 0), ("logsumexp", 2)):
        reduce = getattr(torch, TORCH_NAMES.get(how, how))
        yield Call(
            f"segment_reduce {how}",
            [(6, 3)],
            lambda i, v, how=how, fill=fill: oarlock.segment_reduce(v, i(IDS), how, 5, fill=fill),
            lambda v, reduce=reduce, fill=fill: by_group(v, IDS, reduce, fill),
        )


def _reductions():
    for name in ("sum", "mean", "max", "min", "logsumexp"):
        yield Call(
            name,
            [(3, 4, 2)],
            lambda i, x, name=name: getattr(oarlock, name)(x, (0, -1)),
            lambda x, name=name: getattr(torch, TORCH_NAMES.get(name, name))(x, (0, 2)),
        )


def softmax_by_group(values, ids):
    ids = torch.tensor(ids)
    terms = values.exp()
    return terms / torch.stack([terms[ids == g].sum(0) for g in ids])


def _mixed(i, a, b):
    return oarlock.scatter(a, i([2, 0, 2]), b, reduce="sum")


def _statistics():
    for name in ("var", "std"):
        reduce = getattr(torch, name)
        yield Call(
            name,
            [(3, 4, 2)],
            lambda i, x, name=name: getattr(oarlock, name)(x, (0, -1), correction=1),
            lambda x, reduce=reduce: reduce(x, (0, 2)),
        )
        yield Call(
            f"segment_reduce {name}",
            [(6, 3)],
            lambda i, v, name=name: oarlock.segment_reduce(
                v, i(IDS), name, 5, fill=2, correction=1
            ),
            # Group 1 has a single value.
            lambda v, reduce=reduce: by_group(v, [3, 0, 3, -1, 3, 0], reduce, 2),
        )
    yield Call(
        "var_mean",
        [(3, 4)],
        lambda i, x: _mixed(i, *oarlock.var_mean(x, 1)),
        lambda x: x.var(1, correction=0).index_add(0, torch.tensor([2, 0, 2]), x.mean(1)),
    )
    yield Call(
        "var_mean with one result unused",
        [(3, 4)],
        lambda i, x: oarlock.var_mean(x, 0, keepdims=True)[1],
        lambda x: x.mean(0, keepdim=True),
    )


def _stacked_products():
    for left, right in [((2,), (2,)), ((2, 3), ()), ((), (2,)), ((2, 1), (3,))]:
        yield Call(
            f"addmm {left} by {right}",
            [(2,), (*left, 3, 4), (*right, 4, 2)],
            lambda i, b, x, y: oarlock.addmm(b, x, y, 0.5, 2),
            lambda b, x, y: 0.5 * b + 2 * x @ y,
        )


def _aggregates():
    for how, combine, shape in [
        ("max", "mul", (6, 2, 1)),
        ("sum", "mul", (6, 1, 3)),
        ("min", "add", (6, 2, 3)),
    ]:
        reduce = getattr(torch, TORCH_NAMES.get(how, how))
        yield Call(
            f"aggregate {how} {combine}",
            [(5, 2, 3), shape],
            lambda i, x, w, how=how, combine=combine: oarlock.aggregate(
                x, oarlock.Graph(i(SRC), i(IDS), 5), how, w, combine, -1
            ),
            lambda x, w, reduce=reduce, combine=combine: by_group(
                getattr(torch, combine)(x[SRC], w), IDS, reduce, -1
            ),
        )


CALLS = [
    Call("gather", [(5, 3)], lambda i, x: oarlock.gather(x, i(IDS)), lambda x: x[IDS]),
    Call(
        "gather on axis 1",
        [(2, 5, 3)],
        lambda i, x: oarlock.gather(x, i([[-1, 0], [2, 0]]), 1),
        lambda x: x[:, torch.tensor([[4, 0], [2, 0]])],
    ),
    Call(
        "gather with a plan that skips",
        [(5, 3)],
        lambda i, x: oarlock.gather(x, oarlock.Groups(i([1, -1, 9, 1]), 5, "skip")),
        lambda x: x[[1, 0, 0, 1]] * torch.tensor([[1], [0], [0], [1]]),
    ),
    Call(
        "gather_nd",
        [(5, 3, 2)],
        lambda i, x: oarlock.gather_nd(x, i(PAIRS)),
        lambda x: x[tuple(torch.tensor(PAIRS).T)],
    ),
    Call(
        "take_along_axis",
        [(5, 3)],
        lambda i, x: oarlock.take_along_axis(x, i(ALONG), 1),
        lambda x: x.gather(1, torch.tensor(ALONG)),
    ),
    Call(
        "scatter assign",
        [(5, 3), (6, 1)],
        lambda i, x, u: oarlock.scatter(x, i(IDS), u),
        lambda x, u: assigned(x, IDS, u),
    ),
    *_scatters(),
    Call(
        "scatter_nd",
        [(5, 3, 2), (4, 2)],
        lambda i, x, u: oarlock.scatter_nd(x, i(PAIRS), u),
        lambda x, u: assigned(x, map(tuple, PAIRS), u),
    ),
    Call(
        "put_along_axis",
        [(5, 3), (5, 2)],
        lambda i, x, u: oarlock.put_along_axis(x, i(ALONG), u, 1, "mean"),
        lambda x, u: scattered(x, torch.tensor(ALONG), u, 1, "mean"),
    ),
    Call(
        "slice",
        [(4, 6)],
        lambda i, x: oarlock.slice(x, [1, 0], [None, 2], [0, 3], [-2, 1], decrease_axes=[0]),
        lambda x: x[2, [5, 3, 1]],
    ),
    Call(
        "slice_assign",
        [(4, 6), (2,)],
        lambda i, x, v: oarlock.slice_assign(x, v, [1], [1], [5], [2]),
        lambda x, v: x.slice_scatter(v.expand(4, 2), 1, 1, 5, 2),
    ),
    Call(
        "pad",
        [(2, 3)],
        lambda i, x: oarlock.pad(x, [(1, 0), (2, 1)], 1.5),
        lambda x: F.pad(x, (2, 1, 1, 0), value=1.5),
    ),
    *_reductions(),
    Call(
        "prod",
        [(3, 4)],
        lambda i, x: oarlock.prod(x, 1, keepdims=True),
        lambda x: x.prod(1, keepdim=True),
    ),
    Call(
        "addmm",
        [(2,), (3, 4), (4, 2)],
        lambda i, b, x, y: oarlock.addmm(b, x, y, 0.5, 2),
        lambda b, x, y: 0.5 * b + 2 * x @ y,
    ),
    *_stacked_products(),
    *_segments(),
    *_statistics(),
    Call(
        "segment_cumsum",
        [(6, 3)],
        lambda i, v: oarlock.segment_cumsum(v, i(IDS), 5),
        lambda v: torch.stack(
            [v[: k + 1][torch.tensor(IDS[: k + 1]) == g].sum(0) for k, g in enumerate(IDS)]
        ),
    ),
    Call(
        "segment_reduce with offsets",
        [(6, 3)],
        lambda i, v: oarlock.segment_reduce(v, oarlock.Groups.from_offsets(i([0, 2, 2, 5, 6, 6]))),
        lambda v: by_group(v, [0, 0, 2, 2, 2, 3], torch.sum, 0),
    ),
    Call(
        "aggregate sum",
        [(5, 3)],
        lambda i, x: oarlock.aggregate(x, oarlock.Graph(i(SRC), i(IDS), 5)),
        lambda x: by_group(x[SRC], IDS, torch.sum, 0),
    ),
    Call(
        "aggregate weighted mean",
        [(5, 3), (6,)],
        lambda i, x, w: oarlock.aggregate(x, oarlock.Graph(i(SRC), i(IDS), 5), "mean", w),
        lambda x, w: by_group(x[SRC] * w[:, None], IDS, torch.mean, 0),
    ),
    *_aggregates(),
    Call(
        "edge_dot",
        [(5, 2, 3), (4, 2, 3)],
        lambda i, x, y: oarlock.edge_dot(x, y, oarlock.Graph(i(SRC), i(IDS), 5, 4)),
        lambda x, y: (x[SRC] * y[IDS]).sum(-1),
    ),
    Call(
        "segment_softmax",
        [(6, 3)],
        lambda i, v: oarlock.segment_softmax(v, i(IDS), 5),
        lambda v: softmax_by_group(v, IDS),
    ),
    Call(
        "embedding_bag",
        [(5, 3), (6,)],
        lambda i, t, w: oarlock.embedding_bag(t, i(SRC), i([0, 3, 3, 6]), "mean", w, 1),
        lambda t, w: by_group(t[SRC] * w[:, None], [0, 0, 0, 2, -1, 2], torch.mean, 0)[:3],
    ),
    Call(
        "segment_addmm",
        [(3, 2), (6, 4), (3, 4, 2)],
        lambda i, b, x, y: oarlock.segment_addmm(b, x, y, i([0, 2, 2, 5])),
        lambda b, x, y: torch.cat([b[0] + x[:2] @ y[0], b[2] + x[2:5] @ y[2], 0 * b[:1]]),
    ),
]


def each_of(calls):
    return pytest.mark.parametrize("call", calls, ids=lambda call: call.name)


every_call = each_of(CALLS)


def gradients_of(function, tensors, seed=1):
    """The result, then the gradients under a random upstream."""
    result = function(*tensors)
    upstream = torch.tensor(np.random.default_rng(seed).standard_normal(result.shape))
    return [result, *torch.autograd.grad(result, tensors, upstream)]
