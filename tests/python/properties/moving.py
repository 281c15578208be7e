"""Cases of gathers, scatters and slices. NumPy's indexing says which elements they address."""

import functools
import math

import numpy as np
import torch

import oarlock
from properties import oracles
from properties.case import Case, as_given
from properties.draw import ARITHMETIC, EVERY_TYPE, FLOATS

ERRORS = {"sum": "terms", "mean": "terms", "prod": "result", "logsumexp": "logarithm"}
ERRORS |= {"var": "result", "std": "result"}


def value_kinds(reduce):
    if reduce == "prod":
        return ["factors"]
    own = {"max": ["masked"], "logsumexp": ["masked", "far"], "var": ["far"], "std": ["far"]}.get(
        reduce, []
    )
    return ["normal", "normal", "ties", "special", *own]


def types_for(reduce):
    return FLOATS if reduce in ("mean", "logsumexp") else ARITHMETIC


def maybe_planned(draw, extent, out_of_range):
    """Gives what takes the place of 1-d ids."""
    if draw.chance("planned", 0.4):
        return lambda ids: (oarlock.Groups(ids, extent, out_of_range),)
    return as_given


def _numbered(shape, addressed):
    """Each element's flat place. Index -1 on an addressed axis finds -1."""
    places = np.arange(math.prod(shape)).reshape(shape)
    larger = np.full([size + (i in addressed) for i, size in enumerate(shape)], -1)
    larger[tuple(map(slice, shape))] = places
    return larger


def _on_axis(draw):
    outer, extent, inner = (
        draw.shape("outer", (0, 0, 0, 1, 2)),
        draw.size("extent"),
        draw.shape("inner"),
    )
    shape, axis, mode = (*outer, extent, *inner), len(outer), draw.out_of_range(extent)
    positions = draw.shape("positions", (0, 1, 1, 1, 1, 2, 4))
    plan = maybe_planned(draw, extent, mode) if len(positions) == 1 else as_given
    index = draw.ids(positions, extent, mode, wraps=plan is as_given)
    places = np.take(_numbered(shape, [axis]), oracles.resolved(index, extent, mode), axis)
    options = {"axis": draw.spelling(axis, len(shape)), "out_of_range": mode}
    return shape, index, plan, np.asarray(places), options


def _along_axis(draw):
    outer, extent, inner = draw.shape("outer"), draw.size("extent"), draw.shape("inner")
    shape, axis, mode = (*outer, extent, *inner), len(outer), draw.out_of_range(extent)
    before, after = (draw.broadcasting_to(sizes, may_drop_axes=False) for sizes in (outer, inner))
    index = draw.ids((*before, draw.size("count"), *after), extent, mode, wraps=True)
    places = np.take_along_axis(
        _numbered(shape, [axis]), oracles.resolved(index, extent, mode), axis
    )
    options = {"axis": draw.spelling(axis, len(shape)), "out_of_range": mode}
    return shape, index, as_given, places, options


def _by_coordinates(draw, batch=()):
    extents, inner = draw.shape("extents", (1, 2, 2, 3)), draw.shape("inner")
    shape, mode = (*batch, *extents, *inner), draw.out_of_range(min(extents))
    positions = (*batch, *draw.shape("positions", (0, 1, 1, 2)))
    columns = [draw.ids(positions, extent, mode, wraps=True) for extent in extents]
    index = draw.as_index(np.stack(columns, -1), may_repeat=False)
    where = [oracles.resolved(index[..., i], extent, mode) for i, extent in enumerate(extents)]
    members = np.indices(positions, sparse=True)[: len(batch)]
    places = _numbered(shape, range(len(batch), len(batch) + len(extents)))[(*members, *where)]
    options = {"out_of_range": mode} | ({"batch_dims": len(batch)} if batch else {})
    return shape, index, as_given, np.asarray(places), options


def _gathering(draw, operator, shape, index, plan, places, options):
    return Case(
        lambda x, index, **out: operator(x, index, **options, **out),
        lambda x: oracles.taken(x, places),
        [draw.values(shape, draw.dtype(EVERY_TYPE))],
        [index],
        plan,
        linear_in=([0],),
        has_sparse_gradient=options.get("sparse_grad", False),
    )


def _scattering(draw, operator, shape, index, plan, places, options):
    reduce = draw.choice("reduce", ["assign", "sum", "sum", "mean", "prod", "max", "min"])
    own = draw.chance("include_self")
    dtype = draw.dtype(EVERY_TYPE if reduce == "assign" else types_for(reduce))
    x = draw.values(shape, dtype, value_kinds(reduce))
    updates = draw.values(draw.broadcasting_to(places.shape), dtype, value_kinds(reduce))
    if reduce == "prod" and updates.size * 8 < places.size and dtype in FLOATS:
        updates = np.sign(updates)[...]  # the powers of one factor would leave the range
    return Case(
        lambda x, updates, index, **out: operator(
            x, index, updates, reduce=reduce, include_self=own, **options, **out
        ),
        lambda x, updates: oracles.put(x, places, updates, reduce, own),
        [x, np.asarray(updates)],
        [index],
        plan,
        error=ERRORS.get(reduce, "nothing"),
        linear_in=([0, 1],) if reduce in ("assign", "sum", "mean") else (),
        highest_order=1 if reduce == "prod" else 2,
        may_work_in_place=True,
    )


def gather(draw):
    shape, *addressing, options = _on_axis(draw)
    if options["axis"] % len(shape) == 0:
        options["sparse_grad"] = draw.chance("sparse_grad", 0.3)
    return _gathering(draw, oarlock.gather, shape, *addressing, options)


def gather_nd(draw):
    batch = draw.shape("batch", (0, 0, 1, 2))
    return _gathering(draw, oarlock.gather_nd, *_by_coordinates(draw, batch))


def take_along_axis(draw):
    return _gathering(draw, oarlock.take_along_axis, *_along_axis(draw))


def scatter(draw):
    return _scattering(draw, oarlock.scatter, *_on_axis(draw))


def scatter_nd(draw):
    return _scattering(draw, oarlock.scatter_nd, *_by_coordinates(draw))


def put_along_axis(draw):
    return _scattering(draw, oarlock.put_along_axis, *_along_axis(draw))


def _region(draw):
    shape = draw.shape("shape", (1, 2, 2, 3, 4, 8))
    axes = draw.random.sample(range(len(shape)), draw.random.randint(1, len(shape)))
    slices = [slice(None)] * len(shape)
    for axis in axes:
        far = shape[axis] + 1
        bounds = [None, None, None, draw.random.randint(-far, far), draw.random.randint(-far, far)]
        start, end = draw.random.choice(bounds[:4]), draw.random.choice([*bounds[1:], 2**63 - 1])
        step = draw.random.choice([1, 1, 1, 2, 3, -1, -2, 2**40])
        slices[axis] = draw.choice("slice", [slice(start, end, step)])
    parts = [[getattr(slices[axis], part) for axis in axes] for part in ("start", "stop", "step")]
    places = _numbered(shape, [])[tuple(slices)]
    return shape, axes, [[draw.spelling(axis, len(shape)) for axis in axes], *parts], places


def slice_(draw):
    shape, axes, region, places = _region(draw)
    dropped = [axis for axis in axes if places.shape[axis] == 1 and draw.chance("decreases")]
    return Case(
        lambda x, **out: oarlock.slice(x, *region, dropped, **out),
        lambda x: oracles.taken(x, places.squeeze(tuple(dropped))),
        [draw.values(shape, draw.dtype(EVERY_TYPE))],
        linear_in=([0],),
    )


def slice_assign(draw):
    shape, _, region, places = _region(draw)
    dtype = draw.dtype(EVERY_TYPE)
    return Case(
        lambda x, value, **out: oarlock.slice_assign(x, value, *region, **out),
        lambda x, value: oracles.put(x, places, value, "assign"),
        [draw.values(shape, dtype), draw.values(draw.broadcasting_to(places.shape), dtype)],
        linear_in=([0, 1],),
        may_work_in_place=True,
    )


def pad(draw):
    shape = draw.shape("shape", (1, 2, 2, 3, 4))
    paddings = draw.choice("paddings", [[draw.random.choices([0, 0, 1, 3], k=2) for _ in shape]])
    value = draw.choice("value", [0, 1])
    flat = [amount for pair in reversed(paddings) for amount in pair]
    return Case(
        lambda x, **out: oarlock.pad(x, paddings, value, **out),
        lambda x: torch.nn.functional.pad(x, flat, value=value),
        [draw.values(shape, draw.dtype(EVERY_TYPE))],
        numpy=functools.partial(np.pad, pad_width=paddings, constant_values=value),
        linear_in=([0],),
    )
