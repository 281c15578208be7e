"""Sparse gradients, and the embedding modules against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import oarlock
import oarlock.torch

IDS = torch.tensor([[4, 1, 4], [0, 1, 1]])


def table(height=6):
    return torch.randn(height, 3, dtype=torch.float64, requires_grad=True)


def outcome(module, *inputs):
    torch.manual_seed(1)
    output = module(*inputs)
    leaves = [module.weight, *(x for x in inputs if x is not None and x.requires_grad)]
    gradients = torch.autograd.grad(output, leaves, torch.randn_like(output))
    return output, module.weight, gradients[0].is_sparse, [x.to_dense() for x in gradients]


def assert_matches(name, options, *inputs):
    theirs = getattr(torch.nn, name)(6, 3, dtype=torch.float64, **options)
    ours = getattr(oarlock.torch, name)(6, 3, dtype=torch.float64, **options)
    torch.nn.init.normal_(theirs.weight)  # the padding row too
    ours.load_state_dict(theirs.state_dict())
    assert_close(outcome(ours, *inputs), outcome(theirs, *inputs))


OPTIONS = [
    {},
    {"sparse": True},
    {"padding_idx": -5},
    {"padding_idx": 4, "sparse": True},
    {"max_norm": 0.5},
]


@pytest.mark.parametrize("options", [*OPTIONS, {"scale_grad_by_freq": True}], ids=str)
def test_embedding(options):
    for ids in (IDS, IDS.T.int(), IDS[0], IDS[:0]):
        assert_matches("Embedding", options, ids)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_embedding_bag(options, mode):
    options = options | {"mode": mode} | ({"sparse": False} if mode == "max" else {})
    weights = torch.randn(2, 3, dtype=torch.float64, requires_grad=True) if mode == "sum" else None
    assert_matches("EmbeddingBag", options, IDS, None, weights)
    flat = IDS.flatten()
    assert_matches("EmbeddingBag", options, flat, torch.tensor([0, 2, 2, 6]))
    closed = options | {"include_last_offset": True}
    assert_matches("EmbeddingBag", closed, flat.int(), torch.tensor([0, 0, 5, 6]).int())


def test_the_modules_refuse_what_pytorch_refuses():
    with pytest.raises(IndexError, match="Embedding: input must not be negative"):
        oarlock.torch.Embedding(6, 3)(-IDS)
    with pytest.raises(IndexError, match=r"ids\[0\] is 4, but the height of table is 4"):
        oarlock.torch.EmbeddingBag(4, 3)(IDS)
    with pytest.raises(NotImplementedError, match="per_sample_weights"):
        oarlock.torch.EmbeddingBag(6, 3)(IDS, None, torch.ones(2, 3))


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("sparse", [False, True])
def test_compiled_modules_keep_their_kind_of_gradient(name, sparse):
    torch.compiler.reset()
    module = getattr(oarlock.torch, name)(6, 3, padding_idx=0, sparse=sparse)
    compiled = torch.compile(module, fullgraph=not sparse, backend="aot_eager")
    assert_close(outcome(compiled, IDS), outcome(module, IDS))


def test_a_sparse_gradient_is_coalesced_and_costs_nothing_for_the_height():
    x = torch.ones(1, 2).expand(1 << 40, 2).requires_grad_()
    far = (1 << 40) - 1
    for output in (
        oarlock.gather(x, torch.tensor([[-1, 5, far]]), sparse_grad=True),
        oarlock.embedding_bag(x, [far, 5, far], [0, 1, 3], sparse_grad=True),
    ):
        (gradient,) = torch.autograd.grad(output.sum(), x)
        assert gradient.is_coalesced()
        assert gradient.shape == x.shape
        assert gradient.indices().tolist() == [[5, far]]
        assert gradient.values().tolist() == [[1, 1], [2, 2]]


def test_only_the_sparse_gradient_refuses_a_second_order():
    x, weight = table(), torch.randn(6, dtype=torch.float64, requires_grad=True)

    def gradients(sparse):
        output = oarlock.embedding_bag(x, IDS.flatten(), [0, 2, 6], "max", weight, None, sparse)
        return torch.autograd.grad(output.square().sum(), [x, weight], create_graph=True)

    sparse, dense = gradients(True), gradients(False)
    assert_close([sparse[0].to_dense(), sparse[1]], dense)
    assert_close(*(torch.autograd.grad(each[1].sum(), weight) for each in (sparse, dense)))
    with pytest.raises(ValueError, match="first order only"):
        sparse[0].to_dense().sum().backward()


def test_sparse_optimisers_step_as_with_pytorch():
    modules = [
        kind(6, 3, sparse=True) for kind in (torch.nn.EmbeddingBag, oarlock.torch.EmbeddingBag)
    ]
    modules[1].load_state_dict(modules[0].state_dict())
    for module in modules:
        optimiser = torch.optim.SparseAdam(module.parameters())
        for _ in range(3):
            optimiser.zero_grad()
            (module(IDS).square().sum() + module(IDS[:1] + 1).sum()).backward()
            optimiser.step()
    assert_close(modules[1].weight, modules[0].weight)


def test_embedding_bag_grad_gives_the_rows_of_the_dense_gradient():
    x, upstream = table(), torch.randn(2, 3, dtype=torch.float64)
    bags = oarlock.Groups.from_offsets([0, 2, 6])
    output = oarlock.embedding_bag(
        x, oarlock.Groups(IDS.flatten(), 6), bags, "mean", padding_index=0
    )
    (dense,) = torch.autograd.grad(output, x, upstream, create_graph=True)
    rows, values, height = oarlock.embedding_bag_grad(
        upstream.numpy(), x.detach().numpy(), IDS.flatten().numpy(), bags, "mean", padding_index=0
    )
    assert (rows.tolist(), height) == ([1, 4], 6)
    np.testing.assert_array_equal(values, dense.detach()[rows])
