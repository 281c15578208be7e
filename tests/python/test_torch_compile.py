"""`torch.compile`, `torch.export` and the operators under `torch.ops.oarlock`."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock
from calls import IDS, SRC, every_call, gradients_of
from support import run_python


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@every_call
def test_compiled_with_no_graph_break_gives_the_eager_bits(call):
    compiled = torch.compile(call.on_torch, fullgraph=True, dynamic=True, backend="aot_eager")
    tensors = call.tensors()
    assert_close(
        gradients_of(compiled, tensors), gradients_of(call.on_torch, tensors), rtol=0, atol=0
    )


@every_call
def test_exported_saved_and_loaded_it_still_trains(call):
    file = io.BytesIO()
    torch.export.save(torch.export.export(Wrapped(call.on_torch), tuple(call.tensors())), file)
    file.seek(0)
    loaded, tensors = torch.export.load(file).module(), call.tensors(seed=2)
    assert_close(gradients_of(loaded, tensors), gradients_of(call.oracle, tensors))


def _operator_samples():
    x, cube, ids = torch.randn(5, 3).double(), torch.randn(5, 3, 2).double(), torch.tensor(IDS)
    updates, along, pairs = (
        torch.randn(6, 3).double(),
        torch.tensor([[0, 2]] * 5),
        torch.tensor([[1, 2]]),
    )
    put = ("max", True, "raise")
    yield "gather", (x, ids, None, 0, "raise")
    yield "gather", (x, ids, 5, 0, "raise")
    yield "gather_nd", (cube, pairs, 0, "raise")
    yield "take_along_axis", (x, along, None, 1, "skip")
    yield "scatter", (x, ids, None, updates, 0, *put)
    yield "scatter_nd", (cube, pairs, x[0, :2].clone(), *put)
    yield "put_along_axis", (x, along, None, x[:, :2].clone(), 1, "assign", True, "raise")
    yield "slice", (x, [0], [4], [0], [-2], [])
    yield "slice_assign", (x, x[0].clone(), [0], [1], [3], [])
    yield "pad", (x, [1, 0], [2, 1], 0.5)
    yield "addmm", (None, x, updates.T, 1.0, 2.0)
    yield "segment_reduce", (updates, ids, None, "mean", 5, 0, None, None, "raise")
    yield "aggregate", (x, torch.tensor(SRC), ids, 5, 5, "mean", updates[:, 0].clone(), None)
    yield "aggregate", (x, torch.tensor(SRC), ids, 5, 5, "max", updates, 0, "add")
    yield "edge_dot", (x, x + 1, torch.tensor(SRC), ids, 5, 5)
    yield "segment_softmax", (updates, ids, None, 5, 0, "raise")
    yield "segment_addmm", (None, updates, cube, ids, 5)
    yield "segment_reduce_v2", (updates, ids, None, "std", 5, 0, None, None, 1.0, "raise")
    yield "segment_cumsum", (updates, ids, None, 5, 0, True, "raise")
    yield "aggregate_v2", (x, torch.tensor(SRC), ids, 5, 5, "max", updates, "add", 0)
    yield "embedding_bag", (x, ids, None, torch.tensor([0, 2, 6]), None, "sum", None, 1, "raise")
    yield "segment_addmm_v2", (None, updates, cube[:2], torch.tensor([0, 2, 5]), None)
    yield "var_mean", (cube, [0], True, 1.0)
    for name in ("sum", "mean", "prod", "max", "min", "logsumexp", "all", "any"):
        yield name, (cube, [0, 2], False, None)
    for name in ("argmax", "argmin"):
        yield name, (cube, 1, True, None)
    yield "group_ids", (ids, 5, "raise")
    yield "offset_ids", (torch.tensor([0, 2, 3]), 3)
    yield "edge_ids", (torch.tensor(SRC), ids, 5, 5, "raise")
    yield "bag_ids", (ids, torch.tensor([0, 2, 6]), 5, 1, "raise")
    yield "run_ids", (torch.tensor([0, 2, 3]), 4)
    yield "group_part", (ids, 5, False, "offsets")


@pytest.mark.parametrize(
    ("name", "arguments"), list(_operator_samples()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_opcheck(name, arguments):
    oarlock.sum(torch.ones(1))  # meeting a tensor registers the operators
    arguments = tuple(
        x.detach().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x
        for x in arguments
    )
    results = torch.library.opcheck(getattr(torch.ops.oarlock, name), arguments)
    assert set(results.values()) == {"SUCCESS"}


def layer(x, weight, graph):
    hidden = oarlock.aggregate(oarlock.addmm(None, x, weight), graph, "mean").relu()
    pooled = oarlock.segment_reduce(oarlock.gather(hidden, graph.src), graph.dst, "max")
    padded = oarlock.pad(pooled / (1 + graph.dst.counts[:, None]), [(0, x.shape[0]), (0, 0)])
    return oarlock.slice(padded, [0], [1], [x.shape[0] + 2])


def problem(nodes, edges):
    src, dst = torch.randint(nodes, (2, edges))
    floats = [torch.randn(nodes, 4).double(), torch.randn(4, 3).double()]
    return [x.requires_grad_() for x in floats], oarlock.Graph(src, dst, nodes)


def test_inductor_compiles_once_for_new_plans_and_sizes():
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for nodes, edges in [(7, 20), (9, 31), (12, 18)]:
        tensors, graph = problem(nodes, edges)
        assert_close(
            gradients_of(lambda *xs, graph=graph: compiled(*xs, graph), tensors),
            gradients_of(lambda *xs, graph=graph: layer(*xs, graph), tensors),
        )
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_a_plan_of_any_size(strict):
    tensors, graph = problem(7, 20)
    free = torch.export.Dim.DYNAMIC
    groups = [{0: free}, {0: free}]
    program = torch.export.export(
        Wrapped(layer),
        (*tensors, graph),
        dynamic_shapes=(({0: free}, None, [groups, groups]),),
        strict=strict,
    )
    tensors, graph = problem(9, 31)
    assert_close(program.module()(*tensors, graph), layer(*tensors, graph))


def test_a_plan_built_in_a_compiled_function_is_checked_and_can_leave_it():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def build(ids):
        return oarlock.Groups(ids, 4), oarlock.segment_reduce(ids.float(), ids)

    groups, sums = build(torch.tensor(IDS))
    assert groups.order.tolist() == [1, 5, 3, 0, 2, 4]
    assert (
        oarlock.segment_reduce(torch.tensor(IDS).float(), groups).tolist()
        == sums.tolist()
        == [0, 1, 0, 9]
    )
    with pytest.raises(IndexError, match=r"Groups: ids\[0\] is 4"):
        build(torch.tensor(IDS) + 1)


def test_a_plan_is_not_reused_once_its_tensor_has_other_ids():
    ids = torch.ops.oarlock.group_ids(torch.tensor([0, 0, 1]), 2, "raise")
    ids[0] = 1
    values = torch.tensor([1.0, 2.0, 4.0])
    sums = torch.ops.oarlock.segment_reduce(values, ids, 2, "sum", None, 0, None, None, "raise")
    assert sums.tolist() == [2, 5]


def test_a_tensor_for_a_number_is_read_at_each_call():
    x = torch.ones(2, 2)
    compiled = torch.compile(lambda a: oarlock.addmm(None, x, x, alpha=a), backend="eager")
    assert [compiled(torch.tensor(a))[0, 0].item() for a in (2.0, 3.0)] == [4, 6]


def test_a_compiled_sum_does_not_wrap_into_a_narrow_out():
    x, out = torch.full((4, 3), 2**30, dtype=torch.int32), torch.empty(3, dtype=torch.int32)
    with pytest.raises(TypeError, match=r"out is .*int32"):
        torch.compile(lambda: oarlock.sum(x, 0, out=out), backend="eager")()


def test_an_open_bound_of_a_single_axis():
    def odd(x):
        return oarlock.slice(x, 0, 1, None, 2)

    x = torch.arange(5)
    assert odd(x).tolist() == torch.compile(odd, backend="eager")(x).tolist() == [1, 3]


def test_dispatch_modes_see_our_calls():
    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.namespace)
            return function(*args, **(kwargs or {}))

    seen, x = [], torch.ones(3)
    with Listener():
        assert oarlock.sum(x).item() == 3
    assert "oarlock" in seen


def test_an_upgrade_does_not_meet_the_graphs_that_an_older_version_cached(tmp_path):
    program = """
import sys, torch, oarlock
oarlock._native.__version__ = sys.argv[1]
x = torch.tensor([1.0, 2.0])
print(torch.compile(lambda x, i: oarlock.gather(x, i), fullgraph=True)(x, torch.tensor([1])).item())
"""
    for version in ("1.0", "2.0"):
        result = run_python(program, version, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
        assert float(result.stdout) == 2
