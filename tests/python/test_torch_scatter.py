"""The drop-in for torch_scatter, against `torch_scatter_oracle.py`."""

import inspect
import math
import sys

import pytest
import torch

import oarlock.torch_scatter as ts
from support import run_python
from torch_scatter_oracle import ids_of_runs, oracle, places, replaced

# Newer releases of PyTorch have these only under their private names.
script, trace = torch.jit._script.script, torch.jit._trace.trace

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

INF, NAN = math.inf, math.nan
tensor = torch.tensor
SIZE = 4

# The shape of src, dim, the index's shape as it is drawn, and as it is passed.
LAYOUTS = {
    "vector": ((7,), -1, (7,), (7,)),
    "rows": ((7, 2), 0, (7,), (7,)),
    "middle": ((2, 5, 2), -2, (5,), (5,)),
    "column": ((7, 2), 0, (7, 1), (7, 1)),
    "expanded": ((7, 2), 0, (7, 1), (7, 2)),
    "batched": ((2, 5, 2), 1, (2, 5), (2, 5)),
    "full": ((6, 3), 0, (6, 3), (6, 3)),
    "constant": ((2, 3), 1, (2, 1), (2, 1)),
    "no entries": ((0, 2), 0, (0,), (0,)),
    "no entries, full": ((2, 0), 1, (2, 0), (2, 0)),
    "no width": ((3, 0), 0, (3, 0), (3, 0)),
}
# The shape of src, and indptr.
RUNS = {
    "whole": ((6, 2), [0, 2, 2, 6]),
    "inner": ((7, 2), [1, 3, 3, 5]),
    "shared": ((2, 6), [[1, 4, 6]]),
    "batched": ((2, 6, 2), [[0, 2, 2, 5], [1, 1, 4, 6]]),
    "no entries": ((0, 2), [0, 0]),
    "no runs": ((3, 2), [0]),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def tied(shape):
    """Few distinct values, so that ties and zeros are common."""
    return torch.randint(-1, 3, shape).double().requires_grad_()


def smooth(shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def case(layout, draw):
    """src, index, dim, and each entry's group."""
    shape, dim, drawn, passed = LAYOUTS[layout]
    index = torch.randint(SIZE - 1, drawn).expand(passed)
    ids = torch.empty(shape, dtype=torch.int64)
    for place in places(shape):
        own = [place[dim]] if index.dim() == 1 else place
        ids[place] = index[tuple(i % n for i, n in zip(own, passed, strict=False))]
    return draw(shape), index, dim, ids


def assert_same(actual, expected, inputs=()):
    if isinstance(expected, tuple):
        torch.testing.assert_close(actual[1], expected[1])
        actual, expected = actual[0], expected[0]
    torch.testing.assert_close(actual, expected, equal_nan=True)
    upstream = torch.randn_like(expected) if inputs else None

    def gradient(result, x):
        if not result.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(result, x, upstream, retain_graph=True, materialize_grads=True)[
            0
        ]

    for x in inputs:
        torch.testing.assert_close(gradient(actual, x), gradient(expected, x))


def first(result):
    return result[0] if isinstance(result, tuple) else result


def check_with_out(call, expected, src, old):
    """With and without a recorded gradient, into a tensor that is not dense."""
    for is_recorded in (True, False):
        with torch.set_grad_enabled(is_recorded):
            out = torch.zeros(*old.shape, 2, dtype=old.dtype)[..., 0].copy_(old)
            actual = call(out)
        assert first(actual) is out
        assert_same(actual, expected, [src, old] if is_recorded else [])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", ["sum", "add", "mul", "mean", "min", "max", "std", "logsumexp"])
def test_scatters(reduce, layout):
    is_composite = reduce in ("std", "logsumexp")
    draw = smooth if is_composite else tied
    src, index, dim, ids = case(layout, draw)
    function = getattr(ts, f"scatter_{reduce}")
    expected = oracle(reduce, src, ids, dim, SIZE)
    assert_same(function(src, index, dim, dim_size=SIZE), expected, [src])
    assert_same(function(src.detach(), index.int(), dim, dim_size=tensor(SIZE)), expected)
    if not is_composite:
        assert_same(ts.scatter(src, index, dim, None, SIZE, reduce), first(expected), [src])
        assert_same(ts.scatter(src.detach(), index, dim, None, SIZE, reduce), first(expected))
    size = int(index.max()) + 1 if index.numel() else 0
    assert_same(first(function(src, index, dim)), first(expected).narrow(dim, 0, size))

    old = draw(first(expected).shape)
    old = old.abs() if reduce == "std" else old
    expected = oracle(reduce, src, ids, dim, SIZE, old)
    check_with_out(lambda out: function(src, index, dim, out), expected, src, old)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_softmax(layout):
    src, index, dim, ids = case(layout, smooth)
    expected = src - oracle("logsumexp", src, ids, dim, SIZE).gather(dim, ids)
    assert_same(ts.scatter_log_softmax(src, index, dim), expected, [src])
    assert_same(ts.scatter_softmax(src, index, dim, SIZE), expected.exp(), [src])
    assert_same(ts.scatter_softmax(src.detach(), index, dim), expected.exp())


@pytest.mark.parametrize("layout", ["vector", "rows", "batched", "no entries"])
@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
def test_segment_coo(reduce, layout):
    src, index, dim, ids = case(layout, tied)
    function = getattr(ts, f"segment_{reduce}_coo")
    expected = oracle(reduce, src, ids, dim, SIZE)
    assert_same(function(src, index, None, SIZE), expected, [src])
    assert_same(ts.segment_coo(src, index, None, SIZE, reduce), first(expected), [src])
    old = tied(first(expected).shape)
    expected = oracle(reduce, src, ids, dim, SIZE, old)
    check_with_out(lambda out: function(src, index, out), expected, src, old)


@pytest.mark.parametrize("layout", ["vector", "rows", "batched", "no entries"])
def test_gather_coo(layout):
    old, index, dim, ids = case(layout, smooth)
    src = smooth(replaced(old.shape, dim, SIZE))
    expected = src.gather(dim, ids)
    assert_same(ts.gather_coo(src, index), expected, [src])
    check_with_out(lambda out: ts.gather_coo(src, index, out), expected, src, old)


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
def test_segment_csr(reduce, runs):
    src, indptr = tied(RUNS[runs][0]), tensor(RUNS[runs][1])
    function = getattr(ts, f"segment_{reduce}_csr")
    ids = ids_of_runs(src.shape, indptr)
    expected = oracle(reduce, src, ids, indptr.dim() - 1, indptr.shape[-1] - 1)
    assert_same(function(src, indptr), expected, [src])
    assert_same(ts.segment_csr(src, indptr.int(), None, reduce), first(expected), [src])
    old = tied(first(expected).shape)
    check_with_out(lambda out: function(src, indptr, out), expected, src, old)


@pytest.mark.parametrize("runs", RUNS)
def test_gather_csr(runs):
    old, indptr = smooth(RUNS[runs][0]), tensor(RUNS[runs][1])
    dim, ids = indptr.dim() - 1, ids_of_runs(old.shape, indptr)
    src = smooth(replaced(old.shape, dim, indptr.shape[-1] - 1))
    expected = torch.cat([src.new_zeros(replaced(old.shape, dim, 1)), src], dim).gather(
        dim, ids + 1
    )
    assert_same(ts.gather_csr(src, indptr), expected.narrow(dim, 0, int(indptr.max())), [src])
    expected = torch.where(ids < 0, old, expected)
    check_with_out(lambda out: ts.gather_csr(src, indptr, out), expected, src, old)


@pytest.fixture(params=["1-d index", "full index"])
def one_group(request):
    """Calls a function on values that all fall in group 0 of 2, by each route."""

    def call(function, values):
        index = torch.zeros(len(values), dtype=torch.int64)
        if request.param == "full index":
            index = torch.stack([index, index], 1)
        result = function(torch.stack([values, values], 1), index, 0, dim_size=2)
        return tuple(x[:, 0] for x in result) if isinstance(result, tuple) else result[:, 0]

    return call


def gradient_of(function, one_group, values):
    values = tensor(values, requires_grad=True)
    return torch.autograd.grad(one_group(function, values)[0], values)[0].tolist()


def test_nan_and_infinity_are_values(one_group):
    for function in (ts.scatter_max, ts.scatter_min):
        assert_same(one_group(function, tensor([1, NAN, 2])), (tensor([NAN, 0]), tensor([1, 3])))
    assert_same(one_group(ts.scatter_max, tensor([-INF])), (tensor([-INF, 0]), tensor([0, 1])))
    for value in (-INF, INF, NAN):
        assert_same(one_group(ts.scatter_logsumexp, tensor([value] * 2)), tensor([value, 0]))
    out = tensor([NAN, 1])
    actual = ts.scatter_max(tensor([5, NAN]), tensor([0, 1]), out=out)
    assert_same(actual, (tensor([NAN, NAN]), tensor([2, 1])))


def test_gradients_at_singular_points(one_group):
    assert gradient_of(ts.scatter_mul, one_group, [0.0, 2, 5]) == [10, 0, 0]
    assert gradient_of(ts.scatter_std, one_group, [3.0, 3]) == [0, 0]
    assert gradient_of(ts.scatter_softmax, one_group, [-INF, -INF]) == [0, 0]
    assert gradient_of(ts.scatter_logsumexp, one_group, [-INF, -INF]) == [0, 0]
    assert one_group(ts.scatter_softmax, tensor([-INF, -INF])).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_accumulate_wider(one_group, dtype):
    ones = torch.ones(4096, dtype=dtype)
    assert_same(one_group(ts.scatter_sum, ones), tensor([4096, 0], dtype=dtype))
    assert_same(one_group(ts.scatter_mean, ones * 64), tensor([64, 0], dtype=dtype))
    assert_same(one_group(ts.scatter_softmax, ones), ones / 4096)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
def test_integers(one_group, dtype):
    src = tensor([-3, -4], dtype=dtype)
    assert_same(one_group(ts.scatter_sum, src), tensor([-7, 0], dtype=dtype))
    assert_same(one_group(ts.scatter_mul, src), tensor([12, 1], dtype=dtype))
    assert_same(one_group(ts.scatter_min, src), (tensor([-4, 0], dtype=dtype), tensor([1, 2])))
    assert_same(one_group(ts.scatter_mean, src), tensor([-4, 0], dtype=dtype))
    assert ts.segment_mean_coo(src, tensor([0, 0])).tolist() == [-3]
    assert ts.segment_mean_csr(src, tensor([0, 2])).tolist() == [-3]
    assert ts.scatter_sum(src, tensor([0, 0]), out=tensor([1], dtype=dtype)).tolist() == [-6]


def test_bool_and_complex_sums(one_group):
    assert one_group(ts.scatter_sum, tensor([True, True])).tolist() == [True, False]
    assert one_group(ts.scatter_sum, tensor([1 + 2j, 3j])).tolist() == [1 + 5j, 0]
    assert ts.scatter_mean(tensor([2j, 4j]), tensor([0, 0]), out=tensor([2 + 0j])) == 1 + 3j


@pytest.mark.parametrize("name", ["mean", "max", "softmax", "log_softmax", "std", "logsumexp"])
def test_second_order_and_forward_mode(name):
    src, index = smooth((5, 2)), tensor([0, 2, 0, 2, 2])

    def call(src):
        return first(getattr(ts, f"scatter_{name}")(src, index, 0))

    assert torch.autograd.gradcheck(call, src, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, src, fast_mode=True)


def test_an_expanded_index_is_not_copied():
    src = torch.ones(5, 3)
    index = torch.zeros(5, 1, dtype=torch.int64).expand_as(src)
    assert ts._arguments.compact(index, src.shape, 0).data_ptr() == index.data_ptr()
    assert ts._arguments.compact(index, src.shape, 0).dim() == 1


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("is_full", [False, True])
def test_a_bad_index_raises_and_leaves_out_alone(bad, is_full):
    src, out = torch.ones(2, 2), torch.zeros(2, 3)
    index = tensor([[0, 1], [0, bad]] if is_full else [0, bad])
    for function in (ts.scatter_sum, ts.scatter_mean, ts.scatter_max, ts.scatter_std):
        with pytest.raises(IndexError):
            function(src, index, 1, out)
    with pytest.raises(IndexError):
        ts.gather_coo(torch.ones(3, 3)[: 2 if is_full else 3], index)
    assert not out.any()


@pytest.mark.parametrize(
    "indptr", [[0, 2, 1], [0, 4], [-1, 3], [[0, 1], [0, 4]], [[0, 1], [-1, 3]]]
)
def test_bad_offsets_raise(indptr):
    with pytest.raises(ValueError, match=r"(indptr|offsets) must"):
        ts.segment_csr(
            torch.ones(2, 3) if isinstance(indptr[0], list) else torch.ones(3), tensor(indptr)
        )


def test_bad_arguments_raise():
    src, index = torch.ones(3, 2), tensor([0, 1, 1])
    with pytest.raises(ValueError, match="reduce must be"):
        ts.segment_coo(src, index, reduce="mul")
    with pytest.raises(ValueError, match="does not broadcast"):
        ts.scatter(src, index)
    with pytest.raises(IndexError, match="dim is 2"):
        ts.scatter(src, index, 2)
    with pytest.raises(ValueError, match="out has shape"):
        ts.scatter(src, index, 0, torch.zeros(2, 5))
    with pytest.raises(TypeError, match="out is"):
        ts.scatter(src, index, 0, torch.zeros(2, 2).double())
    with pytest.raises(ValueError, match="floating point"):
        ts.scatter_softmax(index, index)


def sample_call(name):
    """src, the index or indptr, and the other arguments."""
    by = tensor([1, 2, 2, 5] if name.endswith("csr") else [0, 0, 2, 2, 2, 2])
    options = {"dim": 0, "dim_size": 3}
    parameters = inspect.signature(getattr(ts, name)).parameters
    src = smooth((3 if name.startswith("gather") else 6, 2))
    return src, by, {key: value for key, value in options.items() if key in parameters}


@pytest.mark.parametrize("name", ts.__all__)
def test_torchscript(name):
    function = getattr(ts, name)
    scripted = script(function)
    src, by, options = sample_call(name)
    expected = function(src, by, **options)
    for _ in range(3):  # it is optimised after a few calls
        assert_same(scripted(src, by, **options), expected, [src])
    if "softmax" not in name:
        outs = [torch.ones_like(first(expected)) for _ in range(2)]
        scripted(src, by, out=outs[0], **options)
        function(src, by, out=outs[1], **options)
        assert_same(*outs, [src])


def test_a_trace_does_not_freeze_the_number_of_groups():
    traced = trace(lambda x, i: ts.scatter_mean(x, i, 0), (torch.ones(2), tensor([0, 1])))
    assert traced(tensor([1.0, 2, 4]), tensor([0, 2, 2])).tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    "name", ["scatter_max", "scatter_softmax", "scatter_std", "segment_mean_csr", "gather_csr"]
)
def test_compiles_to_one_graph(name):
    function = getattr(ts, name)
    src, by, options = sample_call(name)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    with (
        torch._functorch.config.patch(donated_buffer=False),  # the check retains the graph
        torch._dynamo.config.patch(capture_scalar_outputs=name == "gather_csr"),
    ):
        assert_same(compiled(src, by, **options), function(src, by, **options), [src])


def test_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_scatter", math)
    with pytest.raises(RuntimeError, match="already imported"):
        ts.install()
    program = """
import oarlock.torch_scatter as ts
ts.install()
ts.install()
import torch, torch_scatter, torch_scatter.composite
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter_sum
from torch_scatter.utils import broadcast
assert torch_scatter is ts and callable(torch_scatter.scatter) and len(ts.__all__) == 25
assert scatter_softmax is torch_scatter.composite.scatter_softmax is ts.scatter_softmax
assert torch_scatter.__version__.startswith("2.1.")
assert broadcast(torch.arange(3), torch.ones(2, 3, 4), -2).stride() == (0, 1, 0)
"""
    run_python(program)
