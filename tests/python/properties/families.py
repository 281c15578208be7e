"""For each public operator, what draws a case of it."""

import functools

from properties import moving, reducing

_DENSE = ["sum", "mean", "prod", "max", "min", "logsumexp", "all", "any", "argmax", "argmin"]
_DENSE += ["var", "std"]

FAMILIES = {
    "gather": moving.gather,
    "gather_nd": moving.gather_nd,
    "take_along_axis": moving.take_along_axis,
    "scatter": moving.scatter,
    "scatter_nd": moving.scatter_nd,
    "put_along_axis": moving.put_along_axis,
    "slice": moving.slice_,
    "slice_assign": moving.slice_assign,
    "pad": moving.pad,
    **{name: functools.partial(reducing.dense_reduction, name) for name in _DENSE},
    "addmm": reducing.addmm,
    "segment_reduce": reducing.segment_reduce,
    "segment_softmax": reducing.segment_softmax,
    "segment_cumsum": reducing.segment_cumsum,
    "aggregate": reducing.aggregate,
    "edge_dot": reducing.edge_dot,
    "embedding_bag": reducing.embedding_bag,
    "segment_addmm": reducing.segment_addmm,
}
WITHOUT_GRADIENT = {"all", "any", "argmax", "argmin"}
DIFFERENTIABLE = [name for name in FAMILIES if name not in WITHOUT_GRADIENT]
