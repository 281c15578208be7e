"""The operators that programs saved by earlier releases hold, in terms of today's."""

import functools
import json
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._torch import observed, steps, traced_plans
from oarlock._torch.functions import FUNCTIONS
from oarlock._torch.plans import groups_of
from oarlock._torch.schemas import define, graph_of


def _ordered_runs(ids: Tensor, size: Any, rows: Any) -> Any:
    """In 0.3.1, ids in any order stood for their offsets."""
    return traced_plans.runs_of(torch.ops.oarlock.group_part(ids, size, True, "offsets"), rows)


def _call(name: str, **arguments: Any) -> Tensor:
    """An option that has been added since is None, and so has its default."""
    return observed.run(name, *map(arguments.get, FUNCTIONS[name].names), None)


def _reduce(name: str, x: Tensor, axis: Any, keepdims: bool, _dtype: None) -> Tensor:
    return _call(name, x=x, axis=axis, keepdims=keepdims)


def _aggregate(x: Tensor, *rest: Any) -> Tensor:
    options = (*rest[4:], "mul")  # PyTorch leaves a default out
    named = dict(zip(("reduce", "weight", "fill", "combine"), options, strict=False))
    return _call("aggregate", x=x, graph=graph_of(*rest[:4]), **named)


def _segment_reduce(values: Tensor, ids: Tensor, groups: Any, *options: Any) -> Tensor:
    names = ("reduce", "size", "axis", "fill", "dtype", "out_of_range")
    named = dict(zip(names, options, strict=True))
    if values.dtype == torch.int32 and named["reduce"] in ("sum", "prod"):
        named["dtype"] = named["dtype"] or torch.int32
    plan = ids if groups is None else groups_of(ids, groups, named["out_of_range"] == "skip")
    return _call("segment_reduce", values=values, ids=plan, **named)


def _segment_addmm(
    input: Any, x: Tensor, y: Tensor, ids: Tensor, groups: Any, in_order: bool = False
) -> Tensor:
    runs = groups_of(ids, groups, True) if in_order else _ordered_runs(ids, groups, x.shape[0])
    return _call("segment_addmm", input=input, x=x, y=y, offsets=runs)


def _step(text: str, values: list[Any], *fields: Any) -> Tensor:
    name, attributes = json.loads(text)
    if "skip" in attributes:
        mode = "defer" if attributes["defer"] else "raise"
        attributes["out_of_range"] = "skip" if attributes["skip"] else mode
    step = steps.step_of(name, attributes, values, *fields[3:])
    if name == "segment_addmm":
        step.plan = _ordered_runs(fields[3], fields[4], fields[1].shape[0])
    return step(*fields[: _native.operators[name].input_count])[0]


for _name in ("max", "min", "logsumexp", "all", "any", "argmax", "argmin"):
    _axis = "int?" if _name.startswith("arg") else "int[]?"
    define(
        _name,
        f"(Tensor x, {_axis} axis, bool keepdims, ScalarType? dtype) -> Tensor",
        functools.partial(_reduce, _name),
    )
define(
    "aggregate",
    "(Tensor x, Tensor src, Tensor dst, SymInt num_src, SymInt num_dst, str reduce, "
    "Tensor? weight, Scalar? fill, str combine='mul') -> Tensor",
    _aggregate,
)
define(
    "segment_reduce",
    "(Tensor values, Tensor ids, SymInt? groups, str reduce, SymInt? size, int axis, "
    "Scalar? fill, ScalarType? dtype, str out_of_range) -> Tensor",
    _segment_reduce,
)
define(
    "segment_addmm",
    "(Tensor? input, Tensor x, Tensor y, Tensor ids, SymInt groups, bool in_order=False) -> Tensor",
    _segment_addmm,
)
define(
    "step_0_3_1",
    "(str text, SymInt[] symbols, Tensor? a, Tensor? b, Tensor? c, "
    "Tensor? ids, SymInt size, Tensor? src, SymInt num_src) -> Tensor",
    _step,
)
