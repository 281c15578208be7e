"""The operators written with ATen, against the oracles of the property tests."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock
from oarlock._torch import portable
from properties.case import to_torch, widened
from properties.checks import derivatives, gradients, noise, require_derivatives_close
from properties.draw import FLOATS, Draw
from properties.families import DIFFERENTIABLE, FAMILIES

SEEDS = range(12)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about NaN


class OnlyATen(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.namespace != "oarlock", args[0]
        return function(*args, **(kwargs or {}))


@pytest.fixture
def without_kernels(monkeypatch):
    """Runs a function as if a program were being decomposed, which is far quicker than that."""

    def run(function, *arguments):
        with monkeypatch.context() as patch, OnlyATen():
            patch.setattr(portable, "is_wanted", lambda: True)
            return function(*arguments)

    return run


def cases(name, **fixed):
    for seed in SEEDS:
        draw = Draw(f"portable {name} {seed}", sparse_grad=False, **fixed)
        case = FAMILIES[name](draw)
        yield draw, case, [to_torch(x) for x in case.values]


def as_wide(case):
    return [torch.from_numpy(widened(x)) for x in case.values]


@pytest.mark.parametrize("name", FAMILIES)
def test_results(name, without_kernels):
    for draw, case, values in cases(name):
        found = without_kernels(case.on_torch, *values)
        wide = as_wide(case)
        expected = case.numpy(*map(np.asarray, wide)) if case.numpy else case.oracle(*wide)
        expected = torch.as_tensor(expected)
        assert found.dtype == to_torch(np.zeros((), case.dtype)).dtype, draw.chosen
        assert found.is_contiguous()
        if case.dtype in FLOATS:
            require_derivatives_close([found], [expected], case.dtype)
        else:
            assert torch.equal(found, expected.to(found.dtype)), draw.chosen


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_by_aten_and_by_the_steps_of_a_backward_pass(name, without_kernels):
    for draw, case, values in cases(name, finite=True):
        if case.highest_order == 0:
            continue
        inputs = [x.detach().requires_grad_() for x in values]
        result = case.on_torch(*inputs)
        upstream, dtype = noise(draw, result.shape, case.dtype), case.values[0].dtype
        expected = derivatives(case.oracle, as_wide(case), upstream)
        by_aten = without_kernels(derivatives, case.on_torch, values, upstream)
        require_derivatives_close(by_aten, expected, dtype)
        by_steps = without_kernels(gradients, result, inputs, upstream)
        require_derivatives_close(by_steps, expected, dtype)


@pytest.mark.parametrize("axes", [0, (0, 2), ()])
def test_the_second_derivative_of_a_product(axes, without_kernels):
    x, direction = torch.randn(2, 5, 2, 3, dtype=torch.float64)
    x[1, 0, 2] = 0
    product = oarlock.prod(x.requires_grad_(), axes)
    (first,) = torch.autograd.grad(product, x, torch.randn_like(product), create_graph=True)
    expected = gradients(first, [x], direction, retain_graph=True)
    torch.testing.assert_close(without_kernels(gradients, first, [x], direction), expected)


def test_fixed_sizes_that_disagree_are_refused(without_kernels):
    with pytest.raises(ValueError, match="there are 1 ids, but axis 0 of values has size 3"):
        without_kernels(oarlock.segment_softmax, torch.ones(3), torch.tensor([0]), 1)
