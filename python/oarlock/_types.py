"""Names for what the operators take, and for what passes between the layers."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

#: An array of NumPy, PyTorch, Paddle or another library. A result has the type of the input.
Array = TypeVar("Array")


class Shaped(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


#: An array of an integer type, an integer, or nested lists of them.
Integers: TypeAlias = Shaped | int | Sequence[int] | Sequence[Sequence[Any]]
#: An array of the call's framework, a number, or nested lists of them.
ArrayLike: TypeAlias = Shaped | complex | Sequence[Any]
Axes: TypeAlias = int | Sequence[int] | None
Bounds: TypeAlias = int | Sequence[int | None] | None
#: A name such as "float64", or the type object of NumPy or of a framework.
DType: TypeAlias = Any
OutOfRange: TypeAlias = Literal["raise", "skip", "defer"]

Attributes: TypeAlias = dict[str, Any]
Slots: TypeAlias = tuple[int, ...]
#: The steps (name, attributes, use of the plan, inputs, outputs), and the slots of the results.
Program: TypeAlias = tuple[list[tuple[str, Attributes, int, Slots, Slots]], Slots]
#: A shape, and the name of a type.
Kind: TypeAlias = tuple[Sequence[int], str]
#: A call that is only described: its attributes, its inputs, the sizes of its plan (positions,
#: groups or destinations, and sources), and a function that does arithmetic on symbolic sizes.
#: With no such function, sizes that disagree raise.
CallShapes: TypeAlias = tuple[
    Attributes, Sequence[Kind | None], Sequence[int], Callable[[str, int, int], int] | None
]
