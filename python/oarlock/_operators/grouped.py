"""Reductions over groups and over a graph's edges."""

from typing import Literal

from oarlock._engine import engine
from oarlock._plans import Graph, Ids
from oarlock._types import Array, ArrayLike, DType, OutOfRange

__all__ = ["aggregate", "edge_dot", "segment_cumsum", "segment_reduce", "segment_softmax"]


def segment_reduce(
    values: Array,
    ids: Ids,
    reduce: Literal[
        "sum", "mean", "prod", "max", "min", "logsumexp", "argmax", "argmin", "var", "std", "count"
    ] = "sum",
    size: int | None = None,
    axis: int = 0,
    fill: float | None = None,
    dtype: DType = None,
    correction: float = 0,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """One result for each id. `ids` is a `Groups`, or 1-d, in any order and in `[0, size)`.

    The default `size` is one more than the largest id. Empty groups give `fill`: by default 0, for
    "prod" 1, for "logsumexp" -inf, and for "argmax" and "argmin" -1. "count" gives the number of
    values, as int64. "var" and "std" take `correction` as the dense ones do, and give `fill` for a
    group with no more values than that.

    Shapes: values `[*A, n, *B]`, ids `[n]` -> `[*A, size, *B]`.

    >>> oarlock.segment_reduce(np.array([1.0, 7.0, 2.0]), [0, 2, 0], "mean")
    array([1.5, 0. , 7. ])
    """
    return engine().segment_reduce(
        values, ids, reduce, size, axis, fill, dtype, correction, out_of_range, out
    )


def segment_softmax(
    values: Array,
    ids: Ids,
    size: int | None = None,
    axis: int = 0,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """The softmax within each group, with `ids` and `size` as for `segment_reduce`.

    A group that is all -inf gives 0, as does a skipped position.

    Shapes: values `[*A, n, *B]`, ids `[n]` -> `[*A, n, *B]`.

    >>> oarlock.segment_softmax(np.array([3.0, 7.0, 3.0]), [0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    return engine().segment_softmax(values, ids, size, axis, out_of_range, out)


def segment_cumsum(
    values: Array,
    ids: Ids,
    size: int | None = None,
    axis: int = 0,
    reverse: bool = False,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """For each position, the sum of its group's values up to and including it.

    `ids` and `size` are as for `segment_reduce`. With `reverse`, each sum runs from its group's
    last position. A skipped position gives 0. bool and integers give int64.

    Shapes: values `[*A, n, *B]`, ids `[n]` -> `[*A, n, *B]`.

    >>> oarlock.segment_cumsum(np.array([1, 10, 2, 20]), [0, 1, 0, 1])
    array([ 1, 10,  3, 30])
    """
    return engine().segment_cumsum(values, ids, size, axis, reverse, out_of_range, out)


def aggregate(
    x: Array,
    graph: Graph,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
    weight: ArrayLike | None = None,
    combine: Literal["mul", "add"] = "mul",
    fill: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """For each destination, reduces `x[src[e]]`, combined with `weight[e]`, over its edges.

    `weight` is in the order of the edges as they were given: `[E]`, or with the rank of `x` and
    broadcast over its other axes, such as `[E, H, 1]`. It has the type of `x`, or is float32 when
    `x` has 16 bits. Destinations with no edge give `fill`, by default 0.

    Shapes: x `[num_src, *F]` -> `[num_dst, *F]`.

    >>> graph = oarlock.Graph([0, 1, 1], [2, 2, 0], num_src=3)
    >>> oarlock.aggregate(np.array([1.0, 10.0, 100.0]), graph, weight=[1, 2, 3])
    array([30.,  0., 21.])
    """
    return engine().aggregate(x, graph, reduce, weight, combine, fill, out)


def edge_dot(x: Array, y: Array, graph: Graph, *, out: Array | None = None) -> Array:
    """For each edge, the dot product of `x[src[e]]` and `y[dst[e]]` over the last axis.

    Shapes: x `[num_src, *H, D]`, y `[num_dst, *H, D]` -> `[E, *H]`.

    >>> x = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> oarlock.edge_dot(x, x, oarlock.Graph([0, 1], [1, 1], num_src=2))
    array([11., 25.])
    """
    return engine().edge_dot(x, y, graph, out)
