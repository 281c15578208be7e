"""Calls that PyTorch's tracers and transforms make hard."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import oarlock
import oarlock.torch

X = np.array([1.0, 2.0, 4.0])


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


def test_a_traced_graph_from_csr_takes_a_list():
    def layer(x, offsets):
        return oarlock.aggregate(x, oarlock.Graph.from_csr(offsets, [2, 0, 1], 3))

    assert compiled(layer)(torch.tensor(X), torch.tensor([0, 1, 3])).tolist() == [4, 3]


def test_a_decomposed_program_is_differentiable_twice():
    class Model(torch.nn.Module):
        def forward(self, x):
            return oarlock.segment_reduce(x, [0, 0, 1], size=2).square().sum() + x.sum()

    x = torch.tensor(X)
    module = torch.export.export(Model(), (x,)).run_decompositions().module()
    assert torch.autograd.functional.jacobian(module, x).tolist() == [7, 7, 9]
    assert torch.autograd.functional.hessian(module, x).tolist() == [
        [2, 2, 0],
        [2, 2, 0],
        [0, 0, 2],
    ]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_per_sample_gradients_of_bags():
    def loss(table, ids, offsets):
        return oarlock.embedding_bag(table, ids, offsets).square().sum()

    ids, offsets = torch.tensor([[0, 1, 2], [2, 2, 0]]), torch.tensor([[0, 1, 3], [0, 2, 3]])
    found = torch.vmap(torch.func.grad(loss), (None, 0, 0))(torch.tensor(X), ids, offsets)
    assert found.tolist() == [[2, 12, 12], [2, 0, 32]]


TRACERS = {
    "compile": lambda module, _: compiled(module),
    "make_fx": lambda module, example: make_fx(module)(*example),
    "script": lambda module, _: torch.jit._script.script(module),
    "jit": lambda module, example: torch.jit._trace.trace(module, example),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_traced_embedding_modules_keep_nothing_of_their_example(trace):
    table = torch.tensor(X)[:, None]
    ids, others = torch.tensor([0, 1, 2]), torch.tensor([2, 2, 1])
    rows = trace(oarlock.torch.Embedding.from_pretrained(table), (ids,))
    assert_close(rows(others), table[others])
    bags = oarlock.torch.EmbeddingBag.from_pretrained(table, mode="sum", include_last_offset=True)
    bags = trace(bags, (ids, torch.tensor([0, 1, 2])))
    assert bags(others, torch.tensor([0, 1, 3])).tolist() == [[4], [6]]
    assert bags(others, torch.tensor([0, 0, 1])).tolist() == [[0], [4]]
