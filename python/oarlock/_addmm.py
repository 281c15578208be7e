"""The matrix product."""

from oarlock._engine import autocast, engine, is_autocasting
from oarlock._types import Array, ArrayLike


def addmm(
    input: ArrayLike | None,
    x: Array,
    y: Array,
    beta: float = 1,
    alpha: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """`beta * input + alpha * (x @ y)`. `input` is `None` or broadcasts to the result.

    Transposed operands cost no copy, and `beta=0` never reads `input`.

    >>> oarlock.addmm([1, 2], np.eye(2), np.full((2, 2), 3.0), alpha=2)
    array([[7., 8.],
           [7., 8.]])
    """
    if out is None and is_autocasting():
        input, x, y = autocast(input, x, y, lower=True)
    return engine().addmm(input, x, y, beta, alpha, out)
