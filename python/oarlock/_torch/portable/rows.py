"""Reading and reducing rows by id. Ids are int64, and -1 is a position that is skipped."""

import math
from typing import Any

import torch
from torch import Tensor

from oarlock._torch import private
from oarlock._types import Attributes


def is_known_zero(size: Any) -> bool:
    return isinstance(size, int) and size == 0


def skips(attrs: Attributes) -> bool:
    return attrs["out_of_range"] == "skip"


def axes_in(mask: int, x: Tensor) -> list[int]:
    """The axes of `x` whose bits are set."""
    return [i for i in range(x.dim()) if mask >> i & 1]


def doubling_distances(length: Any) -> list[int]:
    """1, 2, 4 and so on, for a scan with no loop in the graph. An unknown length is below 2^32."""
    return [1 << i for i in range(max(length - 1, 0).bit_length() if type(length) is int else 32)]


def arange(size: Any, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device)


def along_rows(vector: Tensor, rank: int) -> Tensor:
    """Adds trailing axes up to `rank`, so that `[n]` broadcasts against `[n, a, b]`."""
    return vector[(..., *[None] * (rank - vector.dim()))] if rank > vector.dim() else vector


def widened(x: Tensor, result: torch.dtype, reduce: str = "sum") -> Tensor:
    """In the type that a reduction accumulates in."""
    least = torch.int32
    if x.is_floating_point() or result.is_floating_point:
        least = torch.float64 if reduce == "prod" else torch.float32
    return x.to(torch.promote_types(torch.promote_types(x.dtype, result), least))


def same(a: Tensor, b: Tensor) -> Tensor:
    """Equal, or both NaN."""
    return (a == b) | (a.isnan() & b.isnan()) if a.is_floating_point() else a == b


def assert_none(ids: Tensor, is_bad: Tensor, message: str) -> Tensor:
    """`ids`, in a program that fails if any of `is_bad` is true."""
    count = is_bad.long().sum()
    private.assert_in_graph(count == 0, message)
    # ONNX and TorchScript drop assertions, but fail on reading past the end of this one zero.
    return ids + ids.new_zeros(1).index_select(0, count.reshape(1)).reshape(())


def checked(index: Tensor, size: Any, skip: bool, wrap: bool = False) -> Tensor:
    ids = index.long()
    if wrap:
        ids = torch.where(ids < 0, ids + size, ids)
    is_bad = (ids < 0) | (ids >= size)
    if skip:
        return ids.masked_fill(is_bad, -1)
    return assert_none(ids, is_bad, "oarlock: an index is out of range")


def where_compatible(x: Tensor) -> Tensor:
    """In a type for which ONNX Runtime has `Where`."""
    return x.int() if x.dtype in (torch.bool, torch.int8, torch.int16) else x


def without_skipped(rows: Tensor, ids: Tensor) -> Tensor:
    return where_compatible(rows).masked_fill(along_rows(ids < 0, rows.dim()), 0).to(rows.dtype)


def take(table: Tensor, ids: Tensor, may_skip: bool = True) -> Tensor:
    """A skipped position gets a row of zeros."""
    if not may_skip:
        return table.index_select(0, ids)
    if is_known_zero(table.shape[0]):
        table = torch.cat([table, table.new_zeros((1, *table.shape[1:]))])
    return without_skipped(table.index_select(0, ids.clamp(min=0)), ids)


def _identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce in ("sum", "prod"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "max" else math.inf
    return torch.iinfo(dtype).min if reduce == "max" else torch.iinfo(dtype).max


def scatter(rows: Tensor, ids: Tensor, size: Any, reduce: str = "sum") -> Tensor:
    """The sum, prod, max or min of each group. An empty one gives the identity."""
    start = rows.new_full((size + 1, *rows.shape[1:]), _identity(reduce, rows.dtype))
    index = along_rows(ids + 1, rows.dim()).expand_as(rows)  # row 0 takes what is skipped
    if reduce == "sum":
        return start.scatter_add(0, index, rows)[1:]
    if rows.is_floating_point():  # a skipped NaN would get a gradient of NaN
        rows = without_skipped(rows, ids)
    return start.scatter_reduce(0, index, rows, reduce if reduce == "prod" else f"a{reduce}")[1:]


def counts(ids: Tensor, size: Any) -> Tensor:
    return scatter(torch.ones_like(ids), ids, size)


def _means(rows: Tensor, ids: Tensor, size: Any) -> Tensor:
    divisors = counts(ids, size).clamp(min=1).to(rows.dtype)
    return scatter(rows, ids, size) / along_rows(divisors, rows.dim())


def reduced(rows: Tensor, ids: Tensor, size: Any, reduce: str) -> Tensor:
    """As `scatter`, with "mean" too. An empty group's result is unspecified."""
    if reduce == "mean":
        return _means(rows, ids, size)
    result = scatter(rows, ids, size, reduce)
    if reduce not in ("max", "min") or not rows.is_floating_point():
        return result
    # ONNX Runtime ignores NaN here, and a row that equals the identity would share its gradient
    # with the initial value. The mean of those special values is right in both cases.
    identity = _identity(reduce, rows.dtype)
    special = _means(rows.masked_fill(~rows.isnan() & (rows != identity), 0), ids, size)
    return torch.where(special.isnan() | (result == identity), special, result)
