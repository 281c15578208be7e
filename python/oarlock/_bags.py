"""Pooled rows of a table, and their sparse gradient."""

from typing import Any, NamedTuple

from oarlock._constants import require_constant_lists
from oarlock._engine import autocast, engine, is_autocasting, tracer_for
from oarlock._types import Array, ArrayLike, EdgeReduce, OutOfRange


class SparseRows(NamedTuple):
    """A table of `height` rows that is 0, except that row `rows[i]` is `values[i]`.

    `rows` is int64, unique and sorted.
    """

    rows: Any
    values: Any
    height: int


SparseRows.__module__ = "oarlock"


def embedding_bag(
    table: Array,
    ids: ArrayLike,
    offsets: ArrayLike,
    reduce: EdgeReduce = "sum",
    weight: ArrayLike | None = None,
    padding_index: int | None = None,
    sparse_grad: bool = False,
    *,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
) -> Array:
    """Bag `b` pools the rows of `table` named by `ids[offsets[b] : offsets[b + 1]]`.

    `weight` has a factor for each id. `padding_index` is absent from every bag, and an empty bag
    gives 0. With `sparse_grad`, PyTorch gets the table's gradient as a COO tensor.

    >>> oarlock.embedding_bag(np.array([1.0, 10.0, 100.0]), [2, 0, 1], [0, 2, 2, 3])
    array([101.,   0.,  10.])
    """
    if is_autocasting():
        weight = autocast(table, weight)[1]
    if (tracer := tracer_for(table, weight, ids, offsets)) is not None:
        require_constant_lists("embedding_bag", weight=weight)
    return (tracer or engine()).embedding_bag(
        table, ids, offsets, reduce, weight, padding_index, sparse_grad, out_of_range, out
    )


def embedding_bag_grad(
    upstream: Array,
    table: Array,
    ids: ArrayLike,
    offsets: ArrayLike,
    reduce: EdgeReduce = "sum",
    weight: ArrayLike | None = None,
    padding_index: int | None = None,
    *,
    out_of_range: OutOfRange = "raise",
) -> SparseRows:
    """The gradient of `embedding_bag` for its table, at a cost by the number of ids.

    It is not itself differentiable, and the number of its rows keeps it out of traced graphs.

    >>> oarlock.embedding_bag_grad(np.array([1.0, 2.0]), np.zeros(9), [7, 3, 7], [0, 2, 3])
    SparseRows(rows=array([3, 7]), values=array([1., 3.]), height=9)
    """
    arguments = (upstream, table, ids, offsets, reduce, weight, padding_index, out_of_range)
    runner = tracer_for(upstream, table, ids, offsets, weight) or engine()
    return SparseRows(*runner.embedding_bag_grad(*arguments))
