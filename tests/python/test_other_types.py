"""Types that no kernel has: complex, the wide unsigned integers, float8, and NumPy's own."""

import ml_dtypes
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

import oarlock
from oarlock.paddle_ops import LoDTensor, run_op
from test_arrays import LAYOUTS, Foreign

ROWS, PLACES = [2, 0], [[1], [0], [1]]
GRAPH = oarlock.Graph([0, 2, 2], [1, 1, 0], 3)


def assigned(x, place, value):
    result = x.clone() if isinstance(x, torch.Tensor) else x.copy()
    result[place] = value
    return result


# Ours and plain indexing, for `x` of shape [3, 2] and `u` of shape [2, 2].
MOVES = {
    "gather": (
        lambda x, u, **o: oarlock.gather(x, [1, 1, 0], -1, **o),
        lambda x, u: x[:, [1, 1, 0]],
    ),
    "gather_nd": (lambda x, u, **o: oarlock.gather_nd(x, [2, 1], **o), lambda x, u: x[2, 1, ...]),
    "take_along_axis": (
        lambda x, u, **o: oarlock.take_along_axis(x, PLACES, -1, **o),
        lambda x, u: x[[0, 1, 2], [1, 0, 1]][:, None],
    ),
    "slice": (lambda x, u, **o: oarlock.slice(x, -1, 1, 2, **o), lambda x, u: x[:, 1:]),
    "scatter": (
        lambda x, u, **o: oarlock.scatter(x, ROWS, u, **o),
        lambda x, u: assigned(x, ROWS, u),
    ),
    "scatter_nd": (
        lambda x, u, **o: oarlock.scatter_nd(x, [[2], [0]], u, **o),
        lambda x, u: assigned(x, ROWS, u),
    ),
    "put_along_axis": (
        lambda x, u, **o: oarlock.put_along_axis(x, [[2], [0]], u, -2, **o),
        lambda x, u: assigned(x, ROWS, u),
    ),
    "slice_assign": (
        lambda x, u, **o: oarlock.slice_assign(x, u, 0, 1, 3, **o),
        lambda x, u: assigned(x, slice(1, 3), u),
    ),
}
SUMS = {
    "sum": (lambda x, u: oarlock.sum(x), lambda x, u: x.sum()),
    "sum of rows": (lambda x, u: oarlock.sum(x, -1, True), lambda x, u: x.sum(1)[:, None]),
    "mean": (lambda x, u: oarlock.mean(x, 0), lambda x, u: x.mean(0)),
    "scatter sum": (
        lambda x, u: oarlock.scatter(x, [1, 1], u, reduce="sum"),
        lambda x, u: assigned(x, 1, x[1] + u.sum(0)),
    ),
    "segment_reduce": (
        lambda x, u: oarlock.segment_reduce(x, [0, 2, 0], "mean", fill=2 - 1j),
        lambda x, u: assigned((x[[0, 0, 1]] + x[[2, 2, 1]]) / 2, 1, 2 - 1j),
    ),
    "aggregate": (
        lambda x, u: oarlock.aggregate(x, GRAPH, weight=[1, 2, 3]),
        lambda x, u: assigned(assigned(0 * x, 0, 3 * x[2]), 1, x[0] + 2 * x[2]),
    ),
    "embedding_bag": (
        lambda x, u: oarlock.embedding_bag(x, [2, 0], [0, 2]),
        lambda x, u: (x[2] + x[0])[None],
    ),
    "pad": (
        lambda x, u: oarlock.pad(x, [(0, 1), (0, 0)], 3j),
        lambda x, u: assigned(x[[0, 1, 2, 2]], 3, 3j),
    ),
}
every_move = pytest.mark.parametrize(("ours", "oracle"), MOVES.values(), ids=MOVES)
every_call = pytest.mark.parametrize(("ours", "oracle"), (MOVES | SUMS).values(), ids=MOVES | SUMS)
SHARED_TYPES = ["complex64", "complex128", "uint16", "uint32", "uint64"]
FLOAT8_TYPES = ["float8_e4m3fn", "float8_e5m2"]


def random_bits(dtype):
    """Any pattern may occur, NaNs among them."""
    dtype, random = np.dtype(getattr(ml_dtypes, str(dtype), dtype)), np.random.default_rng(0)
    both = np.frombuffer(random.bytes(10 * dtype.itemsize), dtype).reshape(5, 2)
    return both[:3].copy(), both[3:].copy()


def random_complex(*shape, seed=0):
    random = np.random.default_rng(seed)
    return np.asarray(random.standard_normal(shape) + 1j * random.standard_normal(shape))


def operands():
    return random_complex(3, 2), random_complex(2, 2, seed=1)


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "dtype", [*SHARED_TYPES, *FLOAT8_TYPES, "longdouble", "M8[s]", "S3", "V12", "u1,f4"]
)
@every_move
def test_numpy_moves_every_bit(ours, oracle, dtype):
    x, u = random_bits(dtype)
    expected = oracle(x, u)
    assert_same_bits(ours(np.asfortranarray(x), u), expected)
    out = np.empty((*expected.shape, 2), x.dtype)[..., 1]
    assert ours(x, u, out=out) is out
    assert_same_bits(out, expected)


def to_torch(x):
    return torch.from_numpy(x.view("u1")).view(getattr(torch, x.dtype.name))


def to_paddle(x):
    if x.dtype.kind == "c":
        return paddle.to_tensor(x)
    return paddle.to_tensor(x.view(f"i{x.itemsize}")).view(getattr(paddle, x.dtype.name))


def bytes_of(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    if "float8" in str(tensor.dtype):
        tensor = tensor.view("int8")
    return np.from_dlpack(tensor).tobytes()


@pytest.mark.parametrize("convert", [to_torch, to_paddle])
@pytest.mark.parametrize("dtype", [*SHARED_TYPES, *FLOAT8_TYPES])
@every_move
def test_frameworks_move_every_bit(ours, oracle, dtype, convert):
    x, u = random_bits(dtype)
    result, expected = ours(convert(x), convert(u)), oracle(x, u)
    assert (result.dtype, tuple(result.shape)) == (convert(x).dtype, expected.shape)
    assert bytes_of(result) == expected.tobytes()


@pytest.mark.parametrize("dtype", SHARED_TYPES)
@every_move
def test_other_dlpack_arrays_move_every_bit(ours, oracle, dtype):
    x, u = random_bits(dtype)
    assert_same_bits(ours(Foreign(x), Foreign(u)).array, oracle(x, u))


@pytest.mark.parametrize("convert", [np.asarray, to_torch, to_paddle])
@pytest.mark.parametrize(
    ("dtype", "number"),
    [("complex64", 1 - 2j), ("uint16", 65535), ("uint64", 2**64 - 1), ("float8_e5m2", -1.5)],
)
def test_numbers_take_the_type_also_in_place(convert, dtype, number):
    zeros = np.zeros_like(random_bits(dtype)[0][0])
    x, expected = convert(zeros.copy()), np.array([0, number, number], zeros.dtype).tobytes()
    assert oarlock.scatter(x, [1], [number], out=x) is x
    result = oarlock.pad(x, [(0, 1)], number)
    assert (result.tobytes() if convert is np.asarray else bytes_of(result)) == expected


@pytest.mark.parametrize("layout", LAYOUTS)
@every_call
def test_complex_numpy_in_any_layout(ours, oracle, layout):
    assert_allclose(ours(*map(LAYOUTS[layout], operands())), oracle(*operands()), rtol=1e-12)


def leaves():
    return [torch.tensor(x, requires_grad=True) for x in operands()]


def value_and_gradients(function):
    inputs = leaves()
    result = function(*inputs)
    upstream = torch.tensor(random_complex(*result.shape, seed=2))
    gradients = torch.autograd.grad(result, inputs, upstream, materialize_grads=True)
    return result.detach(), *gradients


@every_call
def test_complex_gradients_in_pytorch(ours, oracle):
    assert_close(value_and_gradients(ours), value_and_gradients(oracle))
    # PyTorch only flags a conjugate, here of the inputs and of the upstream gradient.
    assert_close(
        value_and_gradients(lambda x, u: ours(x.conj(), u.conj()).conj()),
        value_and_gradients(lambda x, u: oracle(x.conj(), u.conj()).conj()),
    )
    assert torch.autograd.gradgradcheck(lambda x, u: ours(x, u) ** 2, leaves(), fast_mode=True)


@every_call
def test_complex_transforms(ours, oracle):
    x, u = map(torch.tensor, operands())
    tangents = x.flip(0), u.flip(1)
    assert_close(torch.func.jvp(ours, (x, u), tangents), torch.func.jvp(oracle, (x, u), tangents))
    batch = torch.stack([x, x * 1j])
    assert_close(torch.vmap(ours, (0, None))(batch, u), torch.stack([oracle(x, u) for x in batch]))


@pytest.mark.parametrize("name", ["gather", "scatter", "sum", "pad"])
def test_complex_gradients_when_compiled(name):
    ours, oracle = (MOVES | SUMS)[name]
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(value_and_gradients(compiled), value_and_gradients(oracle))


@pytest.mark.parametrize("dtype", ["uint32", "float8_e5m2"])
def test_bits_when_compiled(dtype):
    def function(x):
        return oarlock.pad(oarlock.gather(x, ROWS), [(1, 0), (0, 0)], 3)

    x = random_bits(dtype)[0]
    result = torch.compile(function, fullgraph=True, backend="aot_eager")(to_torch(x))
    assert bytes_of(result) == np.concatenate([np.full((1, 2), 3, x.dtype), x[ROWS]]).tobytes()


@every_call
def test_complex_gradients_in_paddle(ours, oracle):
    inputs = [paddle.to_tensor(x, stop_gradient=False) for x in operands()]
    result = ours(*inputs)
    result.backward(paddle.to_tensor(random_complex(*result.shape, seed=2)))
    found = [result, *(0 * x if x.grad is None else x.grad for x in inputs)]
    for got, wanted in zip(found, value_and_gradients(oracle), strict=True):
        assert_allclose(got.numpy(), wanted, rtol=1e-12)


def test_a_float8_keeps_its_gradient():
    x = torch.tensor([1.0, 2, 3]).to(torch.float8_e5m2).requires_grad_()
    result = oarlock.gather(x, [2, 0, 2])
    result.backward(torch.tensor([0.5, -4, 1]).to(x.dtype))
    assert (result.dtype, result.tolist(), x.grad.tolist()) == (x.dtype, [3, 1, 3], [-4, 0, 1.5])


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, paddle.to_tensor])
def test_all_and_any_of_complex(convert):
    x = convert(np.array([[1j, 2], [0, complex(0, np.nan)], [-0.0, complex(0, -0.0)]]))
    assert oarlock.all(x, 1).tolist() == [True, False, False]
    assert oarlock.any(x, -1).tolist() == [True, True, False]
    assert run_op("reduce_any", {"X": x}, {"dim": [1]})["Out"].tolist() == [True, True, False]


def test_edges_of_complex():
    x = np.array([complex(np.inf, 1), 2**-30 + 1j], "complex64")
    assert oarlock.sum(x) == complex(np.inf, 2)
    assert oarlock.sum([1j, 2]) == 2 + 1j
    assert oarlock.sum(np.array([1, 2**-30], "complex64"), dtype=complex) == 1 + 2**-30
    assert oarlock.gather(x, [9], out_of_range="skip").tolist() == [0]
    assert oarlock.gather(x[:0], []).dtype == x.dtype
    assert oarlock.gather(x.reshape(2, *[1] * 7), [1]).item() == x[1]


def test_writing_in_place_is_noticed_by_pytorch():
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2, dtype=torch.complex64)
    loss = (weight * x).abs().sum()
    oarlock.scatter(x, [0], 1j, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


Z, U = np.ones(2, "complex64"), np.ones(2, "uint32")


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "max: x has the unsupported type complex64", lambda: oarlock.max(Z)),
        (TypeError, "unsupported type", lambda: oarlock.scatter(Z, [0], 1, reduce="prod")),
        (TypeError, "unsupported type uint32", lambda: oarlock.scatter(U, [0], 1, reduce="sum")),
        (TypeError, "unsupported type object", lambda: oarlock.gather(U.astype(object), [0])),
        (TypeError, "index has the unsupported type complex64", lambda: oarlock.gather(Z, Z)),
        (TypeError, "unsupported type", lambda: oarlock.sum(Z, dtype="float32")),
        (TypeError, "updates is int32", lambda: oarlock.scatter(U, [0, 1], U.view("int32"))),
        (TypeError, "updates is float32", lambda: oarlock.scatter(Z, [0, 1], Z.real)),
        (TypeError, "out is complex128", lambda: oarlock.gather(Z, [0], out=np.ones(1, complex))),
        (TypeError, "one framework", lambda: oarlock.scatter(Z, [0, 1], torch.tensor(Z))),
        (ValueError, "uint32 cannot hold", lambda: oarlock.scatter(U, [0], -1)),
        (ValueError, "uint32 cannot hold", lambda: oarlock.pad(U, [(1, 1)], 0.5)),
        (ValueError, "axis 1 is out of range", lambda: oarlock.gather(Z, [0], 1)),
        (ValueError, "out is read-only", lambda: oarlock.gather(U, [0], out=np.ones(1, ">u4"))),
        (IndexError, "axis 0 of x has size 2", lambda: oarlock.scatter(Z, [0, 2], 5j, out=Z)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
    assert Z.tolist() == U.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["complex128", "uint32", "float8_e5m2"])
def test_run_op_moves_every_bit(dtype):
    x, u = random_bits(dtype)
    out = run_op("gather", {"X": x, "Index": LoDTensor(ROWS, [[0, 2]])})["Out"]
    assert out.lod == [[0, 2]]
    assert_same_bits(out.array, x[ROWS])
    padded = run_op("pad", {"X": x}, {"paddings": [0, 1, 0, 0], "pad_value": 2})["Out"]
    assert_same_bits(padded, assigned(x[[0, 1, 2, 2]], 3, 2))
    expected = assigned(x, ROWS, u)
    assert run_op("scatter", {"X": x, "Ids": ROWS, "Updates": u}, None, {"Out": x})["Out"] is x
    assert_same_bits(x, expected)


def test_run_op_moves_paddles_unsigned_integers():
    x, u = random_bits("uint64")
    table, ids = to_paddle(x), paddle.to_tensor(ROWS)
    assert bytes_of(run_op("gather", {"X": table, "Index": ids})["Out"]) == x[ROWS].tobytes()
    inputs = {"X": table, "Ids": ids, "Updates": to_paddle(u)}
    assert run_op("scatter", inputs, outputs={"Out": table})["Out"] is table
    assert bytes_of(table) == assigned(x, ROWS, u).tobytes()


def test_run_op_sums_complex_and_gives_its_gradients():
    (x, u), upstream = operands(), random_complex(3, 2, seed=2)
    inputs = {"X": x, "Index": [[1], [1]], "Updates": u}
    assert_allclose(run_op("scatter_nd_add", inputs)["Out"], assigned(x, 1, x[1] + u.sum(0)))
    gradients = run_op("scatter_nd_add_grad", inputs | {"Out@GRAD": upstream})
    assert_array_equal(gradients["X@GRAD"], upstream)
    assert_array_equal(gradients["Updates@GRAD"], upstream[[1, 1]])
    for kind in (paddle.complex64, 23):
        total = run_op("reduce_sum", {"X": x}, {"out_dtype": kind})["Out"]
        assert_allclose(total, x.sum(0).astype("complex64"), rtol=1e-6, strict=True)
    with pytest.raises(TypeError, match="reduce_max: X has the unsupported type complex128"):
        run_op("reduce_max", {"X": x})
