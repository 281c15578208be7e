"""ONNX's node tests, from the `onnx` package."""

import functools
import importlib
import math

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.case import node as node_cases

import oarlock

REDUCTIONS = {b"none": "assign", b"add": "sum", b"mul": "prod"}

#: Cases that a rule of ours refuses: the error, and its words.
REFUSED = {
    "test_reduce_max_empty_set": (ValueError, "an empty axis has no winner"),
    "test_reduce_max_empty_set_bool": (ValueError, "an empty axis has no winner"),
    "test_reduce_min_empty_set": (ValueError, "an empty axis has no winner"),
    "test_scatter_elements_mean_integer": (TypeError, "float"),
    "test_scatternd_mean_integer": (TypeError, "float"),
}


def reduce_of(reduction):
    return REDUCTIONS.get(reduction, reduction.decode())


def leading_part(data, index, axis):
    """ONNX lets an index be shorter than the data on the other axes, where ours broadcasts."""
    axis %= data.ndim
    return data[tuple(slice(None if i == axis else n) for i, n in enumerate(index.shape))]


def gather_elements(data, index, axis=0):
    return oarlock.take_along_axis(leading_part(data, index, axis), index, axis)


def scatter_elements(data, index, updates, axis=0, reduction=b"none"):
    result = data.copy()
    part = leading_part(result, index, axis)
    oarlock.put_along_axis(part, index, updates, axis, reduce_of(reduction), out=part)
    return result


def scatter_nd(data, index, updates, reduction=b"none"):
    return oarlock.scatter_nd(data, index, updates, reduce_of(reduction))


def slice_(data, starts, ends, axes=None, steps=None):
    return oarlock.slice(
        data, list(range(len(starts))) if axes is None else axes, starts, ends, steps
    )


def pad(data, pads, value=None, axes=None, mode=b"constant"):
    """A negative amount crops, which here is the job of `slice`."""
    amounts = np.zeros((data.ndim, 2), np.int64)
    amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    padded = oarlock.pad(data, amounts.clip(min=0).tolist(), 0 if value is None else value.item())
    before, after = (-amounts).clip(min=0).T
    return slice_(padded, before, padded.shape - after)


def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    """ONNX lets `a` have any rank, where ours is a matrix."""
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    shape, rows = (*a.shape[:-1], b.shape[1]), math.prod(a.shape[:-1])
    if c is not None and a.ndim != 2:
        c = np.broadcast_to(c, shape).reshape(rows, shape[-1])
    return oarlock.addmm(c, a.reshape(rows, len(b)), b, beta, alpha).reshape(shape)


def reduce(operator, data, axes=None, keepdims=1, noop_with_empty_axes=0):
    listed = () if axes is None else tuple(np.asarray(axes).tolist())
    return operator(data, listed if listed or noop_with_empty_axes else None, bool(keepdims))


def winner(operator, data, axis=0, keepdims=1, select_last_index=0):
    if select_last_index:
        return data.shape[axis] - 1 - operator(np.flip(data, axis), axis, bool(keepdims))
    return operator(data, axis, bool(keepdims))


ADAPTERS = {
    "Gather": oarlock.gather,
    "GatherElements": gather_elements,
    "GatherND": oarlock.gather_nd,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": slice_,
    "Pad": pad,
    "Gemm": gemm,
    **{
        f"Reduce{name}": functools.partial(reduce, getattr(oarlock, name.lower()))
        for name in ("Sum", "Mean", "Max", "Min", "Prod")
    },
    "ArgMax": functools.partial(winner, oarlock.argmax),
    "ArgMin": functools.partial(winner, oarlock.argmin),
}


def attributes_of(node):
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def collect():
    """Importing a module registers its cases. `collect_testcases` would build every operator's."""
    with np.errstate(divide="ignore"):
        for operator in ADAPTERS:
            importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    for case in node_cases._NodeTestCases:
        node, *others = case.model.graph.node
        if not others and attributes_of(node).get("mode", b"constant") == b"constant":
            yield case


CASES = list(collect())


def test_every_operator_has_cases_and_every_refusal_is_of_one():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(ADAPTERS)
    assert set(REFUSED) <= {case.name for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    (node,) = case.model.graph.node
    ((inputs, (expected,)),) = case.data_sets
    given = iter(inputs)
    arguments = [np.asarray(next(given)) if name else None for name in node.input]
    run = functools.partial(ADAPTERS[node.op_type], *arguments, **attributes_of(node))
    if case.name in REFUSED:
        error, words = REFUSED[case.name]
        with pytest.raises(error, match=words):
            run()
    else:
        np.testing.assert_allclose(run(), expected, case.rtol, case.atol, strict=True)
