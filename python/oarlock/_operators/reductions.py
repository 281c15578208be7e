"""Dense reductions. `axis` is one axis or a set of them; `None` is all, and `()` is none."""

from oarlock._engine import engine
from oarlock._types import Array, Axes, DType

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
    "var_mean",
]


def sum(
    x: Array,
    axis: Axes = None,
    keepdims: bool = False,
    dtype: DType = None,
    *,
    out: Array | None = None,
) -> Array:
    """The sum. bool and integers give int64 unless `dtype` says otherwise.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.sum(np.array([[1, 2], [3, 4]]), axis=0)
    array([4, 6])
    """
    return engine().sum(x, axis, keepdims, dtype, out)


def mean(
    x: Array,
    axis: Axes = None,
    keepdims: bool = False,
    dtype: DType = None,
    *,
    out: Array | None = None,
) -> Array:
    """The mean. bool and integers give float64 unless `dtype` says otherwise.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.mean(np.array([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5])
    """
    return engine().mean(x, axis, keepdims, dtype, out)


def prod(
    x: Array,
    axis: Axes = None,
    keepdims: bool = False,
    dtype: DType = None,
    *,
    out: Array | None = None,
) -> Array:
    """The product. bool and integers give int64 unless `dtype` says otherwise.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.prod(np.array([[1, 2], [3, 4]]), axis=1)
    array([ 2, 12])
    """
    return engine().prod(x, axis, keepdims, dtype, out)


def var(
    x: Array,
    axis: Axes = None,
    keepdims: bool = False,
    correction: float = 0,
    *,
    out: Array | None = None,
) -> Array:
    """The sum of squared deviations from the mean, over `n - correction`.

    It keeps its accuracy however large the mean is. bool and integers give float64. `correction`
    is NumPy's `ddof`; PyTorch's default is 1.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.var(np.array([[1, 3], [0, 8]]) + 10**12, axis=1)
    array([ 1., 16.])
    """
    return engine().var(x, axis, keepdims, correction, out)


def std(
    x: Array,
    axis: Axes = None,
    keepdims: bool = False,
    correction: float = 0,
    *,
    out: Array | None = None,
) -> Array:
    """The square root of `var`. Where it is 0, so is its gradient.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.std(np.array([1.0, 3.0, 5.0]), correction=1)
    array(2.)
    """
    return engine().std(x, axis, keepdims, correction, out)


def var_mean(
    x: Array, axis: Axes = None, keepdims: bool = False, correction: float = 0
) -> tuple[Array, Array]:
    """`var` and the mean, from one call.

    Shapes: x `[*A, n, *B]` -> twice `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.var_mean(np.array([[1.0, 3.0], [0.0, 8.0]]), axis=1)
    (array([ 1., 16.]), array([2., 4.]))
    """
    return engine().var_mean(x, axis, keepdims, correction)


def max(x: Array, axis: Axes = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """The largest. NaN propagates, and tied winners share the gradient equally.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.max(np.array([[1, np.nan], [3, 4]]), axis=0)
    array([ 3., nan])
    """
    return engine().max(x, axis, keepdims, out)


def min(x: Array, axis: Axes = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """The smallest. NaN propagates, and tied winners share the gradient equally.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.min(np.array([[1, 5], [3, 4]]), axis=0)
    array([1, 4])
    """
    return engine().min(x, axis, keepdims, out)


def logsumexp(
    x: Array, axis: Axes = None, keepdims: bool = False, *, out: Array | None = None
) -> Array:
    """`log(sum(exp(x)))`, with no overflow.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.logsumexp(np.array([[1000.0, -np.inf]]), axis=1)
    array([1000.])
    """
    return engine().logsumexp(x, axis, keepdims, out)


def all(x: Array, axis: Axes = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """Whether every element is other than 0.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.all(np.array([[1, 0], [3, 4]]), axis=1)
    array([False,  True])
    """
    return engine().all(x, axis, keepdims, out)


def any(x: Array, axis: Axes = None, keepdims: bool = False, *, out: Array | None = None) -> Array:
    """Whether any element is other than 0.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.any(np.array([[0, 0], [0, 4]]), axis=1)
    array([False,  True])
    """
    return engine().any(x, axis, keepdims, out)


def argmax(
    x: Array, axis: int | None = None, keepdims: bool = False, *, out: Array | None = None
) -> Array:
    """The first largest element's position, in the flattened array if `axis` is `None`.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.argmax(np.array([[1, 7, 7], [3, 2, 1]]), axis=1)
    array([1, 0])
    """
    return engine().argmax(x, axis, keepdims, out)


def argmin(
    x: Array, axis: int | None = None, keepdims: bool = False, *, out: Array | None = None
) -> Array:
    """The first smallest element's position, in the flattened array if `axis` is `None`.

    Shapes: x `[*A, n, *B]` -> `[*A, *B]`, or with `keepdims` `[*A, 1, *B]`.

    >>> oarlock.argmin(np.array([[1, 7, 1], [3, 2, 1]]), axis=1)
    array([0, 2])
    """
    return engine().argmin(x, axis, keepdims, out)
