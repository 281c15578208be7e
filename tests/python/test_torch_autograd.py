"""Gradients and transforms in eager PyTorch."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import oarlock
from calls import IDS, SRC, every_call, gradients_of


@every_call
def test_values_and_gradients_match_pytorch(call):
    tensors = call.tensors()
    assert_close(gradients_of(call.on_torch, tensors), gradients_of(call.oracle, tensors))


@every_call
def test_gradcheck_in_both_modes_and_batched(call):
    assert torch.autograd.gradcheck(
        call.on_torch,
        call.tensors(),
        check_forward_ad=True,
        check_batched_grad=True,
        fast_mode=True,
    )


@every_call
def test_gradgradcheck(call):
    def check():
        return torch.autograd.gradgradcheck(
            call.on_torch, call.tensors(), check_fwd_over_rev=True, fast_mode=True
        )

    if call.second_order:
        assert check()
    else:
        with pytest.raises(ValueError, match="first order only"):
            check()


@every_call
def test_vmap_over_each_input(call):
    batches = [
        torch.stack(each).detach() for each in zip(*map(call.tensors, range(3)), strict=True)
    ]
    for batched in [{i} for i in range(len(batches))] + [set(range(len(batches)))]:
        inputs = [x.movedim(0, -1) if i in batched else x[0] for i, x in enumerate(batches)]
        dims = tuple(-1 if i in batched else None for i in range(len(batches)))
        members = [[x[k if i in batched else 0] for i, x in enumerate(batches)] for k in range(3)]
        expected = torch.stack([call.oracle(*member) for member in members])
        assert_close(torch.vmap(call.on_torch, dims)(*inputs), expected)


@every_call
def test_jacobians_and_hessians_of_torch_func(call):
    tensors = call.tensors()
    every = tuple(range(len(tensors)))
    expected = torch.autograd.functional.jacobian(call.oracle, tuple(tensors))
    assert_close(torch.func.jacrev(call.on_torch, every)(*tensors), expected)
    assert_close(torch.func.jacfwd(call.on_torch, every)(*tensors), expected)
    if call.second_order:
        expected = torch.autograd.functional.hessian(
            lambda *xs: call.oracle(*xs).sin().sum(), tuple(tensors)
        )
        for inner in (torch.func.jacrev, torch.func.jacfwd):
            slopes = inner(lambda *xs: call.on_torch(*xs).sin().sum(), every)
            assert_close(torch.func.jacfwd(slopes, every)(*tensors), expected)


def test_vmap_over_both_operands_of_a_product_is_one_call():
    x, y = torch.randn(7, 3, 4), torch.randn(7, 4, 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_close(torch.vmap(lambda x, y: oarlock.addmm(None, x, y))(x, y), x @ y)
    assert sum(event.name.startswith("oarlock::step") for event in profile.events()) == 1


@pytest.mark.parametrize(("dtype", "mean"), [(torch.float32, 1e6), (torch.float64, 1e14)])
def test_a_variance_and_its_gradient_are_accurate_for_a_large_mean(dtype, mean):
    x = (torch.randn(1000, 3, dtype=torch.float64) + mean).to(dtype).requires_grad_()
    centred = (x.detach().double() - mean).requires_grad_()
    expected = gradients_of(lambda x: x.var(0, correction=0), [centred])
    for variance in (
        lambda x: oarlock.var(x, 0),
        lambda x: oarlock.segment_reduce(x, [0] * 1000, "var")[0],
    ):
        found = gradients_of(lambda x, variance=variance: variance(x).double(), [x])
        eps = torch.finfo(dtype).eps
        assert_close(found, expected, rtol=100 * eps, atol=eps, check_dtype=False)


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_unused_result_adds_no_nan_to_a_gradient(create_graph):
    x = torch.tensor([1, torch.inf], requires_grad=True)
    (gradient,) = torch.autograd.grad(oarlock.var_mean(x)[1], x, create_graph=create_graph)
    assert (
        gradient.tolist()
        == torch.func.grad(lambda x: oarlock.var_mean(x)[1])(x).tolist()
        == [0.5, 0.5]
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_vmap_over_an_index(axis):
    x, index = torch.randn(4, 4), torch.randint(4, (3, 5))
    for function in (
        lambda i: oarlock.gather(x, i, axis),
        lambda i: oarlock.scatter(x, i, 2.0, axis, "sum"),
        lambda i: oarlock.take_along_axis(x, i[:4, None], axis),
        lambda i: oarlock.gather_nd(x, i[:4].view(2, 2)),
        lambda i: oarlock.segment_reduce(x, i[:4], size=4, axis=axis),
        lambda i: oarlock.argmax(i),
    ):
        assert_close(torch.vmap(function)(index), torch.stack([function(i) for i in index]))


def test_ties_share_the_gradient_and_a_product_is_right_at_zero():
    x = torch.tensor([0.0, 5.0, 5.0], requires_grad=True)
    assert torch.autograd.grad(oarlock.max(x), x)[0].tolist() == [0, 0.5, 0.5]
    assert torch.autograd.grad(oarlock.prod(x), x)[0].tolist() == [25, 0, 0]
    grouped = oarlock.segment_reduce(x, [0, 0, 0], "prod")
    assert torch.autograd.grad(grouped, x)[0].tolist() == [25, 0, 0]


def test_a_gradient_of_bfloat16_is_summed_in_float32():
    x = torch.zeros(1, dtype=torch.bfloat16, requires_grad=True)
    oarlock.gather(x, torch.zeros(600, dtype=torch.int64)).sum().backward()
    assert x.grad.tolist() == [600]


def test_a_changed_index_is_not_trusted():
    x, index = torch.randn(3, requires_grad=True), torch.tensor([0, 1])
    result = oarlock.gather(x, index)
    index[0] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_result_may_be_changed_in_place_and_gradients_accumulate():
    x = torch.nn.Parameter(torch.ones(3, 2))
    for _ in range(2):
        (
            oarlock.sum(x, 1).mul_(3).sum() + oarlock.scatter(x, [0], 1, reduce="sum").sum()
        ).backward()
    assert x.grad.tolist() == [[8, 8]] * 3


def test_out_bumps_the_version_and_is_refused_while_recording():
    x, out = torch.randn(3, requires_grad=True), torch.zeros(2)
    with pytest.raises(ValueError, match="gather: out cannot be used"):
        oarlock.gather(x, [0, 1], out=out)
    assert out.tolist() == [0, 0]
    version = out._version
    with torch.no_grad():
        assert oarlock.gather(x, [0, 1], out=out) is out
    assert out._version > version
    assert out.tolist() == x[:2].tolist()


def test_inference_mode():
    x = torch.nn.Parameter(torch.randn(5, 3))
    with torch.inference_mode():
        graph = oarlock.Graph(torch.tensor(SRC), torch.tensor(IDS), 5)
        result = oarlock.aggregate(x, graph)
        oarlock.scatter(result, [2], 7, out=result)
    assert result.is_inference()
    assert result[2].tolist() == [7, 7, 7]
    counts = torch.func.grad(lambda x: oarlock.aggregate(x, graph).sum())(x)
    assert counts[:, 0].tolist() == np.bincount(SRC).tolist()


def test_autocast_lowers_products_and_widens_mixed_scatters():
    x, y = torch.randn(3, 4, requires_grad=True), torch.randn(4, 2)
    with torch.autocast("cpu", torch.bfloat16):
        product = oarlock.addmm(None, x, y)
        total = oarlock.scatter(torch.zeros(1, 2), [0, 0, 0], product, reduce="sum")
    assert (product.dtype, total.dtype) == (torch.bfloat16, torch.float32)
    assert_close(product, (x.bfloat16().float() @ y.bfloat16().float()).bfloat16())
    total.sum().backward()
    assert_close(x.grad, y.sum(1).expand(3, 4), atol=0.05, rtol=0.02)
    with pytest.raises(TypeError, match="updates is bfloat16, but x is float32"):
        oarlock.scatter(torch.zeros(1, 2), [0, 0, 0], product)


def test_negated_views_subclasses_and_odd_upstreams():
    class Subclass(torch.Tensor):
        pass

    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert negated.is_neg()
    assert oarlock.sum(negated).item() == -6
    assert oarlock.gather(torch.arange(3.0).as_subclass(Subclass), [2]).tolist() == [2]
    table = torch.ones(3, 2, requires_grad=True)
    rows = torch.nn.functional.embedding(
        torch.tensor([1]), oarlock.gather(table, [0, 2]), sparse=True
    )
    rows.sum().backward()
    oarlock.sum(table).sgn().backward()
    assert table.grad.tolist() == [[0, 0], [0, 0], [1, 1]]


def test_checkpointing():
    x = torch.randn(5, 3, requires_grad=True)

    def model(x):
        return oarlock.logsumexp(oarlock.gather(x, IDS))

    saved = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
    assert_close(torch.autograd.grad(saved, x), torch.autograd.grad(model(x), x), rtol=0, atol=0)


def test_gradients_of_an_empty_batch_keep_their_shape():
    def loss(x):
        return oarlock.slice_assign(oarlock.pad(x, [(1, 1), (0, 0)]), x, 0, 1, 1).sum()

    assert torch.func.grad(loss)(torch.ones(0, 3)).shape == (0, 3)


@pytest.mark.parametrize("zeros", [1, 2])
def test_zeros_win_a_products_gradient_over_factors_that_overflow(zeros):
    x = torch.tensor([0.0] * zeros + [2.0] * 1100, requires_grad=True)
    for product in (oarlock.prod(x), oarlock.segment_reduce(x, [0] * len(x), "prod")):
        (slopes,) = torch.autograd.grad(product, x)
        assert slopes.tolist() == [torch.inf if zeros == 1 else 0] + [0] * (len(x) - 1)


def test_only_the_last_of_empty_tuples_gets_gradient():
    updates = torch.ones(3, 2, requires_grad=True)
    oarlock.scatter_nd(torch.zeros(2), torch.zeros(3, 0).long(), updates).sum().backward()
    assert updates.grad.tolist() == [[0, 0], [0, 0], [1, 1]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("level", [-1e9, 1e5])
def test_the_gradient_of_logsumexp_sums_to_one_at_any_magnitude(dtype, level):
    x = torch.full((4,), level, dtype=dtype, requires_grad=True)
    for result in (oarlock.logsumexp(x), oarlock.segment_reduce(x, [0] * 4, "logsumexp")):
        assert_close(torch.autograd.grad(result, x)[0], torch.full_like(x, 0.25))


def test_a_sparse_gradient_reads_a_negated_view():
    upstream = torch.tensor([1 + 2j]).conj().imag
    assert oarlock.embedding_bag_grad(upstream, torch.ones(3), [1], [0, 1]).values.tolist() == [-2]


def test_plans_and_tensors_may_outlive_the_transform_that_made_them():
    kept = []

    def loss(x):
        ids = torch.tensor(IDS)
        kept.extend([x * 2, oarlock.Groups(ids), oarlock.Graph(torch.tensor(SRC), ids, 5)])
        return x.sum()

    torch.func.grad(lambda x: torch.func.grad(loss)(x).sum())(torch.ones(5))
    twos, groups, graph = kept
    counts = np.bincount(IDS, minlength=5).tolist()
    assert oarlock.aggregate(twos, graph).tolist() == [2 * count for count in counts]
    assert oarlock.segment_reduce(torch.ones(len(IDS)), groups).tolist() == counts[: groups.size]


@pytest.mark.parametrize("other", [torch.ones(5, 64), torch.ones(5, 2).double()])
def test_a_saved_tensor_whose_data_was_replaced_is_refused(other):
    leaf = torch.ones(5, 2, requires_grad=True)
    x = leaf * 2
    result = oarlock.aggregate(x, oarlock.Graph(SRC, IDS, 5), "max")
    x.data = other
    with pytest.raises(ValueError, match="the gradient of aggregate needs its x, which was"):
        result.sum().backward(retain_graph=True)
    with pytest.raises(ValueError, match="a tensor that was saved is now"):
        torch.autograd.grad(result.sum(), leaf, create_graph=True)


def test_the_default_device_is_not_used():
    bag, ids = oarlock.torch.EmbeddingBag(3, 2), torch.tensor([[0, 1]])
    expected = bag(ids)
    with torch.device("meta"):
        assert_close(bag(ids), expected)
        rows = torch.vmap(lambda x: oarlock.embedding_bag(x, [0, 1], [0, 2], "mean"))(
            bag.weight[None]
        )
    assert_close(rows[0], expected)
