"""Names for what the operators take."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar

Array = TypeVar("Array")
#: An array of the call's framework, a list or a number; for an index, also a `Groups`.
ArrayLike: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
Bounds: TypeAlias = int | Sequence[int | None]
#: A name such as "float64", or the type object of NumPy or of a framework.
DType: TypeAlias = Any
OutOfRange: TypeAlias = Literal["raise", "skip", "defer"]
ScatterReduce: TypeAlias = Literal["assign", "sum", "mean", "prod", "max", "min"]
EdgeReduce: TypeAlias = Literal["sum", "mean", "max", "min"]
SegmentReduce: TypeAlias = Literal[
    "sum", "mean", "prod", "max", "min", "logsumexp", "argmax", "argmin"
]

Attributes: TypeAlias = dict[str, Any]
Slots: TypeAlias = tuple[int, int, int]
#: A gradient rule's steps (name, attributes, inputs, use of the plan), and each input's gradient.
Program: TypeAlias = tuple[list[tuple[str, Attributes, Slots, int]], Slots]
