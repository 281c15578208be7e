"""Grouped reductions in plain PyTorch, differentiable by the contract's rules."""

import math

import numpy as np
import torch

DEFAULT_FILLS = {"prod": 1, "logsumexp": -math.inf, "argmax": -1, "argmin": -1}


def resolved(index, extent, out_of_range):
    """As int64 from 0 up, with -1 for what is skipped."""
    index = index.astype(np.int64)
    if out_of_range == "skip":
        return np.where((index >= 0) & (index < extent), index, -1)
    return np.where(index < 0, index + extent, index)


def ids_of(offsets):
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def per_row(vector, like):
    return vector.reshape(len(vector), *[1] * (like.dim() - 1))


def spread(rows, is_present):
    """`rows` at the places that are present, and 0 elsewhere."""
    zeros = rows.new_zeros(len(is_present), *rows.shape[1:])
    return zeros.index_copy(0, torch.from_numpy(np.flatnonzero(is_present)), rows)


def _fold(values, ids, size, how):
    start = values.new_full((size, *values.shape[1:]), int(how == "prod"))
    index = per_row(ids, values).expand(values.shape)
    return start.scatter_reduce(0, index, values, how, include_self=how in ("sum", "prod"))


def _winners(values, ids, size, how):
    best = _fold(values.detach(), ids, size, "a" + how)
    return best, (values == best[ids]) | values.isnan()


def _shifted_exponentials(values, ids, size):
    shift = _fold(values.detach(), ids, size, "amax").nan_to_num(0, 0, 0)
    terms = (values - shift[ids]).exp()
    return shift, terms, _fold(terms, ids, size, "sum")


def _variance(values, ids, counts, how, correction):
    """Shifted by each group's largest value, so that a constant group gives exactly 0."""
    size, values = len(counts), values.double()
    values = values - _fold(values.detach(), ids, size, "amax")[ids]
    deviations = values - (_fold(values, ids, size, "sum") / counts.clamp(min=1))[ids]
    divisors = torch.where(counts > correction, counts.double() - correction, 1)
    variances = _fold(deviations * deviations, ids, size, "sum") / divisors
    if how == "var":
        return variances
    return torch.where(variances == 0, 0, torch.where(variances == 0, 1, variances).sqrt())


def _reduce(values, ids, counts, how):
    size = len(counts)
    if how == "count":
        return counts.expand(size, *values.shape[1:])
    if how in ("sum", "prod"):
        return _fold(values, ids, size, how)
    if how == "mean":
        return _fold(values, ids, size, "sum") / counts.clamp(min=1)
    if how == "logsumexp":
        shift, _, totals = _shifted_exponentials(values, ids, size)
        return torch.where(
            totals == 0, -math.inf, shift + torch.where(totals == 0, 1, totals).log()
        )
    best, wins = _winners(values, ids, size, how[-3:])
    if not values.requires_grad:
        return best
    ties = _fold(wins.long(), ids, size, "sum").clamp(min=1)
    return _fold(torch.where(wins, values, 0), ids, size, "sum") / ties


def by_group(values, ids, size, how, fill=None, correction=0):
    """Reduces the rows of `values`. An id of -1 is absent."""
    positions = torch.from_numpy(np.flatnonzero(ids >= 0))
    values, ids = values[positions], torch.from_numpy(ids)[positions]
    counts = per_row(torch.bincount(ids, minlength=size), values)
    if how.startswith("arg"):
        wins = _winners(values, ids, size, how[-3:])[1]
        result = _fold(torch.where(wins, per_row(positions, values), 2**62), ids, size, "amin")
    elif how in ("var", "std"):
        result = _variance(values, ids, counts, how, correction)
    else:
        result = _reduce(values, ids, counts, how)
    return torch.where(
        counts <= correction, DEFAULT_FILLS.get(how, 0) if fill is None else fill, result
    )


def softmax_by_group(values, ids, size):
    present, kept = torch.from_numpy(ids >= 0), torch.from_numpy(ids[ids >= 0])
    _, terms, totals = _shifted_exponentials(values[present], kept, size)
    totals = torch.where(totals == 0, 1, torch.where(totals == math.inf, math.nan, totals))
    return spread(terms / totals[kept], ids >= 0)


def cumsum_by_group(values, ids):
    result = torch.zeros_like(values)
    for group in np.unique(ids[ids >= 0]):
        places = torch.from_numpy(np.flatnonzero(ids == group))
        result = result.index_copy(0, places, values[places].cumsum(0))
    return result


def taken(x, places):
    """The elements at these flat places, and 0 for -1."""
    return torch.cat([x.flatten(), x.new_zeros(1)])[torch.from_numpy(np.array(places))]


def put(x, places, updates, how, include_self=True):
    """The inverse of `taken`."""
    updates, places = updates.expand(places.shape).flatten(), places.flatten()
    if how == "assign":
        writers = np.full(x.numel() + 1, -1)
        np.maximum.at(writers, places, np.arange(len(places)))
        sources = np.where(writers[:-1] < 0, np.arange(x.numel()), x.numel() + writers[:-1])
        return taken(torch.cat([x.flatten(), updates]), sources).reshape(x.shape)
    own = np.arange(x.numel())
    if not include_self:
        own[places[places >= 0]] = -1
    terms = torch.cat([x.flatten(), updates])
    return by_group(terms, np.concatenate([own, places]), x.numel(), how).reshape(x.shape)
