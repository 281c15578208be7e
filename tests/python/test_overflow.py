"""A sum or a product that fits its type is not lost to a partial one that does not."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock

LARGEST = {torch.bfloat16: 2.0**127, torch.float32: 2.0**127, torch.float64: 2.0**1023}
on_wide_ranges = pytest.mark.parametrize("dtype", list(LARGEST), ids=str)


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    before = oarlock.num_threads()
    oarlock.set_num_threads(request.param)
    yield
    oarlock.set_num_threads(before)


def test_the_simplest_cases():
    assert oarlock.prod(np.arange(301.0)) == 0
    assert oarlock.prod(np.array([2, 0.5] * 10000, np.float32)) == 1
    assert oarlock.mean(np.array([3e38] * 2, np.float32)) == np.float32(3e38)
    assert oarlock.sum(np.array([3e38, -3e38] * 2, np.float32)) == 0
    assert oarlock.mean(np.broadcast_to(np.float32(3e38), 5000)) == np.float32(3e38)


def test_what_does_not_fit_stays_infinite():
    assert oarlock.sum(np.array([3e38, 3e38], np.float32)) == np.inf
    assert oarlock.sum(np.array([-1e308, -1e308, np.inf])) == np.inf
    assert oarlock.prod(np.array([1e200, -1e200, 0.5])) == -np.inf
    assert oarlock.prod(np.array([1e-200, 1e-200, np.inf])) == np.inf
    assert np.isnan(oarlock.prod(np.array([1e200, 1e200, 0, np.inf])))
    fills = oarlock.segment_reduce(np.full(2, 1e308), [0, 0], "mean", 2, fill=-np.inf)
    assert fills.tolist() == [1e308, -np.inf]


def spellings(x, reduce):
    """Each reduces the rows of `x` into one."""
    count, zeros = len(x), torch.zeros(len(x), dtype=torch.int64)
    start = x.new_full((1, x.shape[1]), reduce == "prod")
    yield getattr(oarlock, reduce)(x, 0)
    yield getattr(oarlock, reduce)(x.T.contiguous(), 1, out=x.new_empty(x.shape[1]))
    for ids in (zeros, oarlock.Groups(zeros)):
        yield oarlock.segment_reduce(x, ids, reduce)[0]
    yield oarlock.scatter(x[:1], zeros[1:], x[1:], reduce=reduce)[0]
    table = x[:1].clone()
    yield oarlock.scatter(table, zeros[1:], x[1:], reduce=reduce, out=table)[0]
    yield oarlock.scatter_nd(start, zeros[:, None], x, reduce, False)[0]
    yield oarlock.put_along_axis(start, zeros[:, None].expand(x.shape), x, 0, reduce, False)[0]
    if reduce != "prod":
        graph = oarlock.Graph(torch.arange(count), zeros, count, 1)
        yield oarlock.aggregate(x, graph, reduce)[0]
        yield oarlock.aggregate(x / 2, graph, reduce, x.new_full((count,), 2))[0]
        yield oarlock.aggregate(x / 2, graph, reduce, x / 2, "add")[0]
        yield oarlock.embedding_bag(x, torch.arange(count), [0, count], reduce)[0]


@on_wide_ranges
@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize(("count", "width"), [(5, 1), (5, 19), (40_001, 7)])
def test_sums(threads, dtype, reduce, count, width):
    """The last column overflows, on the last thread. The others must keep their bits."""
    plain = torch.randn(count, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    x = plain.clone()
    x[:, -1] = LARGEST[dtype]
    if reduce == "sum":
        x[:-5, -1] = 0
        x[-2:, -1] *= -1
    for result, unspoilt in zip(spellings(x, reduce), spellings(plain, reduce), strict=True):
        assert result[-1] == LARGEST[dtype]
        assert torch.equal(result[:-1], unspoilt[:-1])


@on_wide_ranges
def test_dot_products_and_gradients(dtype):
    terms = torch.tensor([1, 1, 1, -1, -1], dtype=dtype).repeat_interleave(32) * LARGEST[dtype]
    terms[:31] = 0
    x = torch.zeros(1, dtype=dtype, requires_grad=True)
    (gradient,) = torch.autograd.grad(oarlock.gather(x, [0] * len(terms)), x, terms)
    dot = oarlock.edge_dot(terms[None], torch.ones_like(terms)[None], oarlock.Graph([0], [0], 1))
    assert gradient.item() == dot.item() == LARGEST[dtype]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_products(threads, dtype, seed):
    """The exponents cancel. In rising order they vanish first, and in falling order overflow."""
    random = np.random.default_rng(seed)
    half = random.integers(0, 120 if dtype == torch.float32 else 1000, (40, 3))
    exponents = np.sort(np.concatenate([half, -half]), 0)[:: 1 if seed % 2 else -1]
    fractions = random.uniform(0.8, 1.25, exponents.shape) * random.choice([-1, 1], exponents.shape)
    x = torch.tensor(np.ldexp(fractions, exponents), dtype=dtype)
    expected = [float(math.prod(map(Fraction, column))) for column in x.T.tolist()]
    for result in spellings(x, "prod"):
        assert_allclose(result, expected, rtol=100 * torch.finfo(dtype).eps)


def test_the_gradients_of_a_product():
    x = torch.tensor([2.0**100] * 20 + [2.0**-100] * 20, requires_grad=True)
    for product in (oarlock.prod(x), oarlock.segment_reduce(x, [0] * 40, "prod")[0]):
        assert torch.equal(torch.autograd.grad(product, x, torch.tensor(3.0))[0], 3 / x)


def test_the_gradient_of_a_product_that_is_zero_or_out_of_range():
    for last, expected in ((0.0, 3.0), (2.0**-1000, 3.0)):
        factors = [2.0**1000] * 3 + [2.0**-1000] * 3 + [last]
        x = torch.tensor(factors, dtype=torch.float64, requires_grad=True)
        (gradient,) = torch.autograd.grad(oarlock.prod(x), x, x.new_tensor(3))
        assert gradient.tolist() == [0] * 3 + [3 * last * 2.0**1000] * 3 + [expected]


@on_wide_ranges
@pytest.mark.parametrize("rows", [1, 40])
def test_matrix_products(dtype, rows):
    terms = torch.tensor([1, 1, 1, -1, -1], dtype=dtype).repeat_interleave(32) * LARGEST[dtype]
    terms[:31] = 0
    x, y = terms.expand(rows, -1), torch.ones(160, rows, dtype=dtype)
    for product in (
        oarlock.addmm(None, x, y),
        oarlock.addmm(None, x, y.expand(2, -1, -1).clone()),
        oarlock.segment_addmm(None, x, y[None], [0, rows]),
    ):
        assert (product == LARGEST[dtype]).all()


def test_a_product_that_alpha_brings_back_into_range():
    huge, tiny = np.full((1, 1), 2.0**700), np.full((1, 1), 2.0**-100, np.float32)
    assert oarlock.addmm(None, huge, huge, alpha=2.0**-700) == huge
    assert oarlock.addmm(None, tiny, tiny, alpha=2.0**100) == tiny


def test_gradients_at_the_ends_of_the_range():
    x = torch.tensor([2.0**400, 1], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(oarlock.prod(x), x, x.new_tensor(2.0**700))
    assert gradient.tolist() == [2.0**700, math.inf]
    x = torch.tensor([3e38, -3e38, 3e38], requires_grad=True)
    for deviation in (oarlock.std(x), oarlock.segment_reduce(x, [0] * 3, "std")[0]):
        assert_allclose(torch.autograd.grad(deviation, x)[0] * 18**0.5, [1, -2, 1], rtol=1e-6)
    assert oarlock.var_mean(np.array([1, np.inf]))[1] == np.inf


@on_wide_ranges
def test_running_sums_and_deviations(dtype):
    x = torch.tensor([1, 1, -1], dtype=dtype) * LARGEST[dtype]
    assert oarlock.segment_cumsum(x, [0, 0, 0]).tolist() == [x[0], math.inf, x[0]]
    assert oarlock.std(x[1:]) == oarlock.segment_reduce(x[1:], [0, 0], "std") == x[0]


def test_skipped_factors_and_empty_groups_of_a_mended_product():
    x = np.array([2.0**1000, 2.0**1000, 0, 2.0**-1000, 5])
    result = oarlock.segment_reduce(x, [0, 0, -1, 0, 2], "prod", fill=7, out_of_range="skip")
    assert_array_equal(result, [2.0**1000, 7, 5])


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16, np.int32])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod"])
def test_groups_of_integers_have_the_types_of_the_dense_reductions(dtype, reduce):
    x = np.full(2, 1 if dtype is np.bool_ else np.iinfo(dtype).max, dtype)
    expected = {"sum": 2 * int(x[0]), "mean": float(x[0]), "prod": int(x[0]) ** 2}[reduce]
    result = oarlock.segment_reduce(x, [0, 0], reduce)
    assert result.tolist() == [expected]
    assert result.dtype == getattr(oarlock, reduce)(x).dtype


def test_int32_is_kept_when_asked_for():
    x, out = np.array([1, 2], np.int32), np.empty(1, np.int32)
    assert oarlock.segment_reduce(x, [0, 0], dtype=np.int32).dtype == np.int32
    assert oarlock.segment_reduce(x, [0, 0], out=out).tolist() == [3]
