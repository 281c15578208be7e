import gc
import weakref

import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose

import oarlock
from calls import CALLS, each_of, every_call, gradients_of
from oarlock.paddle_ops import run_op


def variable(values):
    return paddle.to_tensor(values, stop_gradient=False)


@every_call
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


def test_ids_that_ask_for_a_gradient_get_none():
    bags = oarlock.embedding_bag(paddle.ones([2]), variable([0, 1]), [0, 2])
    assert (bags.tolist(), bags.stop_gradient) == ([2], True)


def test_a_changed_index_is_not_trusted():
    x, index = variable([1.0, 2.0]), paddle.to_tensor([0])
    result = oarlock.gather(x, index)
    index[0] = 1
    with pytest.raises(Exception, match="modified"):
        result.backward()


@each_of([call for call in CALLS if call.second_order])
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


@each_of([call for call in CALLS if len(call.arrays()) > 1])
def test_the_gradient_of_one_input_among_several(call):
    inputs, tensors = [variable(array) for array in call.arrays()], call.tensors()
    ours = (call.ours(paddle.to_tensor, *inputs) ** 2).sum()
    expected = torch.autograd.grad((call.oracle(*tensors) ** 2).sum(), tensors)
    for x, wanted in zip(inputs, expected, strict=True):
        (got,) = paddle.grad(ours, [x], retain_graph=True)
        assert_allclose(got.numpy(), wanted, rtol=1e-12, atol=1e-14)


def test_weights_train_on_a_gradient_by_the_input():
    x, weight = variable([[1.0, 2.0]]), variable([[3.0], [4.0]])
    (force,) = paddle.grad(oarlock.addmm(None, x, weight) ** 2, [x], create_graph=True)
    force.sum().backward()
    assert (force.tolist(), weight.grad.tolist()) == ([[66, 88]], [[36], [50]])


@pytest.mark.parametrize("function", [oarlock.max, lambda x: oarlock.addmm(x, x, x)])
def test_a_second_backward_pass_raises(function):
    result = function(variable([[1.0]]))
    result.backward(retain_graph=True)
    with pytest.raises(Exception, match="only once"):
        result.backward()


def test_a_result_that_its_gradient_reads_is_freed_without_a_backward_pass():
    result = weakref.ref(oarlock.max(variable([1.0, 2.0])))
    gc.collect()
    assert result() is None


def test_hooks_may_give_back_copies_of_saved_tensors():
    x = variable([1.0, 2.0])
    with paddle.autograd.saved_tensors_hooks(lambda saved: saved.numpy(), paddle.to_tensor):
        result = oarlock.max((x * 1).scale_(2))
    result.backward()
    assert x.grad.tolist() == [0, 2]


@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "max", "min", "all", "any"])
def test_run_op_takes_paddles_own_types(kind):
    x, codes = np.array([2, 2], "float32"), paddle.base.core.VarDesc.VarType
    types = {"bool": codes.BOOL, "int16": codes.INT16, "uint8": codes.UINT8, "float64": codes.FP64}
    for name, code in types.items():
        expected = np.array(getattr(np, kind)(x)).astype(name)
        for given in (getattr(paddle, name), code, int(code), np.dtype(name), name):
            attrs = {"in_dtype": paddle.float32, "out_dtype": given}
            out = run_op(f"reduce_{kind}", {"X": x}, attrs)["Out"]
            np.testing.assert_array_equal(out, expected, strict=True)
    unset = {"out_dtype": paddle.base.core.DataType.UNDEFINED}
    assert run_op("reduce_sum", {"X": x}, unset)["Out"].dtype == x.dtype


@pytest.mark.parametrize(
    "call",
    [
        lambda x: oarlock.sum(x),
        lambda x: oarlock.Groups(x.astype("int64")).counts,
        lambda x: run_op("reduce_sum", {"X": x})["Out"],
    ],
)
def test_to_static_is_named_as_the_cause(call):
    def function(x):
        return call(x)

    with pytest.raises(TypeError, match=r"cannot run under paddle\.jit\.to_static"):
        paddle.jit.to_static(function, full_graph=True)(paddle.ones([2]))


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_unused_result_adds_no_nan_to_a_gradient(create_graph):
    x = paddle.to_tensor([1, np.inf], stop_gradient=False)
    (gradient,) = paddle.grad(oarlock.var_mean(x)[1], x, create_graph=create_graph)
    assert gradient.tolist() == [0.5, 0.5]
