"""Sparse gradients, and the embedding modules against PyTorch's."""

import io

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


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("padding", [None, 1])
def test_a_bag_with_max_norm_is_called_twice_before_one_backward(padding, sparse):
    weights, upstream = 3 * torch.randn(6, 3), torch.randn(2, 2, 3)
    gradients = []
    for library, is_sparse in ((torch.nn, False), (oarlock.torch, sparse)):
        bag = library.EmbeddingBag.from_pretrained(
            weights.clone(), False, 1.0, mode="max", padding_idx=padding, sparse=is_sparse
        )
        torch.stack([bag(IDS), bag(IDS + 1)]).backward(upstream)
        assert bag.weight.grad.is_sparse == is_sparse
        gradients.append(bag.weight.grad.to_dense())
    assert_close(*gradients)


def test_learnt_weights_of_a_bag_with_max_norm_survive_another_call():
    bag = oarlock.torch.EmbeddingBag.from_pretrained(table(), max_norm=0.5, mode="sum")
    weights = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    output = bag(IDS, None, weights)
    rows, upstream = bag.weight[IDS], torch.randn_like(output)
    bag(IDS + 1)
    output.backward(upstream)
    assert_close(weights.grad, (rows * upstream[:, None]).sum(-1))


TORCHSCRIPT = {
    "script": lambda module: torch.jit._script.script(module),
    "trace": lambda module: torch.jit._trace.trace(module, IDS[:1, :2]),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("convert", TORCHSCRIPT.values(), ids=TORCHSCRIPT)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Embedding", {"padding_idx": 1, "sparse": True}),
        ("EmbeddingBag", {"mode": "sum", "sparse": True}),
        ("EmbeddingBag", {"mode": "max", "padding_idx": 0}),
    ],
    ids=str,
)
def test_torchscript_modules_are_saved_and_take_another_batch(name, options, convert):
    ours = getattr(oarlock.torch, name)(6, 3, **options)
    theirs = getattr(torch.nn, name)(6, 3, **options)
    theirs.load_state_dict(ours.state_dict())
    file = io.BytesIO()
    torch.jit._serialization.save(convert(ours), file)
    loaded = torch.jit._serialization.load(io.BytesIO(file.getvalue()))
    assert "oarlock::" not in str(loaded.inlined_graph)
    assert_close(outcome(loaded, IDS), outcome(theirs, IDS))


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


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize(("calls", "passes"), [(1, 1), (2, 1), (1, 2)])
def test_the_grad_attribute_is_coalesced(name, calls, passes):
    ours, theirs = getattr(oarlock.torch, name)(6, 3, sparse=True), getattr(torch.nn, name)(6, 3)
    theirs.load_state_dict(ours.state_dict())
    for module in (ours, theirs):
        torch.manual_seed(0)
        for i in range(passes):
            outputs = torch.stack([module(IDS + i + k) for k in range(calls)])
            outputs.backward(torch.randn_like(outputs))
    rows = theirs.weight.grad.any(1).nonzero()[:, 0]
    assert_close(ours.weight.grad.indices()[0], rows)
    assert_close(ours.weight.grad.values(), theirs.weight.grad[rows])


def test_rows_that_another_operator_repeats_are_not_called_coalesced():
    x = table()
    theirs = torch.nn.functional.embedding(IDS, x, sparse=True)
    (oarlock.gather(x, IDS, sparse_grad=True) + theirs).sum().backward()
    assert x.grad.coalesce().values()[:, 0].tolist() == [2, 6, 4]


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
