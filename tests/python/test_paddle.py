import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose

import oarlock
from calls import CALLS, gradients_of, name_of


def variable(values):
    return paddle.to_tensor(values, stop_gradient=False)


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_values_and_gradients(call):
    inputs = [variable(array) for array in call.arrays()]
    result = call.ours(paddle.to_tensor, *inputs)
    assert isinstance(result, paddle.Tensor)
    result.backward(paddle.to_tensor(np.random.default_rng(1).standard_normal(result.shape)))
    expected = gradients_of(call.oracle, call.tensors())
    for got, wanted in zip([result, *(x.grad for x in inputs)], expected, strict=True):
        assert_allclose(got.numpy(), wanted.detach(), rtol=1e-12, atol=1e-14)


def test_a_layer_trains_through_strided_views_and_frozen_inputs():
    layer, x = paddle.nn.Linear(3, 2), paddle.arange(6, dtype="float32").reshape([3, 2]).T
    for _ in range(2):
        oarlock.sum(oarlock.addmm(layer.bias, x, layer.weight) * 2).backward()
    assert layer.bias.grad.tolist() == [8, 8]
    assert layer.weight.grad.tolist() == [[4, 4], [20, 20], [36, 36]]
    assert x.grad is None


def test_an_input_that_is_never_read_gets_zeros():
    bias, x = variable([np.nan]), variable([[2.0]])
    oarlock.addmm(bias, x, x, beta=0).backward()
    assert (bias.grad.tolist(), x.grad.tolist()) == ([0], [[4]])


def test_nothing_is_recorded_under_no_grad_and_out_works_there():
    x, out = variable([1.0, 2.0]), paddle.zeros([1])
    with pytest.raises(ValueError, match="out cannot be used"):
        oarlock.gather(x, [1], out=out)
    with paddle.no_grad():
        assert oarlock.sum(x).stop_gradient
        assert oarlock.gather(x, [1], out=out) is out
    assert (out.tolist(), out.inplace_version) == ([2], 1)


def test_a_changed_index_is_not_trusted():
    x, index = variable([1.0, 2.0]), paddle.to_tensor([0])
    result = oarlock.gather(x, index)
    index[0] = 1
    with pytest.raises(Exception, match="modified"):
        result.backward()


@pytest.mark.parametrize("call", [call for call in CALLS if call.second_order], ids=name_of)
def test_second_derivatives(call):
    def curvature(grad, function, inputs):
        slopes = grad((function(*inputs) ** 3).sum(), inputs, create_graph=True)
        return grad(sum((slope**2).sum() for slope in slopes), inputs)

    inputs = [variable(array) for array in call.arrays()]
    ours = curvature(paddle.grad, lambda *xs: call.ours(paddle.to_tensor, *xs), inputs)
    expected = curvature(torch.autograd.grad, call.oracle, call.tensors())
    for got, wanted in zip(ours, expected, strict=True):
        assert_allclose(got.numpy(), wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32", "bool"])
def test_types(dtype):
    x = paddle.to_tensor([0, 1]).astype(dtype)
    assert oarlock.gather(x, [1]).dtype == x.dtype
    assert oarlock.sum(x, dtype=paddle.float64).item() == 1
