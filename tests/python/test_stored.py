"""What users stored with earlier releases opens, and gives the results that it gave then."""

import json
import pickle

import pytest
import torch
from torch.testing import assert_close

import oarlock.torch
from support import ROOT

STORED = ROOT.parent / "shared" / "stored"
pytestmark = [
    pytest.mark.skipif(not STORED.is_dir(), reason="the stored files are not beside the checkout"),
    pytest.mark.parametrize("release", ["0.3.1"]),
]


def inputs_and_results(release):
    return torch.load(STORED / release / "inputs_and_results.pt")


def test_plans(release):
    x, _, results = inputs_and_results(release)
    groups, graph = pickle.loads((STORED / release / "plans.pickle").read_bytes())
    assert_close(oarlock.segment_reduce(oarlock.aggregate(x, graph), groups), results["plans"])


def test_a_pickled_operator(release):
    """A model may keep one as an attribute, and that release named it by a private module."""
    assert pickle.loads(b"coarlock._grouped\nsegment_reduce\n.") is oarlock.segment_reduce
    assert b"oarlock._" not in pickle.dumps(oarlock.segment_reduce)


def test_an_accelerated_model(geometric, release):
    x, edges, results = inputs_and_results(release)
    model = torch.load(STORED / release / "accelerated_model.pt", weights_only=False)
    assert_close(model(x, edges), results["model"])


@pytest.mark.parametrize("name", ["exported", "exported_decomposed"])
def test_an_exported_program(release, name):
    x, edges, results = inputs_and_results(release)
    program = torch.export.load(STORED / release / f"{name}.pt2")
    assert_close(program.module()(x, edges), results["exported"])


def test_steps_of_a_backward_pass(release):
    """As that release wrote them, with a symbolic size that its rule had negated."""
    region = {"starts": [0], "ends": [-0x03A5_C96E_1B47_0000], "steps": [1], "dropped_axes": 0}
    text = json.dumps(["slice_view", {"kind": 7, **region}])
    x = torch.arange(5.0)
    assert torch.ops.oarlock.step_0_3_1(text, [2], x, None, None, None, 0, None, 0).tolist() == [
        0,
        1,
        2,
    ]


def test_calls_whose_meaning_has_since_changed(release):
    """A program of that release holds these operators with these arguments."""
    operators, ids = torch.ops.oarlock, torch.tensor([1, 0, 1])
    sums = operators.segment_reduce(ids.int(), ids, None, "sum", 2, 0, None, None, "raise")
    assert_close(sums, torch.tensor([0, 2], dtype=torch.int32))
    matrices = torch.tensor([[[1.0]], [[10.0]]])
    product = operators.segment_addmm(None, torch.ones(3, 1), matrices, ids, 2)
    assert product.tolist() == [[1], [10], [10]]
