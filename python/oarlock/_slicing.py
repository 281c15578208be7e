"""Slices and padding."""

from collections.abc import Sequence

from oarlock import _native
from oarlock._constants import require_constant, require_constant_lists
from oarlock._engine import autocast, engine, is_autocasting
from oarlock._types import Array, ArrayLike, Bounds


def slice(
    x: Array,
    axes: int | Sequence[int],
    starts: Bounds,
    ends: Bounds,
    steps: Bounds | None = None,
    decrease_axes: int | Sequence[int] = (),
    *,
    out: Array | None = None,
) -> Array:
    """Python's slice rule on each of `axes`, with a dense result. A bound may be `None`.

    `decrease_axes` are dropped from the result, and must have size 1 after slicing.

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
    steps: Bounds | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """`x` with the sliced region replaced by the broadcast `value`. `out=x` works in place.

    >>> oarlock.slice_assign(np.arange(5), 9, [0], [1], [5], [2])
    array([0, 9, 2, 9, 4])
    """
    if out is None and is_autocasting():
        x, value = autocast(x, value)
    if (run := engine()) is not _native:
        require_constant_lists("slice_assign", value=value)
    return run.slice_assign(x, value, axes, starts, ends, steps, out)


def pad(
    x: Array, paddings: Sequence[Sequence[int]], value: float = 0, *, out: Array | None = None
) -> Array:
    """Constant padding, with one `(before, after)` pair for each axis.

    >>> oarlock.pad(np.array([1, 2]), [(1, 2)], value=-1)
    array([-1,  1,  2, -1, -1])
    """
    if (run := engine()) is not _native:
        require_constant("pad", "value", value)
    return run.pad(x, paddings, value, out)
