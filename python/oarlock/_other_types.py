"""Operators on the types that no kernel has, such as complex, uint32 and float8.

The native module comes here after it has refused a call for a type. Moving data and summing it
treat each part of an element alike, so the same call is then made once for each of the `Parts`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._adapter import dtype_name
from oarlock._other_types_paddle_ops import run_op_by_parts
from oarlock._parts import PART_TYPES, as_numpy, needs_numpy, parts_for

# What matters of each operator's positional arguments. The data is first, and `out` is last.
_SIGNATURES = {
    "gather": "x index axis sparse_grad",
    "gather_nd": "x",
    "take_along_axis": "x",
    "scatter": "x index updates axis reduce",
    "scatter_nd": "x index updates reduce",
    "put_along_axis": "x index updates axis reduce",
    "slice": "x",
    "slice_assign": "x value",
    "pad": "x paddings value",
    "sum": "x axis keepdims dtype",
    "mean": "x axis keepdims dtype",
    "all": "x",
    "any": "x",
    "segment_reduce": "values ids reduce size axis fill dtype",
    "aggregate": "x graph reduce weight combine fill",
    "embedding_bag": "table ids offsets reduce weight padding_index sparse_grad",
}


def call(name: str, *arguments: Any) -> Any:
    """The result of the native function `name`, or None if its refusal stands."""
    if name == "run_op":
        return run_op_by_parts(*arguments[:4])
    if name not in _SIGNATURES:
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
    keys = _SIGNATURES[name].split()
    given = dict(zip(keys, arguments, strict=False))
    parts = parts_for(arguments[0], given.get("updates", given.get("value")))
    reduce = given.get("reduce", name if name in ("sum", "mean", "all", "any") else "assign")
    if parts is None or not (reduce == "assign" or parts.is_complex):
        return None
    function = getattr(_native, name)
    if name in ("all", "any"):
        return function(parts.is_nonzero(arguments[0]), *arguments[1:], out)
    adds_weight = given.get("combine") == "add" and given["weight"] is not None
    if reduce not in ("assign", "sum", "mean") or adds_weight:
        return None

    split = {keys[0]: parts.split(name, keys[0], arguments[0])}
    count = len(split[keys[0]])
    for key, value in given.items():
        if key == "updates" or (name, key) == ("slice_assign", "value"):
            split[key] = parts.split(name, key, value)
        elif key == "value" or (key == "fill" and value is not None):
            split[key] = parts.split_numbers(name, key, value)
        elif key == "sparse_grad":  # which could not flow back through the split
            split[key] = [False] * count
        elif key == "dtype" and value is not None:
            if dtype_name(value) not in PART_TYPES:
                return None
            split[key] = [PART_TYPES[dtype_name(value)]] * count
            parts.changes_precision = True

    outs = [None] * count if out is None else parts.split_out(name, "out", out)
    computed = []
    for i in range(count):
        for key, values in split.items():
            arguments[keys.index(key)] = values[i]
        computed.append(function(*arguments, outs[i]))
    return parts.finish(computed, out)
