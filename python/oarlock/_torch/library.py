"""The public operators under `torch.ops.oarlock`, which exported and scripted programs hold.

Where an index may be a plan, `groups` is the plan's size and the index is its ids.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._plans import Graph
from oarlock._torch import plans, symbols
from oarlock._torch.adapter import TORCH
from oarlock._torch.shapes import REDUCTIONS
from oarlock._torch.steps import LIBRARY, OUTSIDE_CUDA_GRAPHS

_PUT = "str reduce, bool include_self, str out_of_range"
_GRAPH = "Tensor src, Tensor dst, SymInt num_src, SymInt num_dst"
_REGION = "int[] axes, SymInt[] starts, SymInt[] ends, int[] steps"


def _run(name: str, *arguments: Any) -> Tensor:
    with symbols.collecting():
        return getattr(_native, name)(*map(symbols.stand_in, arguments), None)


def _run_indexed(name: str, x: Tensor, index: Tensor, groups: Any, *rest: Any) -> Tensor:
    plan = index if groups is None else plans.groups_of(index, groups, rest[-1] == "skip")
    return _run(name, x, plan, *rest)


def _gather(x: Tensor, index: Tensor, groups: Any, axis: int, out_of_range: str) -> Tensor:
    return _run_indexed("gather", x, index, groups, axis, False, out_of_range)


def _graph(src: Tensor, dst: Tensor, num_src: Any, num_dst: Any) -> Graph:
    return Graph._between(
        plans.groups_of(src, num_src, False), plans.groups_of(dst, num_dst, False)
    )


def _aggregate(x: Tensor, *rest: Any) -> Tensor:
    reduce, weight, fill, combine = (*rest[4:], "mul")[:4]  # PyTorch leaves a default out
    return _run("aggregate", x, _graph(*rest[:4]), reduce, weight, combine, fill)


def _edge_dot(x: Tensor, y: Tensor, *graph: Any) -> Tensor:
    return _run("edge_dot", x, y, _graph(*graph))


def _segment_addmm(input: Any, x: Tensor, y: Tensor, ids: Tensor, groups: Any) -> Tensor:
    return _run("segment_addmm", input, x, y, plans.groups_of(ids, groups, True))


def _pad(x: Tensor, before: list[Any], after: list[Any], value: float) -> Tensor:
    return _run("pad", x, list(zip(before, after, strict=True)), value)


def _define(name: str, parameters: str, kernel: Callable[..., Tensor]) -> None:
    LIBRARY.define(f"{name}({parameters}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")


def _define_operators() -> None:
    plain = {
        "gather_nd": "Tensor x, Tensor index, int batch_dims, str out_of_range",
        "scatter_nd": f"Tensor x, Tensor index, Tensor updates, {_PUT}",
        "slice": f"Tensor x, {_REGION}, int[] decrease_axes",
        "slice_assign": f"Tensor x, Tensor value, {_REGION}",
        "addmm": "Tensor? input, Tensor x, Tensor y, float beta, float alpha",
    }
    for name in REDUCTIONS:
        axis = "int?" if name.startswith("arg") else "int[]?"
        plain[name] = f"Tensor x, {axis} axis, bool keepdims, ScalarType? dtype"
    for name, parameters in plain.items():
        _define(name, parameters, functools.partial(_run, name))

    indexed = {
        "take_along_axis": "int axis, str out_of_range",
        "scatter": f"Tensor updates, int axis, {_PUT}",
        "put_along_axis": f"Tensor updates, int axis, {_PUT}",
    }
    for name, rest in indexed.items():
        parameters = f"Tensor x, Tensor index, SymInt? groups, {rest}"
        _define(name, parameters, functools.partial(_run_indexed, name))

    _define("gather", "Tensor x, Tensor index, SymInt? groups, int axis, str out_of_range", _gather)
    _define("pad", "Tensor x, SymInt[] before, SymInt[] after, Scalar value", _pad)
    _define(
        "segment_reduce",
        "Tensor values, Tensor ids, SymInt? groups, str reduce, SymInt? size, int axis, "
        "Scalar? fill, ScalarType? dtype, str out_of_range",
        functools.partial(_run_indexed, "segment_reduce"),
    )
    _define(
        "segment_softmax",
        "Tensor values, Tensor ids, SymInt? groups, SymInt? size, int axis, str out_of_range",
        functools.partial(_run_indexed, "segment_softmax"),
    )
    _define(
        "aggregate",
        f"Tensor x, {_GRAPH}, str reduce, Tensor? weight, Scalar? fill, str combine='mul'",
        _aggregate,
    )
    _define("edge_dot", f"Tensor x, Tensor y, {_GRAPH}", _edge_dot)
    _define(
        "segment_addmm",
        "Tensor? input, Tensor x, Tensor y, Tensor ids, SymInt groups",
        _segment_addmm,
    )


_define_operators()


# These build plans inside a graph. Each gives int64 ids, on which the native plan rides.


@torch.library.custom_op("oarlock::group_ids", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def group_ids(ids: Tensor, size: int, out_of_range: str) -> Tensor:
    return plans.ids_with_plan(_native.make_groups(ids, size, out_of_range), wide=True)


@torch.library.custom_op("oarlock::offset_ids", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def offset_ids(offsets: Tensor, count: int) -> Tensor:
    built = _native.groups_from_offsets(offsets)
    if built.num_positions != count:
        raise ValueError(f"offsets must end at {count}, but they end at {built.num_positions}")
    return plans.ids_with_plan(built, wide=True)


@torch.library.custom_op("oarlock::edge_ids", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def edge_ids(
    src: Tensor, dst: Tensor, num_src: int, num_dst: int, out_of_range: str
) -> tuple[Tensor, Tensor]:
    return plans.ends_with_plan(
        _native.make_graph(src, dst, num_src, num_dst, out_of_range), wide=True
    )


@torch.library.custom_op("oarlock::bag_ids", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def bag_ids(
    ids: Tensor, offsets: Tensor, height: int, padding_index: int | None, out_of_range: str
) -> tuple[Tensor, Tensor]:
    built = _native.make_bags(ids, offsets, height, padding_index, out_of_range)
    return plans.ends_with_plan(built, wide=True)


@torch.library.custom_op("oarlock::run_ids", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def run_ids(offsets: Tensor, rows: int) -> Tensor:
    """Rows past the last offset get -1."""
    built = _native.groups_from_offsets(offsets)
    if built.num_positions > rows:
        raise ValueError(
            f"segment_addmm: offsets end at {built.num_positions}, but x has {rows} rows"
        )
    return torch.nn.functional.pad(built.ids(TORCH), (0, rows - built.num_positions), value=-1)


@torch.library.custom_op("oarlock::group_part", mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS)
def group_part(ids: Tensor, size: int, skips: bool, name: str) -> Tensor:
    return getattr(plans.native_groups(ids, size, skips), name)(TORCH)


def _ids(like: Tensor, count: Any) -> Tensor:
    return like.new_empty(count, dtype=torch.int64)


group_ids.register_fake(lambda ids, *_: _ids(ids, ids.shape))
offset_ids.register_fake(_ids)
run_ids.register_fake(_ids)
bag_ids.register_fake(lambda ids, *_: (_ids(ids, ids.shape), _ids(ids, ids.shape)))
edge_ids.register_fake(lambda src, dst, *_: (_ids(src, src.shape), _ids(dst, src.shape)))
group_part.register_fake(
    lambda ids, size, _, name: _ids(ids, {"offsets": size + 1, "counts": size}.get(name, ids.shape))
)
