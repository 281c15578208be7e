"""CuPy's arrays and streams."""

import gc

import pytest

import oarlock

cupy = pytest.importorskip("cupy")


def test_results_are_cupys():
    x = cupy.arange(6, dtype="float32").reshape(3, 2)
    total = oarlock.segment_reduce(x, cupy.asarray([1, 0, 1]))
    assert type(total) is type(x)
    assert total.tolist() == [[2, 3], [4, 6]]
    assert oarlock.addmm(None, x, x.T).tolist() == [[1, 3, 5], [3, 13, 23], [5, 23, 41]]
    assert oarlock.blas_fallbacks() == 0


def test_results_and_plans_outlive_their_stream():
    x, ids = cupy.arange(3, dtype="float32"), cupy.asarray([2, 0])
    for _ in range(100):
        with cupy.cuda.Stream():
            groups = oarlock.Groups(ids, 3)
            taken = oarlock.gather(x, groups)
        gc.collect(0)
        assert taken.tolist() == oarlock.gather(x, groups).tolist() == [2, 0]
        del groups, taken
    oarlock.check_errors()
