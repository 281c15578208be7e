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
from oarlock._torch.shapes import REDUCTIONS
from oarlock._torch.steps import LIBRARY

_PUT = "str reduce, bool include_self, str out_of_range"
_GRAPH = "Tensor src, Tensor dst, SymInt num_src, SymInt num_dst"
_REGION = "int[] axes, SymInt[] starts, SymInt[] ends, int[] steps"


def _run(name: str, *arguments: Any) -> Tensor:
    with symbols.collecting():
        given = (x if isinstance(x, Tensor) else symbols.stand_in(x) for x in arguments)
        return getattr(_native, name)(*given, None)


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


def _segment_reduce(values: Tensor, ids: Tensor, groups: Any, *options: Any) -> Tensor:
    reduce, size, axis, fill, dtype, out_of_range = options
    if dtype is None and reduce in ("sum", "prod") and values.dtype == torch.int32:
        dtype = torch.int32  # as the programs that 0.3.1 saved expect
    return _run_indexed(
        "segment_reduce", values, ids, groups, reduce, size, axis, fill, dtype, out_of_range
    )


def _segment_addmm(
    input: Any, x: Tensor, y: Tensor, ids: Tensor, groups: Any, in_order: bool = False
) -> Tensor:
    if not in_order:  # in the programs that 0.3.1 saved, any ids stand for their offsets
        operators = torch.ops.oarlock
        ids = operators.run_ids(operators.group_part(ids, groups, True, "offsets"), x.shape[0])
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
        _segment_reduce,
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
        "Tensor? input, Tensor x, Tensor y, Tensor ids, SymInt groups, bool in_order=False",
        _segment_addmm,
    )


_define_operators()
