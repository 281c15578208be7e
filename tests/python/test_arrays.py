"""Arrays as users have them, from NumPy and from other libraries."""

import gc
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from calls import every_call, gradients_of
from support import run_python

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    return moved


def field_of_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def read_only(x):
    return np.broadcast_to(x, x.shape)


LAYOUTS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "stepped": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "field": field_of_records,
    "read-only": read_only,
}


class Foreign:
    """An array of a library that Oarlock knows only through DLPack."""

    def __init__(self, source):
        self.array = np.from_dlpack(source).copy()  # NumPy 1 cannot export what it imported

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(source):
        return Foreign(source)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("layout", LAYOUTS)
@every_call
def test_numpy_in_any_layout(call, layout):
    place = LAYOUTS[layout]
    result = call.ours(lambda values: place(np.array(values)), *map(place, call.arrays()))
    assert type(result) is np.ndarray
    assert_allclose(result, call.oracle(*call.tensors()).detach(), rtol=1e-12)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
@every_call
def test_other_dlpack_arrays_come_back_as_their_kind(call, kind):
    result = call.ours(lambda values: kind(np.array(values)), *map(kind, call.arrays()))
    assert type(result) is Foreign
    assert_allclose(result.array, call.oracle(*call.tensors()).detach(), rtol=1e-12)


@every_call
def test_lists_as_indices(call):
    tensors = call.tensors()
    torch.testing.assert_close(call.ours(list, *tensors), call.oracle(*tensors))


@every_call
def test_numpy_indices_with_pytorchs_data(call):
    def ours(*tensors):
        return call.ours(np.array, *tensors)

    expected = gradients_of(call.oracle, call.tensors())
    torch.testing.assert_close(gradients_of(ours, call.tensors()), expected)
    torch.testing.assert_close(torch.func.vjp(ours, *call.tensors())[0], expected[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_indices_in_any_layout_under_a_transform(layout):
    ids, x = LAYOUTS[layout](np.array([1, 1, 0], "uint32")), torch.tensor([[1.0, 2, 4]])

    def pooled(x):
        return oarlock.gather(oarlock.segment_reduce(x, ids), ids)

    assert torch.vmap(pooled)(x).tolist() == [[3, 3, 4]]


def test_a_backward_pass_does_not_see_later_changes_of_numpy_indices():
    x, ids = torch.ones(2, requires_grad=True), np.array([1])
    result = oarlock.gather(x, ids)
    ids[0] = 0
    result.backward(torch.tensor([3.0]))
    assert x.grad.tolist() == [0, 3]


def test_a_tracer_of_jax_is_named():
    tracer = type("Tracer", (), {"__module__": "jax._src.core", "__dlpack__": None})
    traced = type("DynamicJaxprTracer", (tracer,), {"__module__": "jax._src.interpreters"})()
    for call in (
        lambda: oarlock.sum(traced),
        lambda: oarlock.gather(X, traced),
        lambda: oarlock.gather(X, [0], axis=traced),
        lambda: oarlock.addmm(None, X, X.T, alpha=traced),
        lambda: oarlock.Groups(traced),
    ):
        with pytest.raises(TypeError, match=r"cannot run under jax\.jit"):
            call()


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16])
def test_every_type_keeps_its_values(dtype):
    x = np.array([0, 1, 1]).astype(dtype)
    result = oarlock.gather(x, [2, 0])
    assert result.dtype == x.dtype
    assert result.tolist() == [1, 0]
    assert oarlock.sum(x, dtype=np.float64) == 2


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_every_integer_type_is_an_index(dtype):
    x, index = np.arange(128), np.array([127, 0], dtype)
    assert oarlock.gather(x, index).tolist() == [127, 0]
    assert oarlock.gather(torch.tensor(x), torch.tensor(index)).tolist() == [127, 0]
    if dtype.startswith("u"):
        with pytest.raises(IndexError):  # and does not count from the end
            oarlock.gather(x, np.array([np.iinfo(dtype).max], dtype))


def test_numbers_and_empty_lists():
    assert oarlock.gather(np.arange(3), np.int32(-1)) == 2
    assert oarlock.gather(np.ones((3, 2)), []).shape == (0, 2)
    assert oarlock.scatter(torch.zeros(2, dtype=torch.float16), [1], np.float64(2)).tolist() == [
        0,
        2,
    ]
    assert oarlock.scatter(np.zeros(1, "int64"), 0, 2**62 + 1)[0] == 2**62 + 1
    assert oarlock.slice(np.arange(3), 0, -(10**30), 10**30).tolist() == [0, 1, 2]


def test_numbers_at_the_edge_of_a_type():
    assert oarlock.scatter(np.zeros(1), [0], 10**30)[0] == 1e30
    with pytest.raises(ValueError, match="int64 cannot hold"):
        oarlock.scatter(np.zeros(1, "int64"), [0], 2.0**63)
    large = np.array([[1e15]], "float32")
    assert_allclose(oarlock.addmm(1e-30, large, large, beta=1e40, alpha=1e-20), 2e10, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 2000])
def test_a_scatter_leaves_the_sign_of_an_untouched_zero(count):
    assert np.signbit(oarlock.scatter(np.full(2, -0.0, "float32"), [1] * count, 1, reduce="sum")[0])


@pytest.mark.parametrize("shape", [(1, 5000, 1), (700, 70, 3), (2, 3000, 300), (3, 40000, 2)])
@pytest.mark.parametrize("order", "CF")
def test_products_with_a_vector_or_a_few(shape, order):
    (m, k, n), random = shape, np.random.default_rng(0)
    bias, x, y = (random.standard_normal(each) for each in [(m, n), (m, k), (k, n)])
    result = oarlock.addmm(bias, x, np.asarray(y, order=order), 0.5, 2)
    assert_allclose(result, 0.5 * bias + 2 * x @ y, atol=1e-10)


@pytest.mark.parametrize("reduce", ["assign", "sum", "mean", "max"])
def test_a_scatter_into_many_tiny_tables(reduce):
    x, updates = np.random.default_rng(0).standard_normal((2, 500, 2, 3))
    terms = np.concatenate([x[:, 1:], updates], 1)
    expected = x.copy()
    expected[:, 1] = terms[:, -1] if reduce == "assign" else getattr(np, reduce)(terms, 1)
    assert_allclose(oarlock.scatter(x, [1, 1], updates, 1, reduce), expected)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_out_and_in_place_write_to_the_callers_memory(convert):
    memory = np.zeros((4, 4), "float32")
    x = convert(memory)[::2, 1:]
    assert oarlock.scatter(x, [1, 1], 1.5, reduce="sum", out=x) is x
    assert_array_equal(memory, [[0] * 4, [0] * 4, [0, 3, 3, 3], [0] * 4])


def test_inputs_are_not_copied():
    # A copy of this would take 8 TB.
    x = np.broadcast_to(np.float64(3), (10**6, 10**6))
    assert oarlock.gather_nd(x, [[5, 7]]).tolist() == [3]
    assert oarlock.gather_nd(torch.ones(1).expand(10**6, 10**6), [[5, 7]]).tolist() == [1]


def test_a_result_outlives_its_inputs_and_the_cache():
    result = oarlock.gather(np.arange(1e5), np.arange(100_000))
    gc.collect()
    oarlock.empty_cache()
    oarlock.gather(np.zeros(100_000), np.arange(100_000))
    assert_array_equal(result, np.arange(1e5))


X = np.zeros((3, 2))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            IndexError,
            r"gather: index\[1\] is 3, but axis 0 of x has size 3",
            lambda: oarlock.gather(X, [0, 3]),
        ),
        (TypeError, "index must have an integer type", lambda: oarlock.gather(X, [0.5])),
        (TypeError, "index must have an integer type", lambda: oarlock.gather(X, [True])),
        (ValueError, "gather: index is not an array", lambda: oarlock.gather(X, [[0], [0, 1]])),
        (
            TypeError,
            "gather: x has the unsupported type NoneType",
            lambda: oarlock.gather(None, [0]),
        ),
        (TypeError, "unsupported type complex128", lambda: oarlock.max(X.astype(complex))),
        (TypeError, "unsupported type torch.complex64", lambda: oarlock.max(torch.ones(1) * 1j)),
        (TypeError, "unsupported type uint32", lambda: oarlock.sum(X.astype("uint32"))),
        (TypeError, "masked array", lambda: oarlock.sum(np.ma.masked_equal(X, 0))),
        (TypeError, "x is not a strided array", lambda: oarlock.sum(torch.eye(2).to_sparse())),
        (TypeError, "one framework", lambda: oarlock.gather(X, torch.tensor([0]))),
        (TypeError, "one framework", lambda: oarlock.scatter(torch.ones(2), [0, 1], X[0])),
        (TypeError, "one framework", lambda: oarlock.sum(torch.tensor(X), 0, out=X[0])),
        (
            TypeError,
            "index is not a strided array",
            lambda: oarlock.gather(torch.ones(1), torch.zeros(1, dtype=torch.int64, device="meta")),
        ),
        (
            TypeError,
            "axis must be an integer, but it is a float",
            lambda: oarlock.gather(X, [0], 0.0),
        ),
        (ValueError, "axis 2 is out of range", lambda: oarlock.sum(X, (0, 2))),
        (ValueError, "x has 9 axes", lambda: oarlock.sum(np.ones((1,) * 9))),
        (
            ValueError,
            "reduce must be one of .* 'add'",
            lambda: oarlock.scatter(X, [0], 1, reduce="add"),
        ),
        (ValueError, "int8 cannot hold", lambda: oarlock.scatter(X.astype("int8"), [0], 300)),
        (
            ValueError,
            r"paddings\[0\] must be a \(before, after\) pair",
            lambda: oarlock.pad(X, [1, 1]),
        ),
        (ValueError, "out is read-only", lambda: oarlock.gather(X, [0, 1, 2], out=read_only(X))),
        (ValueError, "out is read-only", lambda: oarlock.sum(X, 0, out=np.zeros(2, ">f8"))),
        (TypeError, "out must be an array", lambda: oarlock.sum(X, 0, out=[0, 0])),
        (TypeError, "graph must be a Graph", lambda: oarlock.aggregate(X, [[0], [1]])),
        (MemoryError, "segment_reduce", lambda: oarlock.segment_reduce(X, [0, 1, 2**50])),
        (ValueError, "set_num_threads", lambda: oarlock.set_num_threads(0)),
    ],
)
def test_bad_input_gets_a_clear_error(error, message, call):
    with pytest.raises(error, match=message):
        call()
    assert not X.any()


def test_another_thread_runs_during_a_call():
    """With so long an interval, only letting go of the GIL gives the other thread a turn."""
    x, go, turns = np.ones(1 << 20), threading.Event(), []
    other = threading.Thread(target=lambda: turns.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(oarlock.sum(x) is not None and turns for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_no_framework_is_imported_until_one_of_its_tensors_is_met():
    program = "import sys, oarlock; oarlock.sum([1]); print({'torch', 'paddle'} & set(sys.modules))"
    assert run_python(program).stdout.strip() == "set()"
