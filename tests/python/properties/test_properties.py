"""One round of every property, with a fixed seed. `soak.py` runs many more."""

import pytest

import oarlock
from properties.families import FAMILIES
from properties.runner import PROPERTIES, run_case

FUSED = ["aggregate", "edge_dot", "embedding_bag", "segment_addmm", "segment_softmax"]
RUN_TIME = {"check_errors", "devices", "empty_cache", "load_backend", "num_threads", "to_device"}
RUN_TIME |= {"blas_fallbacks", "set_num_threads", "set_simd_target", "simd_targets"}


def test_every_public_operator_has_a_property():
    operators = {name for name in oarlock.__all__ if name[0].islower()} - RUN_TIME
    assert operators == {*FAMILIES, "embedding_bag_grad", "var_mean"}  # which `calls.py` has


@pytest.mark.parametrize("name", [name for name, each in PROPERTIES.items() if each.share > 0])
def test_property(name):
    for seed in range(PROPERTIES[name].share):
        run_case(name, seed)


@pytest.mark.parametrize("operator", FUSED)
@pytest.mark.parametrize("tracer", ["compile", "export"])
def test_a_traced_program_has_the_same_gradients(tracer, operator):
    sizes = {"count": 6, "extent": 3, "sources": 4, "inner": (2, 3), "m": 5, "k": 2, "n": 3}
    run_case(f"{tracer}/{operator}", 0, decomposed=True, dtype="float64", **sizes)


@pytest.mark.parametrize(
    ("name", "operator", "wrong"),
    [
        (
            "result/sum",
            "sum",
            lambda right, x, *a, **k: right(x.astype("float16").astype(x.dtype), *a, **k),
        ),
        ("result/edge_dot", "edge_dot", lambda right, x, y, *a, **k: right(x, y[::-1], *a, **k)),
        ("gradient/pad", "pad", lambda right, x, *a: right(2 * x - _detached(x), *a)),
        ("adjoint/pad", "pad", lambda right, x, *a: right(2 * x - _detached(x), *a)),
        ("chain", "pad", lambda right, x, *a: right(x + (x - _detached(x)) ** 2, *a)),
    ],
    ids=["lost digits", "other rows", "a gradient", "an adjoint", "a second derivative"],
)
def test_a_planted_fault_is_found(name, operator, wrong, monkeypatch):
    right = getattr(oarlock, operator)
    monkeypatch.setattr(oarlock, operator, lambda *a, **k: wrong(right, *a, **k))
    with pytest.raises(AssertionError, match=r"AssertionError\(.*(is .*, not|tensor)"):
        test_property(name)


def _detached(x):
    return x.detach() if hasattr(x, "detach") else x
