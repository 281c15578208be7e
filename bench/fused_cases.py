"""The fused operators, in every spelling that the peers have."""

from typing import Any

import paddle
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from workload import (
    SPARSE_PRODUCTS,
    Spellings,
    TwoMatrices,
    Workload,
    csr,
    edges,
    indices,
    reduce_by,
    sum_by,
    values,
)


def softmax_by(ids: Tensor, logits: Tensor, size: int) -> Tensor:
    terms = (logits - reduce_by(ids, logits.detach(), size, "amax").index_select(0, ids)).exp()
    return terms / sum_by(ids, terms, size).index_select(0, ids)


def aggregate(
    count: int,
    nodes: int,
    width: int,
    reduce: str = "sum",
    dtype: str = "f32",
    pattern: str = "uniform",
    weighted: bool = False,
    planned: bool = False,
    grad: bool = False,
) -> Workload:
    src, dst = edges(count, nodes, pattern)
    x = values((nodes, width), dtype)
    weight = values((count,), dtype) if weighted else None
    degrees = torch.bincount(dst, minlength=nodes).clamp_(min=1)

    def eager(x: Tensor, *_: Tensor) -> Tensor:
        rows = x.index_select(0, src)
        rows = rows if weight is None else rows * weight[:, None]
        sums = sum_by(dst, rows, nodes)
        return sums / degrees[:, None] if reduce == "mean" else sums

    def matrices() -> tuple[Tensor, Any]:
        factors = x.new_ones(count) if weight is None else weight
        factors = factors / degrees[dst] if reduce == "mean" else factors
        shape = (nodes, nodes)
        return csr(dst, src, factors, shape), csr(src, dst, factors, shape) if grad else None

    prebuilt = matrices() if planned else None
    graph, factors = oarlock.Graph(src, dst, nodes) if planned else None, weight
    if planned and weighted:  # as in the matrices, the weights are put in order beforehand
        graph, order = graph.sorted()
        factors = weight[order]

    def ours(x: Any, src: Any, dst: Any, factors: Any = None) -> Any:
        return oarlock.aggregate(x, graph or oarlock.Graph(src, dst, nodes), reduce, factors)

    def sparse(multiply: Any) -> Any:
        return lambda x, *_: TwoMatrices.apply(x, multiply, *(prebuilt or matrices()))

    return Workload(
        (x, src, dst, factors) if weighted else (x, src, dst),
        ours,
        {"scatter_add": eager} | {name: sparse(each) for name, each in SPARSE_PRODUCTS.items()},
        paddle={}
        if weighted
        else {"send_u_recv": lambda *inputs: paddle.geometric.send_u_recv(*inputs, reduce)},
        plan=(nodes, src, dst),
        gradients=(0,) if grad else (),
        bytes_read=x.nbytes + count * (8 if weighted else 4) * (2 if grad else 1),
        operations=2 * count * width * (2 if grad else 1),
    )


def aggregate_max(count: int, nodes: int, width: int, pattern: str = "uniform") -> Workload:
    src, dst = edges(count, nodes, pattern)
    # No two values in a column tie, since the peers then differ on who gets the gradient.
    x = torch.rand(nodes, width).argsort(0).add_(1) / nodes
    graph, matrix = oarlock.Graph(src, dst, nodes), csr(dst, src, torch.ones(count), (nodes, nodes))
    in_paddle = paddle.from_dlpack(src), paddle.from_dlpack(dst)
    return Workload(
        (x,),
        lambda x: oarlock.aggregate(x, graph, "max"),
        {
            "scatter_reduce": lambda x: reduce_by(dst, x.index_select(0, src), nodes, "amax"),
            "csr": lambda x: torch.sparse.mm(matrix, x, "amax"),
            "embedding_bag": lambda x: F.embedding_bag(
                matrix.col_indices(), x, matrix.crow_indices(), mode="max", include_last_offset=True
            ),
        },
        paddle={"send_u_recv": lambda x: paddle.geometric.send_u_recv(x, *in_paddle, "max")},
        torch_scatter={
            "scatter": lambda ts, x: ts.scatter_max(x.index_select(0, src), dst, 0, None, nodes)[0]
        },
        gradients=(0,),
        bytes_read=x.nbytes + 8 * count,
    )


def aggregate_heads(
    count: int,
    nodes: int,
    heads: int,
    depth: int,
    dtype: str = "f32",
    pattern: str = "uniform",
    combine: Any = "mul",
) -> Workload:
    """The weights get a gradient too. A depth of 1 is a weight for each feature."""
    src, dst = edges(count, nodes, pattern)
    graph = oarlock.Graph(src, dst, nodes)
    join = getattr(torch, combine)
    spellings: Spellings = {
        "scatter_add": lambda x, w: sum_by(dst, join(x.index_select(0, src), w), nodes)
    }
    if depth >= 8 and combine == "mul":
        order = dst.argsort(stable=True)
        matrix = csr(dst, src, torch.ones(count), (nodes, nodes))
        spellings["csr for each head"] = lambda x, w: torch.stack(
            [
                F.embedding_bag(
                    matrix.col_indices(),
                    rows.contiguous(),
                    matrix.crow_indices(),
                    mode="sum",
                    per_sample_weights=factors.contiguous(),
                    include_last_offset=True,
                )
                for rows, factors in zip(x.unbind(1), w[order, :, 0].unbind(1), strict=True)
            ],
            1,
        )
    in_paddle = paddle.from_dlpack(src), paddle.from_dlpack(dst)
    return Workload(
        (values((nodes, heads, depth), dtype), values((count, heads, 1), dtype)),
        lambda x, w: oarlock.aggregate(x, graph, "sum", w, combine),
        spellings,
        paddle={
            "send_ue_recv": lambda x, w: paddle.geometric.send_ue_recv(x, w, *in_paddle, combine)
        },
        gradients=(0, 1),
        operations=6 * count * heads * depth,
    )


def edge_dot(
    count: int,
    nodes: int,
    heads: int,
    depth: int,
    dtype: str = "f32",
    pattern: str = "uniform",
    grad: bool = True,
) -> Workload:
    src, dst = edges(count, nodes, pattern)
    order = dst.argsort(stable=True)  # as a CSR matrix has them
    src, dst = src[order], dst[order]
    graph, shape = oarlock.Graph(src, dst, nodes), (nodes, heads, depth)
    spellings: Spellings = {
        "index_select": lambda x, y: (x.index_select(0, src) * y.index_select(0, dst)).sum(-1)
    }
    if heads == 1:
        zeros = torch.zeros(count)
        matrices = csr(dst, src, zeros, (nodes, nodes)), csr(src, dst, zeros, (nodes, nodes))
        flipped = src.argsort(stable=True)
        spellings["sampled_addmm"] = lambda x, y: _Sampled.apply(
            x[:, 0], y[:, 0], *matrices, flipped
        )[:, None]
    return Workload(
        (values(shape, dtype), values(shape, dtype)),
        lambda x, y: oarlock.edge_dot(x, y, graph),
        spellings,
        gradients=(0, 1) if grad else (),
        operations=(6 if grad else 2) * count * heads * depth,
        plan=(nodes, src, dst),
    )


class _Sampled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, matrix: Tensor, *reverse: Tensor) -> Tensor:
        ctx.saved = x, y, matrix, *reverse
        return torch.sparse.sampled_addmm(matrix, y, x.T, beta=0).values()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, y, matrix, transposed, flipped = ctx.saved

        def pooled(pattern: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
            return F.embedding_bag(
                pattern.col_indices(),
                rows,
                pattern.crow_indices(),
                mode="sum",
                per_sample_weights=weights,
                include_last_offset=True,
            )

        return (
            pooled(transposed, upstream[flipped], y),
            pooled(matrix, upstream, x),
            None,
            None,
            None,
        )


def softmax(
    count: int,
    groups: int,
    heads: int,
    dtype: str = "f32",
    pattern: str = "uniform",
    planned: bool = False,
    grad: bool = True,
) -> Workload:
    ids, x = indices(count, groups, pattern), values((count, heads), dtype)
    plan = oarlock.Groups(ids, groups) if planned else None
    return Workload(
        (x, ids),
        lambda x, ids: oarlock.segment_softmax(x, ids if plan is None else plan, groups),
        {"scatter": lambda x, ids: softmax_by(ids, x, groups)},
        torch_scatter={"softmax": lambda ts, x, ids: ts.scatter_softmax(x, ids, 0, groups)},
        gradients=(0,) if grad else (),
        plan=(groups, ids),
    )


def grouped_logsumexp(count: int, groups: int, width: int) -> Workload:
    ids = indices(count, groups)

    def eager(x: Tensor) -> Tensor:
        peaks = reduce_by(ids, x.detach(), groups, "amax")
        return sum_by(ids, (x - peaks.index_select(0, ids)).exp(), groups).log() + peaks

    return Workload(
        (values((count, width)),),
        lambda x: oarlock.segment_reduce(x, ids, "logsumexp", groups),
        {"scatter": eager},
        torch_scatter={"logsumexp": lambda ts, x: ts.scatter_logsumexp(x, ids, 0, dim_size=groups)},
        gradients=(0,),
    )


def bags(
    count: int,
    length: int,
    height: int,
    width: int,
    reduce: Any = "sum",
    dtype: str = "f32",
    pattern: str = "zipf",
    padded: bool = False,
    sparse: bool = False,
    grad: bool = False,
) -> Workload:
    """A sparse gradient counts once its rows are unique."""
    ids, offsets = indices(count * length, height, pattern), torch.arange(count + 1) * length
    padding = int(ids.mode().values) if padded else None
    table = values((height, width), dtype)
    touched = len(ids.unique()) * table[0].nbytes
    spellings: Spellings = {
        "embedding_bag": lambda table, ids, offsets: F.embedding_bag(
            ids,
            table,
            offsets,
            mode=reduce,
            sparse=sparse,
            include_last_offset=True,
            padding_idx=padding,
        )
    }
    if reduce != "max" and not padded:
        spellings["embedding"] = lambda table, ids, _: getattr(
            F.embedding(ids.view(count, length), table, sparse=sparse), reduce
        )(1)
    return Workload(
        (table, ids, offsets),
        lambda *inputs: oarlock.embedding_bag(*inputs, reduce, None, padding, sparse),
        spellings,
        gradients=(0,) if grad else (),
        bytes_read=ids.nbytes + touched * (2 if sparse else 1),
        gradient_is_view=sparse,
    )


def segment_addmm(
    rows: int,
    runs: int,
    depth: int,
    width: int,
    dtype: str = "f32",
    pattern: str = "uniform",
    grad: bool = True,
) -> Workload:
    counts = torch.bincount(indices(rows, runs, pattern), minlength=runs)
    offsets, sizes = F.pad(counts.cumsum(0), (1, 0)), counts.tolist()
    ends, ids = offsets[1:].int(), torch.repeat_interleave(counts)

    def loop(bias: Tensor, x: Tensor, y: Tensor, _: Tensor) -> Tensor:
        return torch.cat(list(map(torch.addmm, bias.unbind(), x.split(sizes), y.unbind())))

    return Workload(
        (
            values((runs, width), dtype),
            values((rows, depth), dtype),
            values((runs, depth, width), dtype),
            offsets,
        ),
        oarlock.segment_addmm,
        {
            "loop": loop,
            "grouped_mm": lambda bias, x, y, _: (
                F.grouped_mm(x, y, offs=ends) + bias.index_select(0, ids)
            ),
        },
        gradients=(0, 1, 2) if grad else (),
        operations=(6 if grad else 2) * rows * depth * width,
        compiles=runs <= 16,
    )
