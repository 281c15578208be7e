"""The operators that programs saved by earlier releases hold, in terms of today's."""

import json
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._torch import observed, steps, traced_plans
from oarlock._torch.plans import groups_of
from oarlock._torch.schemas import define, graph_of


def _ordered_runs(ids: Tensor, size: Any, rows: Any) -> Any:
    """In 0.3.1, ids in any order stood for their offsets."""
    return traced_plans.runs_of(torch.ops.oarlock.group_part(ids, size, True, "offsets"), rows)


def _aggregate(x: Tensor, *rest: Any) -> Tensor:
    reduce, weight, fill, combine = (*rest[4:], "mul")[:4]  # PyTorch leaves a default out
    return observed.run("aggregate", x, graph_of(*rest[:4]), reduce, weight, combine, fill, None)


def _segment_reduce(values: Tensor, ids: Tensor, groups: Any, *options: Any) -> Tensor:
    reduce, size, axis, fill, dtype, out_of_range = options
    if dtype is None and reduce in ("sum", "prod") and values.dtype == torch.int32:
        dtype = torch.int32
    return torch.ops.oarlock.segment_reduce.v2(
        values, ids, groups, reduce, size, axis, fill, dtype, out_of_range
    )


def _segment_addmm(
    input: Any, x: Tensor, y: Tensor, ids: Tensor, groups: Any, in_order: bool = False
) -> Tensor:
    runs = groups_of(ids, groups, True) if in_order else _ordered_runs(ids, groups, x.shape[0])
    return observed.run("segment_addmm", input, x, y, runs, None)


def _step(text: str, values: list[Any], *fields: Any) -> Tensor:
    name, attributes = json.loads(text)
    if "skip" in attributes:
        mode = "defer" if attributes["defer"] else "raise"
        attributes["out_of_range"] = "skip" if attributes["skip"] else mode
    step = steps.step_of(name, attributes, values, *fields[3:])
    if name == "segment_addmm":
        step.plan = _ordered_runs(fields[3], fields[4], fields[1].shape[0])
    return step(*fields[: _native.operators[name].input_count])[0]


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
