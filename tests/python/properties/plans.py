"""Properties of what is not a dense result: a plan's parts, and `embedding_bag_grad`."""

import pickle

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from properties import oracles, reducing
from properties.case import to_torch, widened
from properties.checks import THREAD_COUNTS, derivatives, require_derivatives_close
from properties.draw import FLOATS


def _require_parts(groups, ids, size):
    order = np.argsort(np.where(ids < 0, size, ids), kind="stable")
    counts = np.bincount(ids[ids >= 0], minlength=size)
    assert_array_equal(groups.ids, ids)
    assert_array_equal(groups.order, order)
    assert_array_equal(groups.position[order], np.arange(len(ids)))
    assert_array_equal(groups.counts, counts)
    assert_array_equal(groups.offsets, np.concatenate([[0], counts.cumsum()]))


def check_groups(draw):
    count, size = draw.size("count"), draw.size("extent")
    mode = draw.out_of_range(size)
    ids = draw.ids((count,), size, mode)
    oarlock.set_num_threads(draw.choice("threads", THREAD_COUNTS))
    groups = oarlock.Groups(ids, size, mode)
    if draw.chance("pickled", 0.2):
        groups = pickle.loads(pickle.dumps(groups))
    _require_parts(groups, oracles.resolved(ids, size, mode), size)


def check_graph(draw):
    src, dst, num_src, num_dst, indices, plan = reducing.graph(draw)
    src = np.where(dst < 0, -1, src)
    (graph,) = plan(*indices)
    if draw.chance("pickled", 0.2):
        graph = pickle.loads(pickle.dumps(graph))
    if draw.chance("sorted"):
        graph, order = graph.sorted()
        src, dst = src[order], dst[order]
        assert (np.diff(np.where(dst < 0, num_dst, dst)) >= 0).all()
    _require_parts(graph.src, src, num_src)
    _require_parts(graph.dst, dst, num_dst)


def check_bag_gradient(draw):
    def operator(*arguments, upstream=None, **options):
        if upstream is None:
            return oarlock.embedding_bag(*arguments, **options)
        return oarlock.embedding_bag_grad(upstream, *arguments, **options)

    draw.fixed.setdefault("dtype", draw.random.choice(FLOATS))
    case = reducing.embedding_bag(draw, operator)
    table = case.values[0]
    upstream = draw.values(case.on_numpy(*case.values).shape, table.dtype, ["normal"])
    rows, values, height = case.on_numpy(*case.values, upstream=upstream)
    assert (height, rows.dtype, values.dtype) == (len(table), np.int64, table.dtype)
    assert (np.diff(rows) > 0).all()
    dense = np.zeros(table.shape)
    dense[rows] = values
    wide = [torch.from_numpy(widened(x)) for x in case.values]
    expected = derivatives(case.oracle, wide, to_torch(upstream))[:1]
    require_derivatives_close([torch.from_numpy(dense)], expected, table.dtype)


def check_distinct_ids(draw):
    """A table too tall to exist, of which only the rows that occur are sorted."""
    count, height = draw.size("count"), draw.size("extent", least=1)
    ids = draw.numpy.choice(draw.numpy.integers(0, height, count // 2 + 1), count)
    upstream = draw.values((count,), FLOATS[0], ["ties"])
    table = np.broadcast_to(0.0, height)
    rows, values, _ = oarlock.embedding_bag_grad(upstream, table, ids, np.arange(count + 1))
    distinct, inverse = np.unique(ids, return_inverse=True)
    assert_array_equal(rows, distinct)
    assert_allclose(values, np.bincount(inverse, upstream), atol=1e-11)
