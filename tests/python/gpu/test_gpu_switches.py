"""`accelerate` and the embedding modules, against the stock ones on the same GPU."""

import copy

import pytest
import torch
from gpu_support import kernels_of, needs_gpu

import oarlock.torch

pytestmark = needs_gpu


def outcome(model, *inputs):
    torch.manual_seed(1)
    output = model(*inputs)
    gradients = torch.autograd.grad(output, list(model.parameters()), torch.randn_like(output))
    return output, [each.to_dense() for each in gradients]


def assert_faithful(ours, stock, *inputs):
    with torch.inference_mode():
        ours(*inputs)  # what it keeps must serve training too
    torch.testing.assert_close(outcome(ours, *inputs), outcome(stock, *inputs))
    assert any("oarlock" in name for name in kernels_of(lambda: ours(*inputs)))


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN", "GAT"])
def test_accelerate(geometric, monkeypatch, name):
    monkeypatch.setattr("oarlock.pyg._layers._LEAST_EDGES_ON_A_GPU", 0)
    torch.manual_seed(0)
    stock = getattr(geometric.nn, name)(8, 16, 2).double().cuda()
    ours = oarlock.pyg.accelerate(copy.deepcopy(stock))
    x = torch.randn(30_000, 8, dtype=torch.float64, device="cuda")
    edges = torch.randint(len(x), (2, 1_000_000), device="cuda")
    weights = [torch.rand(edges.shape[1], dtype=x.dtype, device="cuda")] if name == "GCN" else []
    assert_faithful(ours, stock, x, edges)
    edges.data[1, 7] = (edges[1, 7] + 1) % len(x)
    assert_faithful(ours, stock, x, edges, *weights)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        assert_faithful(ours, stock, x, edges)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_embeddings(monkeypatch, name, sparse):
    monkeypatch.setattr(oarlock.torch, "_LEAST_IDS_ON_A_GPU", 0)
    ours, stock = (
        getattr(library, name)(5000, 64, sparse=sparse).double().cuda()
        for library in (oarlock.torch, torch.nn)
    )
    ours.load_state_dict(stock.state_dict())
    assert_faithful(ours, stock, torch.randint(5000, (32_768, 32), device="cuda"))
