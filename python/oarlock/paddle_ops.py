"""The operators under Paddle's names for types, slots and attributes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock import _native

__all__ = ["LoDTensor", "run_op"]


class LoDTensor(NamedTuple):
    """An array whose rows form nested sequences, with one list of offsets for each level."""

    array: Any
    lod: Sequence[Sequence[int]]


def run_op(
    type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] | Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Runs an operator such as "gather" or "gather_grad", and returns its outputs by slot name.

    An input is an array or a `LoDTensor`, or a list of arrays for a slot such as
    "StartsTensorList". `outputs` lists the wanted slots, or maps each to its buffer or to None; the
    default is "Out", or every gradient. An output that has LoD comes as a `LoDTensor`.

    Nothing is recorded for a framework's automatic differentiation.
    """
    return _native.run_op(type, inputs, attrs, outputs, LoDTensor)
