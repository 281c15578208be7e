"""What torch_scatter computes, as loops over single numbers in float64."""

import itertools
import math

import torch


def replaced(place, dim, value):
    place = list(place)
    place[dim] = value
    return tuple(place)


def places(shape):
    return itertools.product(*map(range, shape))


def ids_of_runs(shape, indptr):
    """Each entry's run, or -1."""
    dim = indptr.dim() - 1
    rows = indptr.expand(*shape[:dim], -1)
    ids = torch.full(shape, -1)
    for place in places(shape):
        for run, (start, end) in enumerate(itertools.pairwise(rows[place[:dim]].tolist())):
            if start <= place[dim] < end:
                ids[place] = run
    return ids


def fold(reduce, terms, old):
    """A group's result. `old` is a list of what `out` held there, if anything."""
    every = old + terms
    if reduce == "mul":
        return math.prod(every)
    if not every:
        return 0
    if reduce == "logsumexp":
        return torch.stack(every).logsumexp(0)
    if reduce == "std":
        squares = sum(old + [(term - sum(terms) / len(terms)) ** 2 for term in terms])
        return (squares / (max(len(terms) - 1, 1) + 1e-6)) ** 0.5 if squares else 0
    if reduce == "mean":
        return sum(every) / max(len(terms), 1)
    return {"sum": sum, "add": sum, "max": max, "min": min}[reduce](every)


def oracle(reduce, src, ids, dim, size, old=None):
    shape = replaced(src.shape, dim, size)
    result = torch.zeros(shape, dtype=torch.float64)
    arg = torch.full(shape, src.shape[dim])
    for place in places(shape):
        members = [e for e in range(src.shape[dim]) if ids[replaced(place, dim, e)] == place[dim]]
        terms = [src[replaced(place, dim, e)] for e in members]
        result[place] = value = fold(reduce, terms, [] if old is None else [old[place]])
        for e, term in zip(members, terms, strict=True):
            if term is value:
                arg[place] = e
    return (result, arg) if reduce in ("min", "max") else result
