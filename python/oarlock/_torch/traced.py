"""The native module's functions as calls of `torch.ops.oarlock`, for a tracer to follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.utils._python_dispatch import _disable_current_modes

from oarlock import _native
from oarlock._engine import engine
from oarlock._plans import Graph, Groups
from oarlock._torch import profiling
from oarlock._torch.adapter import group_count, write_out
from oarlock._torch.checks import is_exporting
from oarlock._torch.plans import groups_of, tensor_of
from oarlock._torch.portable import planning
from oarlock._torch.routing import is_only_watched

_ops = torch.ops.oarlock
_OPEN_END = (1 << 63) - 1
_PYTHON_TYPES = {int: torch.int64, float: torch.float64}


def _planners() -> Any:
    """Under `torch.jit.trace` sizes are tensors, which an operator would take for constants."""
    return planning if is_tracing() else _ops


def _finish(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else write_out(name, out, result)


def _like(value: Any, model: Tensor) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    return torch.tensor(value, dtype=model.dtype, device=model.device)


def _integers(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not torch.compiler.is_dynamo_compiling() and isinstance(value, np.ndarray):
        value = value.astype(value.dtype.newbyteorder("="), order="C")  # as PyTorch needs it
    values = torch.tensor(value, device="cpu")
    return values.long() if values.numel() == 0 else values


def _index(index: Any, out_of_range: str) -> tuple[Tensor, Any, str]:
    if isinstance(index, Groups):
        return tensor_of(index), index.size, "skip" if index._skips else out_of_range
    return _integers(index), None, out_of_range


def _list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, Sequence) else [value]


def _dtype(dtype: Any) -> Any:
    if isinstance(dtype, str):
        return getattr(torch, dtype)
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    return _PYTHON_TYPES.get(dtype) or getattr(torch, dtype.__name__)


def _region(axes: Any, starts: Any, ends: Any, steps: Any) -> tuple[list[Any], ...]:
    steps = [1 if step is None else step for step in _list(steps)]

    def closed(bounds: Any, rising: int, falling: int) -> list[Any]:
        return [
            bound if bound is not None else falling if i < len(steps) and steps[i] < 0 else rising
            for i, bound in enumerate(_list(bounds))
        ]

    return _list(axes), closed(starts, 0, _OPEN_END), closed(ends, _OPEN_END, -_OPEN_END), steps


@_disable_dynamo
def untraced(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def needs_eager(sparse_grad: bool, table: Tensor, *others: Any) -> bool:
    """A step cannot give a sparse gradient. Exports and transforms settle for a dense one."""
    if not (sparse_grad and table.requires_grad and torch.is_grad_enabled()):
        return False
    if torch.compiler.is_dynamo_compiling():
        return not is_exporting()
    return is_only_watched(table, *(x for x in others if isinstance(x, Tensor)))


@_disable_dynamo
def eagerly(name: str, *arguments: Any) -> Tensor:
    with _disable_current_modes():
        return profiling.named(name, getattr(_native, name), *arguments)


def gather(
    x: Tensor, index: Any, axis: int, sparse_grad: bool, out_of_range: str, out: Any
) -> Tensor:
    if needs_eager(sparse_grad, x, index):
        return eagerly("gather", x, index, axis, True, out_of_range, out)
    ids, groups, mode = _index(index, out_of_range)
    return _finish("gather", _ops.gather(x, ids, groups, axis, mode), out)


def take_along_axis(x: Tensor, index: Any, axis: int, out_of_range: str, out: Any) -> Tensor:
    ids, groups, mode = _index(index, out_of_range)
    return _finish("take_along_axis", _ops.take_along_axis(x, ids, groups, axis, mode), out)


def _scatter_with(name: str) -> Any:
    def run(x: Tensor, index: Any, updates: Any, *options: Any) -> Tensor:
        axis, reduce, include_self, out_of_range, out = options
        ids, groups, mode = _index(index, out_of_range)
        result = getattr(_ops, name)(
            x, ids, groups, _like(updates, x), axis, reduce, include_self, mode
        )
        return _finish(name, result, out)

    return run


def _reduction(name: str) -> Any:
    def run(x: Tensor, axis: Any, keepdims: bool, dtype: Any, out: Any) -> Tensor:
        axes = axis if axis is None or name.startswith("arg") else _list(axis)
        return _finish(name, getattr(_ops, name)(x, axes, keepdims, _dtype(dtype)), out)

    return run


scatter, put_along_axis = map(_scatter_with, ["scatter", "put_along_axis"])
sum, mean, prod, max, min = map(_reduction, ["sum", "mean", "prod", "max", "min"])
logsumexp, all, any, argmax, argmin = map(
    _reduction, ["logsumexp", "all", "any", "argmax", "argmin"]
)


def gather_nd(x: Tensor, index: Any, batch_dims: int, out_of_range: str, out: Any) -> Tensor:
    return _finish("gather_nd", _ops.gather_nd(x, _integers(index), batch_dims, out_of_range), out)


def scatter_nd(x: Tensor, index: Any, updates: Any, *options: Any) -> Tensor:
    result = _ops.scatter_nd(x, _integers(index), _like(updates, x), *options[:-1])
    return _finish("scatter_nd", result, options[-1])


def slice(
    x: Tensor, axes: Any, starts: Any, ends: Any, steps: Any, dropped: Any, out: Any
) -> Tensor:
    return _finish("slice", _ops.slice(x, *_region(axes, starts, ends, steps), _list(dropped)), out)


def slice_assign(
    x: Tensor, value: Any, axes: Any, starts: Any, ends: Any, steps: Any, out: Any
) -> Tensor:
    result = _ops.slice_assign(x, _like(value, x), *_region(axes, starts, ends, steps))
    return _finish("slice_assign", result, out)


def pad(x: Tensor, paddings: Any, value: float, out: Any) -> Tensor:
    before, after = [first for first, _ in paddings], [second for _, second in paddings]
    return _finish("pad", _ops.pad(x, before, after, value), out)


def addmm(input: Any, x: Tensor, y: Any, beta: float, alpha: float, out: Any) -> Tensor:
    return _finish("addmm", _ops.addmm(_like(input, x), x, _like(y, x), beta, alpha), out)


def segment_reduce(values: Tensor, index: Any, reduce: str, size: Any, *options: Any) -> Tensor:
    axis, fill, dtype, out_of_range, out = options
    ids, groups, mode = _index(index, out_of_range)
    if size is None and groups is None:
        size = group_count(ids)
    if dtype is None and reduce in ("sum", "prod") and values.dtype == torch.int32:
        dtype = torch.int64 if out is None else out.dtype  # the operator would keep int32
    result = _ops.segment_reduce(values, ids, groups, reduce, size, axis, fill, _dtype(dtype), mode)
    return _finish("segment_reduce", result, out)


def segment_softmax(
    values: Tensor, index: Any, size: Any, axis: int, out_of_range: str, out: Any
) -> Tensor:
    ids, groups, mode = _index(index, out_of_range)
    if size is None and groups is None:
        size = group_count(ids)
    return _finish(
        "segment_softmax", _ops.segment_softmax(values, ids, groups, size, axis, mode), out
    )


def _edges(graph: Graph) -> tuple[Any, ...]:
    return tensor_of(graph.src), tensor_of(graph.dst), graph.num_src, graph.num_dst


def aggregate(x: Tensor, graph: Graph, reduce: str, weight: Any, *options: Any) -> Tensor:
    combine, fill, out = options
    result = _ops.aggregate(x, *_edges(graph), reduce, _like(weight, x), fill, combine)
    return _finish("aggregate", result, out)


def edge_dot(x: Tensor, y: Any, graph: Graph, out: Any) -> Tensor:
    return _finish("edge_dot", _ops.edge_dot(x, _like(y, x), *_edges(graph)), out)


def _offsets(offsets: Any) -> Tensor:
    if isinstance(offsets, Groups):
        return _planners().ordered_offsets(tensor_of(offsets), offsets.size)
    return _integers(offsets)


def embedding_bag(table: Tensor, index: Any, offsets: Any, *options: Any) -> Tensor:
    reduce, weight, padding_index, sparse_grad, out_of_range, out = options
    if needs_eager(sparse_grad, table, index, offsets, weight):
        return eagerly("embedding_bag", table, index, offsets, *options)
    ids, _, mode = _index(index, out_of_range)
    offsets = _offsets(offsets)
    height, bags = table.shape[0], offsets.shape[0] - 1
    src, dst = _planners().bag_ids(ids, offsets, height, padding_index, mode)
    graph = Graph._between(groups_of(src, height, True), groups_of(dst, bags, True))
    return engine().aggregate(table, graph, reduce, weight, "mul", None, out)


def embedding_bag_grad(*arguments: Any) -> Any:
    readable = [x.resolve_neg() if isinstance(x, Tensor) else x for x in arguments]
    return untraced(_native.embedding_bag_grad, *readable)


def runs_of(offsets: Any, x: Tensor) -> Groups:
    offsets = _offsets(offsets)
    return groups_of(_planners().run_ids(offsets, x.shape[0]), offsets.shape[0] - 1, True)


def segment_addmm(input: Any, x: Tensor, y: Any, runs: Groups, out: Any) -> Tensor:
    result = _ops.segment_addmm(_like(input, x), x, _like(y, x), tensor_of(runs), runs.size, True)
    return _finish("segment_addmm", result, out)


def init_groups(groups: Groups, ids: Any, size: Any, out_of_range: str) -> None:
    ids = _integers(ids)
    size = group_count(ids) if size is None else size
    groups_of(_planners().group_ids(ids, size, out_of_range), size, out_of_range == "skip", groups)


def groups_from_offsets(offsets: Any, count: Any = None) -> Groups:
    offsets = _integers(offsets)
    if count is None and is_tracing():
        count = offsets[-1]
    elif count is None:
        count = offsets[-1].item()
        torch._check(count >= 0)
    return groups_of(_planners().offset_ids(offsets, count), offsets.shape[0] - 1, False)


def init_graph(
    graph: Graph, src: Any, dst: Any, num_src: Any, num_dst: Any, out_of_range: str
) -> None:
    num_dst = num_src if num_dst is None else num_dst
    src, dst = _planners().edge_ids(_integers(src), _integers(dst), num_src, num_dst, out_of_range)
    graph._src = groups_of(src, num_src, out_of_range == "skip")
    graph._dst = groups_of(dst, num_dst, out_of_range == "skip")


def group_part(groups: Groups, name: str) -> Tensor:
    return _planners().group_part(tensor_of(groups), groups.size, groups._skips, name)
