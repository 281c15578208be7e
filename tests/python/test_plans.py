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


def pooled(x, groups, graph):
    ordered, order = graph.sorted()
    messages = oarlock.aggregate(x, graph) + oarlock.aggregate(
        x, ordered.reversed(), weight=x[order]
    )
    return oarlock.segment_reduce(messages, groups) * groups.counts * graph.num_edges


def pooled_by_pytorch(x, ids, src, dst):
    ids, src, dst = map(torch.tensor, (ids, src, dst))
    weight = x[: len(src)]
    messages = torch.zeros(3).index_add(0, dst, x[src]).index_add(0, src, x[dst] * weight)
    return torch.zeros(2).index_add(0, ids, messages) * ids.bincount(minlength=2) * len(src)


def assert_same_with_gradient(function, oracle):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(3, generator=generator, requires_grad=True)
    found, expected = function(x), oracle(x)
    upstream = torch.randn(expected.shape, generator=generator)
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found, x, upstream)),
        (expected, *torch.autograd.grad(expected, x, upstream)),
    )


INDICES = [([1, 0, 1], [0, 2, 2], [1, 1, 0]), ([0, 0, 1], [1, 1, 0], [2, 0, 0])]


@pytest.mark.parametrize("kind", [list, np.array])
def test_plans_of_lists_or_numpy_are_inputs_of_one_compiled_graph(kind):
    graphs = []
    compiled = torch.compile(
        pooled, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for ids, src, dst in INDICES:
        plans = oarlock.Groups(kind(ids), 2), oarlock.Graph(kind(src), kind(dst), 3)
        assert_same_with_gradient(
            lambda x, plans=plans: compiled(x, *plans),
            lambda x, indices=(ids, src, dst): pooled_by_pytorch(x, *indices),
        )
        assert type(plans[0].order) is np.ndarray
    assert len(graphs) == 1


@pytest.mark.parametrize("kind", [list, np.array])
def test_plans_of_lists_or_numpy_are_built_inside_compiled_code(kind):
    ids, src, dst = map(kind, INDICES[0])

    def function(x):
        return pooled(x, oarlock.Groups(ids, 2), oarlock.Graph(src, dst, 3))

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_same_with_gradient(compiled, lambda x: pooled_by_pytorch(x, *INDICES[0]))


@pytest.mark.parametrize("strict", [False, True])
def test_a_module_that_holds_plans_of_lists_is_exported(strict):
    class Pooling(torch.nn.Module):
        def __init__(self, ids, src, dst):
            super().__init__()
            self.groups, self.graph = oarlock.Groups(ids, 2), oarlock.Graph(src, dst, 3)

        def forward(self, x):
            return pooled(x, self.groups, self.graph)

    program = torch.export.export(Pooling(*INDICES[0]), (torch.ones(3),), strict=strict)
    assert_same_with_gradient(program.module(), lambda x: pooled_by_pytorch(x, *INDICES[0]))


def test_numpy_indices_are_inputs_of_compiled_code():
    def function(x, ids, offsets):
        return oarlock.embedding_bag(oarlock.gather(x, ids), ids, offsets)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for ids in ([2, 0, 1], [1, 1, 2]):
        assert_same_with_gradient(
            lambda x, ids=ids: compiled(x, np.array(ids), np.array([0, 1, 2, 3])),
            lambda x, ids=ids: x[ids][ids],
        )


@kinds
def test_a_graph_from_an_edge_index(kind):
    graph = oarlock.Graph.from_edge_index(kind([[0, 2, 2], [1, 0, 1]]), 3, 2)
    assert oarlock.aggregate(kind([1.0, 10.0, 100.0]), graph).tolist() == [100, 101]
    with pytest.raises(ValueError, match=r"must be \[2, E\], but it is \[3, 2\]"):
        oarlock.Graph.from_edge_index(kind([[0, 1], [2, 0], [2, 1]]), 3)


MATRIX = np.array([[0.0, 2, 0, 3], [0, 0, 0, 0], [5, 7, 0, 0]])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "bsr"])
def test_a_graph_from_a_scipy_matrix(layout):
    matrix = pytest.importorskip("scipy.sparse").coo_array(MATRIX).asformat(layout)
    values = matrix.data if layout in ("csr", "csc", "coo") else matrix.tocoo().data
    x = np.arange(8.0).reshape(4, 2)
    found = oarlock.aggregate(x, oarlock.Graph.from_sparse(matrix), weight=values)
    assert np.array_equal(found, MATRIX @ x)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_graph_from_a_pytorch_matrix(layout):
    dense, x = torch.tensor(MATRIX), torch.arange(8.0, dtype=torch.float64).view(4, 2)
    matrix = dense.to_sparse(layout=layout)
    found = oarlock.aggregate(x, oarlock.Graph.from_sparse(matrix), weight=matrix.values())
    assert torch.equal(found, dense @ x)
    with pytest.raises(TypeError, match=r"but it is a torch\.strided"):
        oarlock.Graph.from_sparse(dense)
