"""Matrix products."""

from oarlock import _native
from oarlock._constants import require_constant, require_constant_lists
from oarlock._engine import autocast, engine, is_autocasting, tracer_for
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
    if (run := engine()) is not _native:
        require_constant("addmm", "beta", beta)
        require_constant("addmm", "alpha", alpha)
        require_constant_lists("addmm", input=input, y=y)
    return run.addmm(input, x, y, beta, alpha, out)


def segment_addmm(
    input: ArrayLike | None, x: Array, y: Array, offsets: ArrayLike, *, out: Array | None = None
) -> Array:
    """`input[g] + rows @ y[g]` for each run of rows `x[offsets[g] : offsets[g + 1]]`.

    `input` is `None` or broadcasts to `[G, N]`. Rows past the last offset give 0.

    >>> oarlock.segment_addmm(None, np.ones((3, 1)), np.array([[[2.0]], [[5.0]]]), [0, 1, 2])
    array([[2.],
           [5.],
           [0.]])
    """
    if out is None and is_autocasting():
        input, x, y = autocast(input, x, y, lower=True)
    if (tracer := tracer_for(input, x, y, offsets)) is not None:
        require_constant_lists("segment_addmm", input=input, y=y)
        offsets = tracer.runs_of(offsets, x)
    return engine().segment_addmm(input, x, y, offsets, out)
