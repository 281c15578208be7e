"""Slices and padding."""

from collections.abc import Sequence

from oarlock._engine import engine
from oarlock._types import Array, ArrayLike, Bounds

__all__ = ["pad", "slice", "slice_assign"]


def slice(
    x: Array,
    axes: int | Sequence[int],
    starts: Bounds,
    ends: Bounds,
    steps: Bounds = None,
    decrease_axes: int | Sequence[int] = (),
    *,
    out: Array | None = None,
) -> Array:
    """Python's slice rule on each of `axes`, with a dense result. A bound may be `None`.

    `decrease_axes` are dropped from the result, and must have size 1 after slicing.

    Shapes: x is any. `starts`, `ends` and `steps` have an entry for each of `axes`, whose size
    becomes `len(range(n)[start:end:step])`.

    >>> oarlock.slice(np.arange(12).reshape(3, 4), [1, 0], [None, 1], [None, 2], [-2, 1])
    array([[7, 5]])
    """
    return engine().slice(x, axes, starts, ends, steps, decrease_axes, out)


def slice_assign(
    x: Array,
    value: ArrayLike,
    axes: int | Sequence[int],
    starts: Bounds,
    ends: Bounds,
    steps: Bounds = None,
    *,
    out: Array | None = None,
) -> Array:
    """`x` with the sliced region replaced by the broadcast `value`. `out=x` works in place.

    Shapes: x is any, and value broadcasts to what `slice` would return -> as x.

    >>> oarlock.slice_assign(np.arange(5), 9, [0], [1], [5], [2])
    array([0, 9, 2, 9, 4])
    """
    return engine().slice_assign(x, value, axes, starts, ends, steps, out)


def pad(
    x: Array, paddings: Sequence[Sequence[int]], value: float = 0, *, out: Array | None = None
) -> Array:
    """Constant padding, with one `(before, after)` pair for each axis.

    Shapes: x `[n, ...]`, paddings `[x.ndim, 2]` -> `[before + n + after, ...]`.

    >>> oarlock.pad(np.array([1, 2]), [(1, 2)], value=-1)
    array([-1,  1,  2, -1, -1])
    """
    return engine().pad(x, paddings, value, out)
