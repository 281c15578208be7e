"""Programs that leave Oarlock behind: decomposed ones, ONNX models and AOTInductor packages."""

import io
import math

import pytest
import torch
from torch.testing import assert_close

import oarlock
import oarlock.torch
from support import run_python

FREE = torch.export.Dim.DYNAMIC
SHAPES = ({0: FREE}, {1: FREE}, {0: FREE})


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = oarlock.torch.Embedding(20, 4, padding_idx=1)
        self.bags = oarlock.torch.EmbeddingBag(20, 4, mode="sum")

    def forward(self, x, edges, offsets):
        graph = oarlock.Graph(edges[0], edges[1], x.shape[0])
        return oarlock.aggregate(x, graph), self.rows(edges), self.bags(edges[0], offsets)


class Large(torch.nn.Module):
    """It has each family of operators, and plans whose sizes depend on the data."""

    def __init__(self):
        super().__init__()
        self.rows = oarlock.torch.Embedding(20, 4)
        self.bags = oarlock.torch.EmbeddingBag(20, 4, mode="max", padding_idx=2)
        self.experts = torch.nn.Parameter(torch.randn(3, 4, 4))

    def forward(self, x, edges, offsets):
        count, (src, dst) = x.shape[0], edges
        graph = oarlock.Graph(src, dst, count)
        attention = oarlock.segment_softmax(oarlock.edge_dot(x, x, graph), graph.dst)
        hidden = oarlock.aggregate(
            oarlock.addmm(x[0], x, self.experts[0]), graph, "mean", attention
        )
        routes = oarlock.Groups(src % 3, 3)
        tokens = oarlock.gather(self.rows(dst), routes.order)
        return (
            oarlock.segment_addmm(None, tokens, self.experts, routes.offsets),
            self.bags(src, offsets),
            oarlock.scatter(hidden, src, tokens),
            oarlock.segment_reduce(tokens, dst, "logsumexp", fill=0),
            oarlock.argmax(oarlock.pad(oarlock.slice(hidden, 0, -2, 0, -2), [(1, 0), (0, 1)]), 1),
        )


def inputs(nodes, edges, offsets):
    ends = torch.randint(nodes, (2, edges))
    ends[:, 0] = 1  # a padding id
    return torch.randn(nodes, 4), ends, torch.tensor(offsets)


def with_gradients(module, x, *indices):
    torch.manual_seed(1)
    results = module(x.requires_grad_(), *indices)
    loss = sum((each * torch.randn_like(each)).sum() for each in results)
    named = dict(module.named_parameters())
    return results, torch.autograd.grad(loss, [x, *(named[key] for key in sorted(named))])


def namespaces(program):
    return {
        node.target.namespace for node in program.graph.nodes if hasattr(node.target, "namespace")
    }


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Small()


@pytest.fixture(scope="module")
def program(model):
    return torch.export.export(model, inputs(7, 11, [0, 4, 9]), dynamic_shapes=SHAPES)


def test_a_decomposed_program_holds_only_aten_operators(model, program):
    decomposed, others = program.run_decompositions(), inputs(12, 30, [0, 0, 7, 7, 21])
    assert namespaces(decomposed) == {"aten"}
    file = io.BytesIO()
    torch.export.save(decomposed, file)
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_close(with_gradients(module, *others), with_gradients(model, *others))
    others[1][0, 3] = -1
    with pytest.raises(RuntimeError, match="an index is out of range"):
        module(*others)


def test_an_empty_table_of_decompositions_keeps_the_public_operators(program):
    def ours(program):
        targets = {str(node.target) for node in program.graph.nodes}
        return {target for target in targets if target.startswith("oarlock.")}

    assert ours(program.run_decompositions({})) == ours(program) >= {"oarlock.edge_ids.default"}
    assert not any("step" in target or "native" in target for target in ours(program))


def test_a_gradient_that_a_model_takes_is_decomposed_too():
    class Forces(torch.nn.Module):
        def forward(self, x, edges):
            energy = oarlock.aggregate(x.sin(), oarlock.Graph(*edges, 7), "mean").square()
            return torch.autograd.grad(oarlock.mean(energy), x)

    x, edges, _ = inputs(7, 11, [])
    decomposed = torch.export.export(Forces(), (x.requires_grad_(), edges)).run_decompositions()
    assert namespaces(decomposed) == {"aten"}
    assert_close(decomposed.module()(x, edges), Forces()(x, edges))


def in_onnx_runtime(module, example, **options):
    runtime = pytest.importorskip("onnxruntime")
    exported = torch.onnx.export(module, example, verbose=False, **options)
    session = runtime.InferenceSession(exported.model_proto.SerializeToString())

    def run(*tensors):
        feeds = {
            each.name: x.numpy() for each, x in zip(session.get_inputs(), tensors, strict=True)
        }
        return tuple(map(torch.from_numpy, session.run(None, feeds)))

    return run


def test_onnx_runtime_takes_other_sizes_and_refuses_a_bad_id():
    model = Large().eval()
    run = in_onnx_runtime(model, inputs(7, 11, [0, 4, 9]), dynamic_shapes=SHAPES)
    others = inputs(12, 30, [0, 0, 7, 7, 21])
    assert_close(run(*others), model(*others))
    others[1][0, 3] = -1
    with pytest.raises(Exception, match="out of data bounds"):
        run(*others)


def test_onnx_runtime_keeps_nan_and_infinities():
    class Extremes(torch.nn.Module):
        def forward(self, x, ids):
            names = ["max", "argmin", "logsumexp"]
            return (
                *(oarlock.segment_reduce(x.flatten(), ids, name, 5) for name in names),
                *(getattr(oarlock, name)(x, 1) for name in names),
            )

    x = torch.tensor([[1, math.nan, 2], [-math.inf] * 3, [3, math.inf, 0], [2, 1, 1]])
    given = (x, torch.arange(12) // 3)
    run = in_onnx_runtime(Extremes().eval(), given)
    assert_close(run(*given), Extremes()(*given), equal_nan=True)


def test_an_aot_inductor_package_runs_without_oarlock(model, program, tmp_path):
    package = torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(tmp_path / "model.pt2"),
        # These only make the compilation quicker.
        inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0", "cpp.simdlen": 1},
    )
    others = inputs(12, 30, [0, 0, 7, 7, 21])
    torch.save((others, model(*others)), tmp_path / "case.pt")
    check = """
import sys, torch, torch._inductor.codecache  # which PyTorch 2.10's loader forgets
sys.modules["oarlock"] = None  # so that importing it fails
inputs, expected = torch.load(sys.argv[2])
torch.testing.assert_close(torch._inductor.aoti_load_package(sys.argv[1])(*inputs), expected)
"""
    run_python(check, package, tmp_path / "case.pt")
