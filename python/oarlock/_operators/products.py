"""Matrix products."""

from oarlock._engine import engine
from oarlock._plans import Ids
from oarlock._types import Array, ArrayLike

__all__ = ["addmm", "segment_addmm"]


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

    Shapes: x `[*batch, M, K]`, y `[*batch, K, N]` -> `[*batch, M, N]`. The batch axes broadcast.

    >>> oarlock.addmm([1, 2], np.eye(2), np.full((2, 2), 3.0), alpha=2)
    array([[7., 8.],
           [7., 8.]])
    """
    return engine().addmm(input, x, y, beta, alpha, out)


def segment_addmm(
    input: ArrayLike | None, x: Array, y: Array, offsets: Ids, *, out: Array | None = None
) -> Array:
    """`input[g] + rows @ y[g]` for each run of rows `x[offsets[g] : offsets[g + 1]]`.

    `input` is `None` or broadcasts to `[G, N]`. Rows past the last offset give 0.

    Shapes: x `[R, K]`, y `[G, K, N]`, offsets `[G + 1]` -> `[R, N]`.

    >>> oarlock.segment_addmm(None, np.ones((3, 1)), np.array([[[2.0]], [[5.0]]]), [0, 1, 2])
    array([[2.],
           [5.],
           [0.]])
    """
    return engine().segment_addmm(input, x, y, offsets, out)
