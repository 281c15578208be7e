"""Gathers and scatters."""

from typing import Literal, TypeAlias

from oarlock._engine import engine
from oarlock._plans import Ids
from oarlock._types import Array, ArrayLike, Integers, OutOfRange

__all__ = ["gather", "gather_nd", "put_along_axis", "scatter", "scatter_nd", "take_along_axis"]

ScatterReduce: TypeAlias = Literal["assign", "sum", "mean", "prod", "max", "min"]


def gather(
    x: Array,
    index: Ids,
    axis: int = 0,
    sparse_grad: bool = False,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """`numpy.take`: `index`, of any rank, replaces the axis.

    An index is in `[-n, n)`. With `out_of_range="skip"`, one outside `[0, n)` gives 0. With
    `sparse_grad`, which needs axis 0, PyTorch gets the gradient of `x` as a COO tensor.

    Shapes: x `[*A, n, *B]`, index `[*I]` -> `[*A, *I, *B]`.

    >>> oarlock.gather(np.array([10, 20, 30]), [[2, 0], [-1, 1]])
    array([[30, 10],
           [30, 20]])
    """
    return engine().gather(x, index, axis, sparse_grad, out_of_range, out)


def gather_nd(
    x: Array,
    index: Integers,
    batch_dims: int = 0,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """The last axis of `index` addresses the axes of `x` that follow the `batch_dims` shared ones.

    Shapes: x `[*batch, n1, ..., nk, *B]`, index `[*batch, *I, k]` -> `[*batch, *I, *B]`.

    >>> oarlock.gather_nd(np.array([[1, 2], [3, 4]]), [[1, 0], [0, 1]])
    array([3, 2])
    """
    return engine().gather_nd(x, index, batch_dims, out_of_range, out)


def take_along_axis(
    x: Array,
    index: Ids,
    axis: int,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """As NumPy's: `index` has the rank of `x`, and they broadcast on the other axes.

    Shapes: x `[*A, n, *B]`, index `[*A, k, *B]` -> `[*A, k, *B]`.

    >>> oarlock.take_along_axis(np.array([[1, 2], [3, 4]]), [[1], [0]], axis=1)
    array([[2],
           [3]])
    """
    return engine().take_along_axis(x, index, axis, out_of_range, out)


def scatter(
    x: Array,
    index: Ids,
    updates: ArrayLike,
    axis: int = 0,
    reduce: ScatterReduce = "assign",
    include_self: bool = True,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """A copy of `x`, with `updates` written or reduced at `index`.

    `updates` broadcasts to the shape that `gather` would return. With "assign", the last update of
    a place wins. `include_self=False` leaves the old value out of the reduction at the places that
    are touched. `out=x` works in place, in time proportional to the number of updates.

    Shapes: x `[*A, n, *B]`, index `[*I]`, updates `[*A, *I, *B]` -> `[*A, n, *B]`.

    >>> oarlock.scatter(np.array([1, 2, 3]), [0, 0], [10, 20], reduce="sum")
    array([31,  2,  3])
    """
    return engine().scatter(x, index, updates, axis, reduce, include_self, out_of_range, out)


def scatter_nd(
    x: Array,
    index: Integers,
    updates: ArrayLike,
    reduce: ScatterReduce = "assign",
    include_self: bool = True,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """`scatter`, to the places that `gather_nd` would read.

    Shapes: x `[n1, ..., nk, *B]`, index `[*I, k]`, updates `[*I, *B]` -> as x.

    >>> oarlock.scatter_nd(np.zeros((2, 2)), [[0, 1], [1, 0]], [5, 7])
    array([[0., 5.],
           [7., 0.]])
    """
    return engine().scatter_nd(x, index, updates, reduce, include_self, out_of_range, out)


def put_along_axis(
    x: Array,
    index: Ids,
    updates: ArrayLike,
    axis: int,
    reduce: ScatterReduce = "assign",
    include_self: bool = True,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """`scatter`, to the places that `take_along_axis` would read.

    Shapes: x `[*A, n, *B]`, index and updates `[*A, k, *B]` -> `[*A, n, *B]`.

    >>> oarlock.put_along_axis(np.zeros((2, 3)), [[2], [0]], 1, axis=1)
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    return engine().put_along_axis(x, index, updates, axis, reduce, include_self, out_of_range, out)
