"""Reductions over groups and edges."""

import math
from typing import Any

import torch
from torch import Tensor

from oarlock._plans import Graph, Groups
from oarlock._torch.plans import tensor_of
from oarlock._torch.portable import planning, rows
from oarlock._types import Attributes

_MULTIPLY = 0  # of `oarlock::Combine`


def _ids(attrs: Attributes, plan: Groups | None, ids: Tensor) -> Tensor:
    return rows.checked(ids if plan is None else tensor_of(plan), attrs["size"], rows.skips(attrs))


def _shifted_terms(values: Tensor, ids: Tensor, size: Any) -> tuple[Tensor, Tensor]:
    """`exp(values - shift)`, and each group's shift, which keeps that from overflowing."""
    values = values.masked_fill(rows.along_rows(ids < 0, values.dim()), -math.inf)
    shift = rows.scatter(values.detach(), ids, size, "max")
    shift = shift.masked_fill(shift == -math.inf, 0)
    return (values - rows.take(shift, ids)).exp(), shift


def _logsumexp(values: Tensor, ids: Tensor, size: Any) -> Tensor:
    terms, shift = _shifted_terms(values, ids, size)
    totals = rows.scatter(terms, ids, size)
    is_masked = totals == 0
    result = (totals.masked_fill(is_masked, 1).log() + shift).masked_fill(is_masked, -math.inf)
    # A term of inf has made its total NaN.
    largest = rows.reduced(values.detach(), ids, size, "max")
    return result.masked_fill(largest == math.inf, math.inf)


def _arg_extremes(values: Tensor, ids: Tensor, size: Any, reduce: str) -> Tensor:
    wins = rows.same(values, rows.take(rows.reduced(values, ids, size, reduce), ids))
    positions = rows.along_rows(rows.arange(ids.shape[0], ids), values.dim()).expand_as(values)
    return rows.scatter(
        positions.masked_fill(~wins, torch.iinfo(torch.int64).max), ids, size, "min"
    )


def _reduced(attrs: Attributes, values: Tensor, ids: Tensor, size: Any) -> Tensor:
    reduce = attrs["reduce"]
    if reduce == "logsumexp":
        result = _logsumexp(values, ids, size)
    elif reduce in ("argmax", "argmin"):
        result = _arg_extremes(values, ids, size, reduce.removeprefix("arg"))
    else:
        result = rows.reduced(values, ids, size, reduce)
    if reduce not in ("sum", "mean") or attrs["fill"] != 0:
        is_empty = rows.along_rows(rows.counts(ids, size) == 0, result.dim())
        result = result.masked_fill(is_empty, attrs["fill"])
    return result


def segment_reduce(
    attrs: Attributes, plan: Groups | None, _: None, ids: Tensor, values: Tensor
) -> Tensor:
    dtype = values.dtype if attrs["reduce"].startswith("arg") else getattr(torch, attrs["dtype"])
    terms = rows.widened(values, dtype, attrs["reduce"]).movedim(attrs["axis"], 0)
    return _reduced(attrs, terms, _ids(attrs, plan, ids), attrs["size"]).movedim(0, attrs["axis"])


def segment_softmax(attrs: Attributes, plan: Groups | None, values: Tensor, ids: Tensor) -> Tensor:
    ids, size, axis = _ids(attrs, plan, ids), attrs["size"], attrs["axis"]
    terms = _shifted_terms(rows.widened(values, values.dtype).movedim(axis, 0), ids, size)[0]
    totals = rows.take(rows.scatter(terms, ids, size), ids)
    return (terms / totals.masked_fill(totals == 0, 1)).movedim(0, axis)


def segment_softmax_gradient(
    attrs: Attributes, plan: Groups | None, softmax: Tensor, ids: Tensor, upstream: Tensor
) -> Tensor:
    ids, axis = _ids(attrs, plan, ids), attrs["axis"]
    softmax, upstream = (rows.widened(x, x.dtype).movedim(axis, 0) for x in (softmax, upstream))
    means = rows.take(rows.scatter(softmax * upstream, ids, attrs["size"]), ids)
    return (softmax * (upstream - means)).movedim(0, axis)


def segment_cumsum(attrs: Attributes, plan: Groups | None, values: Tensor, ids: Tensor) -> Tensor:
    """A Hillis-Steele scan. One cumsum over all groups would lose precision after a large value."""
    ids, axis = _ids(attrs, plan, ids), attrs["axis"]
    order = planning.group_part(ids, attrs["size"], True, "order")
    order = order.flip(0) if attrs["reverse"] else order
    ids, positions = ids.index_select(0, order), rows.arange(ids.shape[0], ids)
    terms = rows.widened(values, getattr(torch, attrs["dtype"])).movedim(axis, 0)
    sums = terms.index_select(0, order)
    for distance in rows.doubling_distances(ids.shape[0]):
        earlier = (positions - distance).clamp(min=-1)
        sums = sums + rows.take(sums, earlier.masked_fill(rows.take(ids, earlier) != ids, -1))
    position = torch.zeros_like(order).scatter(0, order, positions)
    return rows.without_skipped(sums, ids).index_select(0, position).movedim(0, axis)


def _rows_at(x: Tensor, ends: Groups) -> Tensor:
    return rows.widened(rows.take(x, tensor_of(ends).long()), x.dtype)


def _messages(attrs: Attributes, graph: Graph, x: Tensor, weight: Tensor | None) -> Tensor:
    messages = _rows_at(x, graph.src)
    if weight is None:
        return messages
    for axis in [] if attrs["keepdims"] else rows.axes_in(attrs["shared_axes"], x):
        weight = weight.unsqueeze(axis)
    weight = rows.without_skipped(rows.widened(weight, messages.dtype), tensor_of(graph.dst))
    return messages * weight if attrs["combine"] == _MULTIPLY else messages + weight


def aggregate(
    attrs: Attributes, graph: Graph, x: Tensor, weight: Tensor | None, mask: Tensor | None
) -> Tensor:
    messages = _messages(attrs, graph, x, weight)
    if mask is not None:
        messages = messages.masked_fill(~mask, 0)
    return _reduced(attrs, messages, tensor_of(graph.dst).long(), graph.num_dst)


def edge_dot(attrs: Attributes, graph: Graph, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
    products, axes = (
        _rows_at(x, graph.src) * _rows_at(y, graph.dst),
        rows.axes_in(attrs["shared_axes"], x),
    )
    if mask is not None:
        products = products.masked_fill(~mask, 0)
    return products.sum(axes, keepdim=attrs["keepdims"]) if axes else products


def edge_winners(
    attrs: Attributes, graph: Graph, x: Tensor, weight: Tensor | None, best: Tensor
) -> Tensor:
    """The kernel packs this mask into bits. Only the two functions above read it, so it is bool."""
    return rows.same(_messages(attrs, graph, x, weight), _rows_at(best, graph.dst))


def destination_shares(_: Attributes, graph: Graph, like: Tensor) -> Tensor:
    counts = rows.counts(tensor_of(graph.dst).long(), graph.num_dst).clamp(min=1)
    return rows.along_rows(1 / rows.widened(counts, like.dtype), like.dim())
