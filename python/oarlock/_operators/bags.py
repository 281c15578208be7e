"""Pooled rows of a table, and their sparse gradient."""

from typing import Any, Literal, NamedTuple

from oarlock._adapter import is_tensor_of
from oarlock._engine import engine
from oarlock._plans import Ids
from oarlock._types import Array, ArrayLike, OutOfRange

__all__ = ["SparseRows", "embedding_bag", "embedding_bag_grad"]


class SparseRows(NamedTuple):
    """A table of `height` rows that is 0, except that row `rows[i]` is `values[i]`.

    `rows` is int64, unique and sorted.
    """

    rows: Any
    values: Any
    height: int


def embedding_bag(
    table: Array,
    ids: Ids,
    offsets: Ids,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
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

    Shapes: table `[height, *F]`, ids and weight `[n]`, offsets `[bags + 1]` -> `[bags, *F]`.

    >>> oarlock.embedding_bag(np.array([1.0, 10.0, 100.0]), [2, 0, 1], [0, 2, 2, 3])
    array([101.,   0.,  10.])
    """
    return engine().embedding_bag(
        table, ids, offsets, reduce, weight, padding_index, sparse_grad, out_of_range, out
    )


def _readable(x: Any) -> Any:
    """DLPack ignores PyTorch's flag for a negated view."""
    return x.resolve_neg() if is_tensor_of("torch", x) else x


def embedding_bag_grad(
    upstream: Array,
    table: Array,
    ids: Ids,
    offsets: Ids,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
    weight: ArrayLike | None = None,
    padding_index: int | None = None,
    *,
    out_of_range: OutOfRange = "raise",
) -> SparseRows:
    """The gradient of `embedding_bag` for its table, at a cost by the number of ids.

    It is not itself differentiable, and the number of its rows keeps it out of traced graphs.

    Shapes: upstream `[bags, *F]`, and the rest as for `embedding_bag`
    -> rows `[distinct ids]`, values `[distinct ids, *F]`.

    >>> oarlock.embedding_bag_grad(np.array([1.0, 2.0]), np.zeros(9), [7, 3, 7], [0, 2, 3])
    SparseRows(rows=array([3, 7]), values=array([1., 3.]), height=9)
    """
    arguments = (table, ids, offsets, reduce, weight, padding_index, False, out_of_range)
    return SparseRows(*engine().embedding_bag_grad(*map(_readable, (*arguments, upstream))))
