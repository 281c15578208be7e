"""Reductions over groups and over a graph's edges."""

from typing import Literal

from oarlock._engine import autocast, engine, is_autocasting
from oarlock._plans import Graph
from oarlock._types import Array, ArrayLike, DType, OutOfRange, SegmentReduce


def segment_reduce(
    values: Array,
    ids: ArrayLike,
    reduce: SegmentReduce = "sum",
    size: int | None = None,
    axis: int = 0,
    fill: float | None = None,
    dtype: DType = None,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """One result for each id. `ids` is a `Groups`, or 1-d, in any order and in `[0, size)`.

    The default `size` is one more than the largest id. Empty groups give `fill`: by default 0, for
    "prod" 1, for "logsumexp" -inf, and for "argmax" and "argmin" -1.

    >>> oarlock.segment_reduce(np.array([1.0, 7.0, 2.0]), [0, 2, 0], "mean")
    array([1.5, 0. , 7. ])
    """
    return engine().segment_reduce(values, ids, reduce, size, axis, fill, dtype, out_of_range, out)


def aggregate(
    x: Array,
    graph: Graph,
    reduce: Literal["sum", "mean"] = "sum",
    weight: ArrayLike | None = None,
    *,
    fill: float | None = None,
    out: Array | None = None,
) -> Array:
    """For each destination, reduces `weight[e] * x[src[e]]` over its edges.

    `weight` is `[E]`, in the order of the edges as they were given. It has the type of `x`, or is
    float32 when `x` has 16 bits. Destinations with no edge give `fill`, by default 0.

    >>> graph = oarlock.Graph([0, 1, 1], [2, 2, 0], num_src=3)
    >>> oarlock.aggregate(np.array([1.0, 10.0, 100.0]), graph, weight=[1, 2, 3])
    array([30.,  0., 21.])
    """
    if is_autocasting():
        weight = autocast(x, weight)[1]
    return engine().aggregate(x, graph, reduce, weight, fill, out)
