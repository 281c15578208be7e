"""Inputs at the edge of a type's range."""

import numpy as np
import pytest
import torch

import oarlock

HUGE = np.array([1, 2**63 + 5], np.uint64)
X = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("call", "skipped"),
    [
        (lambda **mode: oarlock.gather(X, HUGE, **mode), [2, 0]),
        (lambda **mode: oarlock.gather(torch.tensor(X), torch.tensor(HUGE), **mode), [2, 0]),
        (lambda **mode: oarlock.gather_nd(X, HUGE[:, None], **mode), [2, 0]),
        (lambda **mode: oarlock.scatter(X, HUGE, 7, **mode), [1, 7, 4]),
        (lambda **mode: oarlock.segment_reduce(X[:2], HUGE, **mode), [0, 1]),
        (lambda **mode: oarlock.embedding_bag(X, HUGE, [0, 2], **mode), [2]),
        (lambda **mode: oarlock.Groups(HUGE, 2, **mode).ids, [1, -1]),
        (lambda **mode: oarlock.Graph([0, 0], HUGE, 2, **mode).dst.ids, [1, -1]),
    ],
)
def test_an_index_past_int64_is_named_or_skipped(call, skipped):
    with pytest.raises(IndexError, match=f"has {HUGE[1]}, which is past int64"):
        call()
    assert call(out_of_range="skip").tolist() == skipped


def test_offsets_past_int64_are_refused():
    with pytest.raises(ValueError, match=f"offsets has {2**63}"):
        oarlock.Groups.from_offsets(np.array([0, 2**63], np.uint64))


def test_partial_results_overflow_as_in_numpy_and_float64_is_the_way_out():
    large, factors = np.full(4, 3e38, np.float32), np.array([1e200, 1e200, 0])
    with np.errstate(all="ignore"):
        assert oarlock.mean(large) == large.mean() == np.inf
        assert np.isnan([oarlock.prod(factors), factors.prod()]).all()
    assert oarlock.mean(large, dtype=np.float64) == large[0]
    assert oarlock.prod(np.array([3e38, 3e38, 0], np.float32)) == 0
