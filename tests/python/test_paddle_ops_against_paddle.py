"""`run_op` beside Paddle's own operators, called by the same slot and attribute names."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oarlock.paddle_ops import LoDTensor, run_op
from paddle_op_cases import FAMILIES, Case, array_of, cases

paddle = pytest.importorskip("paddle")

PROTOS = {proto.type: proto for proto in paddle.base.framework.get_all_op_protos()}
TYPES = sorted({family.split()[0] for family in FAMILIES})


def to_paddle(value):
    if isinstance(value, list):
        return [to_paddle(entry) for entry in value]
    if isinstance(value, LoDTensor):
        tensor = to_paddle(value.array)
        tensor.get_tensor().set_lod(value.lod)
        return tensor
    return None if value is None else paddle.to_tensor(value)


def paddles_out(case):
    slots = [slot.name for slot in PROTOS[case.type].inputs if "AxisTensor" not in slot.name]
    inputs = [to_paddle(case.inputs.get(slot)) for slot in slots]
    if case.type == "sequence_pool":  # the older entry point drops pad_value
        attrs = case.attrs
        return paddle._C_ops.sequence_pool(*inputs, False, attrs["pooltype"], attrs["pad_value"])
    flat = [part for pair in case.attrs.items() for part in pair]
    return getattr(paddle._legacy_C_ops, case.type)(*inputs, *flat)


@pytest.mark.parametrize("family", FAMILIES)
def test_forward_values(family):
    for case in cases(family, 60):
        expected = paddles_out(case).numpy()
        out = case.out()
        assert (out.shape, out.dtype) == (expected.shape, expected.dtype), case
        assert_allclose(out, expected, rtol=1e-12, atol=1e-14, err_msg=str(case))


@pytest.mark.parametrize("type", TYPES)
def test_every_slot_and_attribute_of_paddles_is_known_and_has_its_default(type):
    family = next(family for family in FAMILIES if family.split()[0] == type)
    declared = paddle.base.core.get_op_attrs_default_value(type.encode())
    defaults = {
        name: value
        for name, value in declared.items()
        if not name.startswith("op_") and name != "with_quant_attr"  # the framework's own notes
    }
    absent = {slot.name: None for slot in PROTOS[type].inputs}
    for case in cases(family, 10):
        if type == "sequence_pool":
            case.attrs = {}
        out = run_op(type, absent | case.inputs, defaults | case.attrs)["Out"]
        assert_array_equal(array_of(out), case.out())


def test_type_codes():
    x = paddle.to_tensor([1.75, 2.75])
    names = "BOOL INT8 UINT8 INT16 INT32 INT64 FP16 BF16 FP32 FP64"
    for name in names.split():
        code = int(getattr(paddle.base.core.VarDesc.VarType, name))
        out = run_op("reduce_sum", {"X": x}, {"out_dtype": code})["Out"]
        expected = paddle._legacy_C_ops.reduce_sum(x, "in_dtype", 5, "out_dtype", code)
        assert (out.dtype, float(out)) == (expected.dtype, float(expected))


@pytest.mark.parametrize(
    "case",
    [
        Case(
            "slice",
            {"Input": np.arange(6.0)},
            {"axes": [0], "starts": [-1], "ends": [0], "decrease_axis": [0], "infer_flags": [-1]},
        ),
        Case("gather", {"X": np.eye(3), "Index": np.array(1)}),
        Case("scatter", {"X": np.eye(3), "Ids": np.array(1), "Updates": np.ones(3)}),
        Case("reduce_sum", {"X": np.array(3.0)}),
        Case("reduce_max", {"X": np.array(3.0)}, {"dim": [-1], "keep_dim": True}),
    ],
    ids=lambda case: case.type,
)
def test_corners(case):
    assert_array_equal(case.out(), paddles_out(case).numpy(), strict=True)


def test_max_index_and_the_outer_lod():
    for case in cases("sequence_pool MAX", 10):
        x = case.inputs["X"]
        out, places = paddle._legacy_C_ops.sequence_pool(to_paddle(x), "pooltype", "MAX")
        ours = run_op(case.type, case.inputs, case.attrs, ["Out", "MaxIndex"])
        assert_array_equal(array_of(ours["MaxIndex"]), places.numpy(), strict=True)
        if len(x.lod) > 1:
            assert ours["Out"].lod == out.get_tensor().lod()


def test_paddles_tensors_go_in_and_come_out():
    ref, ids = paddle.to_tensor([1.0, 2.0, 3.0]), paddle.to_tensor([2])
    inputs = {"Ref": ref, "Index": ids, "Updates": paddle.to_tensor([9.0])}
    version = ref.inplace_version
    assert run_op("scatter", inputs, outputs={"Out": ref})["Out"] is ref
    assert ref.tolist() == [1, 2, 9]
    assert ref.inplace_version > version
    gradient = run_op("scatter_grad", inputs | {"Out@GRAD": ref})["Ref@GRAD"]
    assert isinstance(gradient, paddle.Tensor)
    assert gradient.tolist() == [1, 2, 0]
    ref.stop_gradient = False
    with pytest.raises(ValueError, match="Ref needs a gradient"):
        run_op("scatter", inputs)
