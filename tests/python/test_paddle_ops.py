"""`run_op`: gradients, buffers, LoD and errors."""

import importlib.util
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from oarlock.paddle_ops import LoDTensor, run_op
from paddle_op_cases import DIFFERENTIABLE, FAMILIES, POOL_TYPES, array_of, cases
from support import BUILD, ROOT, run

X = np.arange(6.0).reshape(3, 2)
LOD = [[0, 1, 2], [0, 2, 3]]
NESTED = LoDTensor(X, LOD)
X.flags.writeable = False


def upstream_for(case):
    return np.random.default_rng(0).standard_normal(case.out().shape)


def finite_differences(case, slot, upstream):
    value = case.inputs[slot]
    x = array_of(value)

    def loss(place, step):
        moved = x.copy()
        moved[place] += step
        given = value._replace(array=moved) if isinstance(value, LoDTensor) else moved
        return np.sum(case.out(**{slot: given}) * upstream)

    slopes = [(loss(place, 1e-6) - loss(place, -1e-6)) / 2e-6 for place in np.ndindex(x.shape)]
    return np.reshape(slopes, x.shape)


@pytest.mark.parametrize("family", DIFFERENTIABLE)
def test_gradients_match_finite_differences(family):
    for case in cases(family, 20):
        upstream = upstream_for(case)
        gradients = run_op(f"{case.type}_grad", case.inputs | {"Out@GRAD": upstream}, case.attrs)
        assert list(gradients) == [f"{slot}@GRAD" for slot in case.data_slots()]
        for slot in case.data_slots():
            gradient = array_of(gradients[f"{slot}@GRAD"])
            expected = finite_differences(case, slot, upstream)
            assert gradient.shape == expected.shape
            assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7, err_msg=str(case))
            assert gradient.flags.c_contiguous
            assert not np.shares_memory(gradient, upstream)


@pytest.mark.parametrize("family", FAMILIES)
def test_out_goes_into_a_strided_buffer(family):
    for case in cases(family, 10):
        expected = case.out()
        buffer = np.ones((*expected.shape, 2), expected.dtype)[..., 0]
        assert (
            array_of(run_op(case.type, case.inputs, case.attrs, {"Out": buffer})["Out"]) is buffer
        )
        assert_array_equal(buffer, expected)


@pytest.mark.parametrize("family", DIFFERENTIABLE)
def test_each_gradient_alone_and_in_a_buffer_and_with_out_given(family):
    for case in cases(family, 10):
        type, inputs = f"{case.type}_grad", case.inputs | {"Out@GRAD": upstream_for(case)}
        for name, expected in run_op(type, inputs, case.attrs).items():
            buffer = np.full_like(array_of(expected), np.nan)
            results = run_op(type, inputs | {"Out": case.out()}, case.attrs, {name: buffer})
            assert list(results) == [name]
            assert array_of(results[name]) is buffer
            assert_array_equal(buffer, array_of(expected))


@pytest.mark.parametrize("family", ["scatter", "scatter_nd_add", "addmm"])
def test_gradients_may_overwrite_their_own_slots_or_the_upstream(family):
    for case in cases(family, 20):
        type, inputs = f"{family}_grad", case.inputs | {"Out@GRAD": upstream_for(case)}
        expected = run_op(type, inputs, case.attrs)
        buffers = {f"{slot}@GRAD": inputs[slot] for slot in case.data_slots()}
        first = next(iter(buffers))
        if buffers[first].shape == inputs["Out@GRAD"].shape:
            buffers[first] = inputs["Out@GRAD"]
        run_op(type, inputs, case.attrs, buffers)
        for name, buffer in buffers.items():
            assert_array_equal(buffer, expected[name])


@pytest.mark.parametrize(
    ("family", "left_out", "wanted"),
    [
        ("scatter", ["X", "Updates"], ["X@GRAD", "Updates@GRAD"]),
        ("scatter_nd_add", ["X", "Updates"], ["X@GRAD", "Updates@GRAD"]),
        ("pad", ["X"], ["X@GRAD"]),
        ("addmm", ["Input", "X"], ["X@GRAD"]),
        ("addmm", ["Input", "Y"], ["Y@GRAD"]),
        ("addmm", ["X", "Y"], ["Input@GRAD"]),
    ],
)
def test_a_gradient_needs_only_the_slots_that_it_reads(family, left_out, wanted):
    for case in cases(family, 10):
        type, inputs = f"{family}_grad", case.inputs | {"Out@GRAD": upstream_for(case)}
        expected = run_op(type, inputs, case.attrs)
        fewer = {name: value for name, value in inputs.items() if name not in left_out}
        results = run_op(type, fewer, case.attrs, wanted)
        for name in wanted:
            assert_array_equal(results[name], expected[name], strict=True)


def test_a_given_out_is_read_instead_of_being_computed():
    inputs = {"X": np.array([5.0, 1, 5]), "Out@GRAD": np.array(2.0)}
    assert run_op("reduce_max_grad", inputs)["X@GRAD"].tolist() == [1, 0, 1]
    assert run_op("reduce_max_grad", inputs | {"Out": 1.0})["X@GRAD"].tolist() == [0, 2, 0]


def test_one_array_in_two_slots_has_two_gradients():
    x, upstream = X[:2], np.array([[1.0, 2], [4, 8]])
    gradients = run_op("addmm_grad", {"Input": x, "X": x, "Y": x, "Out@GRAD": upstream})
    assert_array_equal(list(gradients.values()), [upstream, upstream @ x.T, x.T @ upstream])


def test_scatter_by_its_old_names_and_in_place():
    ref = np.array([1.0, 2, 3])
    inputs = {"Ref": ref, "Index": [[1], [1]], "Updates": [7.0, 8]}
    assert run_op("scatter", inputs, {"overwrite": np.False_})["Out"].tolist() == [1, 15, 3]
    assert run_op("scatter", inputs, outputs={"Out": ref})["Out"] is ref
    assert ref.tolist() == [1, 8, 3]
    gradients = run_op("scatter_grad", {"Index": [1, 1], "Out@GRAD": [1.0, 2, 4]})
    assert {name: x.tolist() for name, x in gradients.items()} == {
        "Ref@GRAD": [1, 0, 4],
        "Updates@GRAD": [0, 2],
    }
    with pytest.raises(IndexError, match=r"^scatter: index\[1\] is 3"):
        run_op("scatter", inputs | {"Index": [0, 3]}, outputs={"Out": ref})
    assert ref.tolist() == [1, 8, 3]


def test_reductions_count_repeats_once_and_take_every_kind_of_dim():
    for dim in ([1, -1] * 5, 1, np.array([1]), np.int32(1), range(1, 2)):
        out = run_op("reduce_sum", {"X": X}, MappingProxyType({"dim": dim}))["Out"]
        assert out.tolist() == [1, 5, 9]
    assert run_op("reduce_any", {"X": X > 4, "AxisTensor": [1]})["Out"].tolist() == [0, 0, 1]


@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "max", "min"])
def test_out_dtype_and_its_gradient(kind):
    x, attrs = np.array([1.5, 3, 2], "float32"), {"out_dtype": 6}
    out = run_op(f"reduce_{kind}", {"X": x}, attrs)["Out"]
    assert_array_equal(out, getattr(np, kind)(x.astype("float64")), strict=True)
    expected = run_op(f"reduce_{kind}_grad", {"X": x, "Out@GRAD": np.float32(3)})["X@GRAD"]
    for given in ({}, {"Out": out}):
        gradient = run_op(f"reduce_{kind}_grad", {"X": x, "Out@GRAD": 3.0} | given, attrs)
        assert_array_equal(gradient["X@GRAD"], expected, strict=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_attributes_that_paddle_ignores_change_nothing(family):
    ignored = {"use_mkldnn": True, "mkldnn_data_type": "float32", "op_callstack": ["a.py", "b.py"]}
    if family == "gather":
        ignored["overwrite"] = False
    for case in cases(family, 2):
        out = run_op(case.type, case.inputs, case.attrs | ignored)["Out"]
        assert_array_equal(array_of(out), case.out(), strict=True)


def test_numpy_indices_go_with_pytorchs_data():
    inputs = {"Index": np.array([1]), "Axis": np.array([1]), "X": torch.tensor(X)}
    assert torch.equal(run_op("gather", inputs)["Out"], torch.tensor(X[:, 1:]))


def test_empty_slices_and_the_last_element_by_a_run_time_index():
    inputs = {"Input": X, "StartsTensor": [2], "EndsTensorList": [1]}
    empty = run_op("slice", inputs, {"axes": [0]})["Out"]
    assert empty.shape == (0, 2)
    gradient = run_op("slice_grad", inputs | {"Out@GRAD": empty}, {"axes": [0]})["Input@GRAD"]
    assert_array_equal(gradient, np.zeros_like(X))
    attrs = {"axes": [0], "starts": [-1], "ends": [0], "decrease_axis": [0], "infer_flags": [-1]}
    for step in (1, -1):
        out = run_op("strided_slice", {"Input": X}, attrs | {"strides": [step]})["Out"]
        assert out.tolist() == [4, 5]


@pytest.mark.parametrize("pooltype", POOL_TYPES)
@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_pooling_no_rows(pooltype, offsets):
    inputs, attrs = {"X": LoDTensor(X[:0], [offsets])}, {"pooltype": pooltype, "pad_value": 7}
    out = run_op("sequence_pool", inputs, attrs)["Out"]
    assert_array_equal(out, np.full((len(offsets) - 1, 2), 7.0), strict=True)
    gradient = run_op("sequence_pool_grad", inputs | {"Out@GRAD": out}, attrs)["X@GRAD"]
    assert (gradient.array.shape, gradient.lod) == ((0, 2), [offsets])


def test_a_level_of_lod_may_be_an_array():
    lod = [np.array([0, 9, 1, 9, 2], "int32")[::2], np.array(LOD[1], "uint64")]
    out = run_op("sequence_pool", {"X": LoDTensor(X, lod)})["Out"]
    assert (out.array.tolist(), out.lod) == ([[1, 2], [4, 5]], LOD[:1])


def test_sqrt_pooling_rounds_float16_once():
    inputs = {"X": LoDTensor(np.full(40_000, 2, "float16"), [[0, 40_000]])}
    out = run_op("sequence_pool", inputs, {"pooltype": "SQRT"})["Out"]
    assert_array_equal(out, np.array([400], "float16"), strict=True)
    gradient = run_op("sequence_pool_grad", inputs | {"Out@GRAD": out}, {"pooltype": "SQRT"})
    assert_array_equal(gradient["X@GRAD"].array, inputs["X"].array, strict=True)


def bounds(axis, start, end, **more):
    return {"axes": [axis], "starts": [start], "ends": [end], **more}


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "lod"),
    [
        ("gather", {"X": NESTED, "Index": [1]}, {"axis": -1}, LOD),
        ("gather", {"X": NESTED, "Index": [2, 1, 0]}, {}, None),
        ("gather", {"X": NESTED, "Index": LoDTensor([[2], [0]], [[0, 2]])}, {}, [[0, 2]]),
        ("gather_nd", {"X": NESTED, "Index": LoDTensor([[2, 1]], [[0, 1]])}, {}, [[0, 1]]),
        ("gather_nd", {"X": NESTED, "Index": LoDTensor([2], [[0, 1]])}, {}, None),
        ("scatter", {"X": NESTED, "Ids": [1], "Updates": LoDTensor(X[:1], [[0, 1]])}, {}, LOD),
        ("scatter_nd_add", {"X": NESTED, "Index": [[1]], "Updates": X[:1]}, {}, LOD),
        ("slice", {"Input": NESTED}, bounds(1, 0, 1, decrease_axis=[1]), LOD),
        ("slice", {"Input": NESTED}, bounds(0, 0, 9), LOD),
        ("slice", {"Input": NESTED}, bounds(-2, 1, 9), None),
        ("strided_slice", {"Input": NESTED}, bounds(-2, 9, -9, strides=[-1]), None),
        ("pad", {"X": NESTED}, {"paddings": [0, 0, 1, 1]}, LOD),
        ("pad", {"X": NESTED}, {"paddings": [0, 1, 0, 0]}, None),
        ("reduce_mean", {"X": NESTED}, {"dim": [-1]}, LOD),
        ("reduce_mean", {"X": NESTED}, {"keep_dim": True}, None),
        ("addmm", {"Input": X, "X": NESTED, "Y": X[:2]}, {}, LOD),
        ("addmm", {"Input": NESTED, "X": X, "Y": X[:2]}, {}, LOD),
        ("addmm", {"Input": LoDTensor(X[:1], [[0, 1]]), "X": X, "Y": X[:2]}, {}, None),
        ("sequence_pool", {"X": NESTED}, {}, LOD[:1]),
        ("sequence_pool", {"X": LoDTensor(X, LOD[1:])}, {}, None),
    ],
)
def test_lod_follows_the_rows_and_a_gradient_has_its_tensors(type, inputs, attrs, lod):
    out = run_op(type, inputs, attrs)["Out"]
    assert getattr(out, "lod", None) == lod
    for name, gradient in run_op(f"{type}_grad", inputs | {"Out@GRAD": out}, attrs).items():
        tensor = inputs[name.removesuffix("@GRAD")]
        assert getattr(gradient, "lod", None) == getattr(tensor, "lod", None)


@pytest.mark.parametrize(
    ("lod", "message"),
    [
        ([[]], "level 0 of the LoD of X must start at 0, but it is empty"),
        ([[1, 3]], "must start at 0, but it starts at 1"),
        ([[0, 2, 1, 3]], "must never fall, but it has 1 after 2"),
        ([[0, 1], [0, 2]], "level 1 .* must end at the number of rows, 3, but it ends at 2"),
        ([[0, 3], [0, 1, 3]], "level 0 .* number of inner sequences, 2, but it ends at 3"),
        ([], "X must have LoD"),
    ],
)
def test_bad_lod(lod, message):
    with pytest.raises(ValueError, match=f"^sequence_pool: .*{message}"):
        run_op("sequence_pool", {"X": LoDTensor(X, lod)})


PICK = {"X": X, "Index": [0]}
PICKED = PICK | {"Out@GRAD": X[:1]}
SHARED = np.zeros((3, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("conv2d", {}), 'run_op: there is no type "conv2d", only gather, gather_grad, gather_nd,'),
        (("reduce_all_grad", {}), "reduce_prod_grad, reduce_all, reduce_any, addmm"),
        (("scatter", {"x": X}), r'input slot "x", only X \(or Ref\), Ids \(or Index\), Updates$'),
        (("gather", PICKED), 'no input slot "Out@GRAD", only X, Index, Axis$'),
        (("pad_grad", {"": X}), "only X, Out, Out@GRAD$"),
        (("addmm", {}, {"alpha": 1}), 'addmm: there is no attribute "alpha", only Alpha, Beta$'),
        (("gather_nd", PICK, {"axis": 1}), 'no attribute "axis", nor any other'),
        (("gather", PICK, {}, ["Y"]), 'no output slot "Y", only Out$'),
        (("gather_grad", PICKED, {}, ["Index@GRAD"]), 'output slot "Index@GRAD", only X@GRAD$'),
        (("gather", PICK, {}, ["Out", "Out"]), "Out is wanted twice"),
        (("gather", {"X": X}), "gather: the input slot Index is missing"),
        (("gather_grad", PICK), "the input slot Out@GRAD is missing"),
        (("gather_grad", PICKED | {"X": None}), "the input slot X is missing"),
        (("addmm_grad", {"X": X, "Out@GRAD": X}, {}, ["X@GRAD"]), "reads the input slot Y"),
        (("addmm_grad", {"X": X, "Y": X[:2], "Out@GRAD": X}), "slot Input is missing"),
        (("scatter", {"X": X, "Ref": X}), "given twice, as X and Ref"),
        (("gather_grad", PICK | {"Out@GRAD": X}), r"has shape \[3, 2\], but Out has \[1, 2\]"),
        (("gather_grad", PICKED, {}, {"X@GRAD": X}), "X@GRAD is read-only"),
        (("gather_grad", PICKED, {}, {"X@GRAD": SHARED.T}), r"X@GRAD has shape \[2, 3\]"),
        (("addmm_grad", {}, {}, {"X@GRAD": SHARED, "Y@GRAD": SHARED[1:]}), "overlap"),
        (("gather", PICK | {"Axis": [0, 1]}), "Axis must have one element"),
        (("slice", {"Input": X, "EndsTensorList": [[1, 2]]}), r"List\[0\] must have one element"),
        (("pad", {"X": X}, {"paddings": [1, 1]}), "paddings has 2 entries, but X needs 4"),
        (("pad_grad", {"Out@GRAD": X}, {"paddings": [2, 2, 0, 0]}), r"but Out has \[4, 2\]"),
        (("reduce_sum", {"X": X}, {"dim": [2]}), "^reduce_sum: axis 2 is out of range for X"),
        (("reduce_sum", {"X": X}, {"out_dtype": 23}), r'"23", only -1 \(unset\), 0 \(bool\)'),
        (("reduce_sum", {"X": X}, {"out_dtype": np.uint32}), 'no out_dtype "uint32", only -1'),
        (("reduce_sum", {"X": LoDTensor(1.0, [[0]])}), "X has LoD, but its shape is"),
        (("sequence_pool", {"X": NESTED}, {"pooltype": "sum"}), "only SUM, AVERAGE, SQRT"),
        (("sequence_pool", {"X": NESTED}, {}, ["MaxIndex"]), "MaxIndex is for pooltype MAX"),
    ],
)
def test_value_errors(call, message):
    with pytest.raises(ValueError, match=message):
        run_op(*call)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((None, {}), "type must be a string"),
        (("gather", [X]), "inputs must be a mapping"),
        (("gather", PICK, {"axis": 1.0}), "axis must be an integer, but it is the float 1"),
        (("gather", PICK, {"axis": None}), "axis must be a number"),
        (("addmm", {"Input": X, "X": X, "Y": X}, {"Beta": "1"}), 'a number, but it is "1"'),
        (("gather", PICK, {}, "Out"), "outputs must be a list or a mapping"),
        (("gather", PICK, {}, {"Out": [[0.0, 0.0]]}), "the buffer of Out must be an array"),
        (("gather", PICK | {"Index": torch.tensor([0])}), "must come from one framework"),
        (("gather_grad", PICK | {"Out@GRAD": [[1, 2]]}), "Out@GRAD is int64, but Out is float64"),
        (("reduce_sum_grad", {"X": [1], "Out@GRAD": 1}), "reduce_sum_grad: X must have a float"),
        (("slice", {"Input": X, "StartsTensor": [0.5]}), "StartsTensor must have an integer"),
        (("slice", {"Input": X, "StartsTensorList": [None]}), "must not hold None"),
        (("reduce_sum", {"X": LoDTensor(X, [0, 3])}), "a level of the LoD of X must be a list"),
    ],
)
def test_type_errors(call, message):
    with pytest.raises(TypeError, match=message):
        run_op(*call)


def test_pytorch_tensors_and_an_autograd_function_made_of_the_two_types():
    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.inputs = {"X": LoDTensor(x, LOD[1:])}
            return run_op("sequence_pool", ctx.inputs, {"pooltype": "SQRT"})["Out"]

        @staticmethod
        def backward(ctx, upstream):
            inputs = ctx.inputs | {"Out@GRAD": upstream}
            return run_op("sequence_pool_grad", inputs, {"pooltype": "SQRT"})["X@GRAD"].array

    x = torch.tensor(X, requires_grad=True)
    assert torch.autograd.gradcheck(Pool.apply, x, check_undefined_grad=False)
    with pytest.raises(ValueError, match="X needs a gradient, but run_op records none"):
        run_op("reduce_sum", {"X": x})
    buffer = torch.zeros(2, dtype=torch.float64)
    run_op("reduce_sum", {"X": x.detach()}, outputs={"Out": buffer})
    assert (buffer.tolist(), buffer._version) == ([6, 9], 1)


def test_a_c_program_with_the_real_dlpack_header(tmp_path):
    dlpack, library = importlib.util.find_spec("tvm_ffi"), BUILD / "src"
    if dlpack is None or not (library / "liboarlock.so").exists():
        pytest.skip("it needs apache-tvm-ffi's dlpack.h and the C++ library")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    headers = ["-I", ROOT / "include", "-isystem", Path(dlpack.origin).parent / "include"]
    linking = ["-L", library, "-loarlock", f"-Wl,-rpath,{library}"]
    source, program = ROOT / "tests/cpp/paddle_ops_from_c.c", tmp_path / "from_c"
    run("cc", *strict, *headers, source, *linking, "-o", program)
    assert run(program).stdout == "passed\n"
