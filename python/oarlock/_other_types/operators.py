"""The public functions, once for each part. Their records say which of them allow that."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._adapter import dtype_name
from oarlock._other_types.parts import PART_TYPES, as_numpy, needs_numpy, parts_for


def call(name: str, *arguments: Any) -> Any:
    """The result of the native function `name`, or None to re-raise its `TypeError`."""
    if _native.operators[name].other_types == "refused":
        return None
    x, *options, out = arguments
    if isinstance(x, list | tuple | complex | np.generic):
        x = np.asarray(x)
    if needs_numpy(x):
        return _through_numpy(name, arguments)
    return _run_by_parts(name, [x, *options], out)


def _through_numpy(name: str, arguments: Sequence[Any]) -> Any:
    adapter: Any = _native.adapter_of(arguments[0])
    result = call(name, *(as_numpy(x, adapter) for x in arguments))
    if result is None:
        return None
    if (out := arguments[-1]) is None:
        return adapter.from_dlpack(result)
    adapter.mark_written(out)
    return out


def _run_by_parts(name: str, arguments: list[Any], out: Any) -> Any:
    """The data is the first argument."""
    record, function = _native.operators[name], getattr(_native, name)
    given = {kind: value for (_, kind, _), value in zip(record.parameters, arguments, strict=True)}
    parts = parts_for(arguments[0], given.get("operand"))
    reduce = given.get("reduce", "assign" if record.other_types == "moved" else "sum")
    if parts is None or not (reduce == "assign" or parts.is_complex):
        return None
    if record.other_types == "tested":
        return function(parts.is_nonzero(arguments[0]), *arguments[1:], out)
    adds_weight = given.get("combine") == "add" and given["weight"] is not None
    if reduce not in ("assign", "sum", "mean") or adds_weight:
        return None

    split: dict[int, Sequence[Any]] = {}
    for i, ((key, kind, is_optional), value) in enumerate(
        zip(record.parameters, arguments, strict=True)
    ):
        if value is None and is_optional:
            continue
        if kind in ("data", "operand"):
            split[i] = parts.split(name, key, value)
        elif kind == "number":
            split[i] = parts.split_numbers(name, key, value)
        elif kind == "sparse_grad":  # which could not flow back through the split
            arguments[i] = False
        elif kind == "dtype":
            if dtype_name(value) not in PART_TYPES:
                return None
            arguments[i] = PART_TYPES[dtype_name(value)]
            parts.changes_precision = True

    outs = [None] * len(split[0]) if out is None else parts.split_out(name, "out", out)
    computed = [
        function(*(split[i][k] if i in split else x for i, x in enumerate(arguments)), part_out)
        for k, part_out in enumerate(outs)
    ]
    return parts.finish(computed, out)
