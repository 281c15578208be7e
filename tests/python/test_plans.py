import copy
import pickle

import numpy as np
import pytest
import torch

import oarlock

kinds = pytest.mark.parametrize("kind", [np.array, torch.tensor])


def parts(groups):
    names = ("ids", "order", "position", "offsets", "counts")
    return [groups.size, groups.num_positions, *(getattr(groups, name).tolist() for name in names)]


@kinds
def test_groups_expose_their_sort_and_own_their_ids(kind):
    ids = kind([2, 7, 0, 2])
    groups = oarlock.Groups(ids, 3, "skip")
    ids[0] = 1
    groups.ids[2] = 1
    assert type(groups.order) is type(ids)
    assert parts(groups) == [
        3,
        4,
        [2, -1, 0, 2],
        [2, 0, 3, 1],
        [1, 3, 0, 2],
        [0, 1, 1, 3],
        [1, 0, 2],
    ]
    assert groups.to("cpu") is groups
    with pytest.raises(ValueError, match="no device"):
        groups.to("abacus")


@kinds
def test_a_graph_and_what_is_made_from_it(kind):
    graph = oarlock.Graph(kind([0, 1, 1]), kind([3, 3, 0]), 2, 4)
    graph.prepare_backward()
    x, weight = kind([1.0, 10.0]), kind([1.0, 2.0, 3.0])
    ordered, order = graph.sorted()
    assert (graph.num_src, graph.num_dst, graph.num_edges) == (2, 4, 3)
    assert oarlock.aggregate(x, graph, weight=weight, fill=-1).tolist() == [30, -1, -1, 21]
    assert oarlock.aggregate(x, ordered, weight=weight[order]).tolist() == [30, 0, 0, 21]
    assert oarlock.aggregate(kind([1.0, 2, 4, 8]), graph.reversed()).tolist() == [8, 9]
    from_csr = oarlock.Graph.from_csr(ordered.dst.offsets, ordered.src.ids, 2)
    assert oarlock.aggregate(x, from_csr).tolist() == [10, 0, 0, 11]


@kinds
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))])
def test_plans_are_copied_and_pickled(kind, clone):
    for groups in (
        oarlock.Groups(kind([1, 9]), 3, "skip"),
        oarlock.Groups.from_offsets(kind([0, 2, 2])),
    ):
        assert parts(clone(groups)) == parts(groups)
    graph = oarlock.Graph(kind([0, 5, 1]), kind([2, 0, 0]), 2, 3, "skip")
    assert parts(clone(graph).src) == parts(graph.src)
    assert parts(clone(graph).dst) == parts(graph.dst)


def test_a_pickle_holds_only_calls_of_the_public_constructors():
    """So what users have stored stays readable for as long as these calls work."""
    stored = b"coarlock\nGraph\n((I0\nI1\nl(I1\nI1\nlI2\nI3\nVraise\ntR."
    assert pickle.loads(stored).dst.counts.tolist() == [0, 2, 0]
    graph = pickle.loads(stored)
    for plan in (graph, graph.src, oarlock.Groups.from_offsets([0, 1])):
        assert b"oarlock._" not in pickle.dumps(plan)


def test_a_plan_serves_every_framework():
    groups = oarlock.Groups([1, 0, 1])
    assert torch.vmap(lambda x: oarlock.segment_reduce(x, groups))(torch.eye(3)).tolist() == [
        [0, 1],
        [1, 0],
        [0, 1],
    ]
    assert oarlock.segment_reduce(
        np.arange(3), oarlock.Groups(torch.tensor([1, 0, 1]))
    ).tolist() == [1, 2]
