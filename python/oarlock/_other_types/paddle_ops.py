"""`run_op` on the types that no kernel has, once for each of their `Parts`."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import _native
from oarlock._adapter import dtype_or_code
from oarlock._other_types.parts import PART_TYPES, Parts, as_numpy, needs_numpy, parts_for
from oarlock.paddle_ops import LoDTensor, run_op

_DATA_SLOTS = ("X", "Input", "Ref", "Updates", "Out", "Out@GRAD")
_MOVING_TYPES = ("gather", "gather_nd", "slice", "strided_slice", "pad")
_SUMMING_TYPES = ("scatter", "scatter_nd_add", "reduce_sum", "reduce_mean")
#: By name, and by Paddle's codes for complex64 and complex128.
_PART_TYPES: dict[Any, str] = {23: "float32", 24: "float64", **PART_TYPES}

Slots = Mapping[str, Any]


def _array_in(value: Any) -> Any:
    return value.array if isinstance(value, LoDTensor) else value


def _with_lod_of(value: Any, array: Any) -> Any:
    return LoDTensor(array, value.lod) if isinstance(value, LoDTensor) else array


def _data_in(inputs: Slots) -> Slots:
    return {slot: _array_in(inputs[slot]) for slot in _DATA_SLOTS if inputs.get(slot) is not None}


def _buffers_in(outputs: Any) -> Slots:
    named = outputs.items() if isinstance(outputs, Mapping) else ()
    return {slot: _array_in(value) for slot, value in named if value is not None}


def run_op_by_parts(type: Any, inputs: Any, attrs: Any, outputs: Any) -> Slots | None:
    """None to re-raise the native function's `TypeError`."""
    attrs = {} if attrs is None else attrs
    if not (isinstance(type, str) and isinstance(inputs, Mapping) and isinstance(attrs, Mapping)):
        return None
    data = list(_data_in(inputs).values())
    if data and needs_numpy(data[0]):
        return _through_numpy(_native.adapter_of(data[0]), type, inputs, attrs, outputs)
    if not data or (parts := parts_for(*data)) is None:
        return None
    if type in ("reduce_all", "reduce_any") and parts.is_complex and "X" in _data_in(inputs):
        truth = _with_lod_of(inputs["X"], parts.is_nonzero(data[0]))
        return run_op(type, {**inputs, "X": truth}, attrs, outputs)
    if not _treats_parts_alike(type, attrs, parts):
        return None
    return _run_each(parts, type, inputs, attrs, outputs)


def _treats_parts_alike(type: str, attrs: Slots, parts: Parts) -> bool:
    if type.endswith("_grad") and not parts.is_complex:
        return False
    forward = type.removesuffix("_grad")
    if forward == "sequence_pool":
        pooling = attrs.get("pooltype", "AVERAGE")
        return pooling in ("FIRST", "LAST") or (parts.is_complex and pooling != "MAX")
    moves = forward in _MOVING_TYPES or (forward == "scatter" and attrs.get("overwrite", True))
    return bool(moves) or (parts.is_complex and forward in _SUMMING_TYPES)


def _run_each(parts: Parts, type: str, inputs: Slots, attrs: Slots, outputs: Any) -> Slots | None:
    wanted = dtype_or_code(attrs.get("out_dtype", -1))
    parts.changes_precision = wanted != -1
    if parts.changes_precision and wanted not in _PART_TYPES:
        return None
    data = {slot: parts.split(type, slot, x) for slot, x in _data_in(inputs).items()}
    count = len(next(iter(data.values())))
    attributes: dict[str, Sequence[Any]] = {}
    if "pad_value" in attrs:
        attributes["pad_value"] = parts.split_numbers(type, "pad_value", attrs["pad_value"])
    if parts.changes_precision:
        attributes["out_dtype"] = [_PART_TYPES[wanted]] * count
    buffers = _buffers_in(outputs)
    views = {slot: parts.split_out(type, slot, x) for slot, x in buffers.items()}
    results = [
        run_op(
            type,
            {**inputs, **{slot: _with_lod_of(inputs[slot], x[i]) for slot, x in data.items()}},
            {**attrs, **{name: x[i] for name, x in attributes.items()}},
            {**outputs, **{slot: x[i] for slot, x in views.items()}} if views else outputs,
        )
        for i in range(count)
    ]

    def finish(slot: str) -> Any:
        return parts.finish([_array_in(result[slot]) for result in results], buffers.get(slot))

    return {slot: _with_lod_of(x, finish(slot)) for slot, x in results[0].items()}


def _through_numpy(
    adapter: Any, type: str, inputs: Slots, attrs: Slots, outputs: Any
) -> Slots | None:
    def view(value: Any) -> Any:
        if isinstance(value, list):
            return [as_numpy(entry, adapter) for entry in value]
        return _with_lod_of(value, as_numpy(_array_in(value), adapter))

    def finish(slot: str, array: Any) -> Any:
        if slot not in buffers:
            return adapter.from_dlpack(array)
        adapter.mark_written(buffers[slot])
        return buffers[slot]

    if buffers := _buffers_in(outputs):
        outputs = {slot: view(x) for slot, x in outputs.items()}
    results = run_op_by_parts(type, {slot: view(x) for slot, x in inputs.items()}, attrs, outputs)
    if results is None:
        return None
    return {slot: _with_lod_of(x, finish(slot, _array_in(x))) for slot, x in results.items()}
