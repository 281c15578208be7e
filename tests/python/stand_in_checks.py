"""GPU arrays from Python, on the CUDA stand-in.

`test_cuda.py` runs these in a process of their own, since the stand-in must load before the shipped
back end of its name.
"""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest

import oarlock
from mock_gpu import CPU, CUDA, Array, Tensor, cupy, gpu, state

ROWS = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
on_every_kind = pytest.mark.parametrize("kind", [Tensor, cupy.ndarray, Array])


@pytest.fixture(autouse=True)
def side_stream():
    state.stream, state.asked_for = gpu.create_stream(), []
    yield
    oarlock.check_errors()


@on_every_kind
def test_results_are_of_the_same_kind_and_device(kind):
    x = kind(ROWS, np.float32)
    total = oarlock.segment_reduce(x, kind([1, 0, 1]))
    assert (type(total), total.device) == (kind, (CUDA, 0))
    assert total.tolist() == [[3, 4], [6, 8]]
    assert oarlock.gather(kind(x.host.T), [2, 0], axis=1).tolist() == [[5, 1], [6, 2]]
    assert oarlock.gather(x, kind([2], np.uint16)).tolist() == [[5, 6]]
    assert oarlock.scatter(x, kind([0]), [[7, 8]], out=x) is x
    assert x.tolist()[0] == [7, 8]
    assert oarlock.Groups(kind([1, 0, 1])).order.tolist() == [1, 0, 2]


@pytest.mark.parametrize("kind", [Tensor, cupy.ndarray])
def test_a_call_with_a_plan_is_queued_on_the_current_stream(kind):
    groups = oarlock.Groups(kind([1, 0, 1]), 2)
    gpu.synchronize(state.stream)
    waits = gpu.waits()
    total = oarlock.segment_reduce(kind(ROWS), groups)
    assert gpu.waits() == waits
    assert gpu.backlog(state.stream) > 0
    assert total.tolist() == [[3, 4], [6, 8]]
    assert set(state.asked_for) <= {-1}


def test_a_library_that_names_no_stream_gets_finished_results():
    total = oarlock.sum(Array(ROWS), axis=0)
    assert total.host.tolist() == [9, 12]
    assert state.asked_for == [None]


def test_all_memory_is_the_frameworks():
    gc.collect()
    ours, theirs = gpu.bytes_in_use(), state.live_blocks
    graph = oarlock.Graph(Tensor([0, 2]), Tensor([1, 1]), 3)
    total = oarlock.aggregate(Tensor(ROWS), graph.reversed())
    assert total.tolist() == [[3, 4], [0, 0], [3, 4]]
    assert gpu.bytes_in_use() == ours
    assert state.live_blocks > theirs
    del graph, total
    assert state.live_blocks == theirs


def test_the_frameworks_lack_of_memory_is_a_memory_error(monkeypatch):
    monkeypatch.setattr(state, "refusal", b"CUDA out of memory. Tried to allocate 2.00 MiB.")
    with pytest.raises(MemoryError, match="sum: cuda:0 has no room for 8 bytes"):
        oarlock.sum(Tensor(ROWS))


@pytest.mark.parametrize("blocks_left", [0, 1], ids=["result", "scratch"])
def test_another_failure_of_the_allocator_keeps_its_cause(monkeypatch, blocks_left):
    monkeypatch.setattr(state, "refusal", b"CUDA error: an illegal memory access")
    monkeypatch.setattr(state, "blocks_left", blocks_left)
    with pytest.raises(RuntimeError, match=r"cuda:0 failed: .* illegal memory access"):
        oarlock.segment_reduce(Tensor(ROWS), Tensor([1, 0, 1]), size=2)


def test_results_and_plans_keep_their_stream_alive():
    class Stream:
        ptr = gpu.create_stream()

    state.cupy_stream = Stream()
    destroyed = weakref.finalize(state.cupy_stream, gpu.destroy_stream, Stream.ptr)
    groups = oarlock.Groups(cupy.ndarray([2, 0]), 3)
    taken = oarlock.gather(cupy.ndarray(ROWS), groups)
    state.cupy_stream = None
    del groups
    assert destroyed.alive
    taken.host = None  # which holds the result
    assert not destroyed.alive


def test_products_that_cublaslt_refuses_are_counted():
    before = oarlock.blas_fallbacks()
    for columns, refusals in ((4, 0), (5, 1)):  # the stand-in refuses 5
        product = oarlock.addmm(None, Tensor(ROWS), Tensor(np.ones((2, columns))))
        assert product.tolist() == [[total] * columns for total in (3, 7, 11)]
        assert oarlock.blas_fallbacks() == before + refusals


def test_addmm_follows_the_frameworks_precision(monkeypatch):
    fine, one = Tensor([[1 + 2**-12]], np.float32), Tensor([[1]], np.float32)
    assert oarlock.addmm(None, fine, one).tolist() == [[1 + 2**-12]]
    monkeypatch.setattr(state, "tf32", True)
    assert oarlock.addmm(None, fine, one).tolist() == [[1]]


@on_every_kind
def test_a_bad_index_raises_now_or_when_asked(kind):
    x, index = kind([1.0, 2.0]), kind([1, 5])
    with pytest.raises(IndexError, match=r"gather: index\[1\] is 5, but axis 0 of x has size 2"):
        oarlock.gather(x, index)
    first, second = oarlock.gather(x, index, out_of_range="defer").tolist()
    assert first == 2 and math.isnan(second)
    with pytest.raises(IndexError, match="gather: index had 5"):
        oarlock.check_errors()


@pytest.mark.parametrize("device", [(CPU, 0), (CUDA, 1)])
def test_devices_do_not_mix(device):
    with pytest.raises(ValueError, match=r"gather: index is on c.*, but another .* cuda:0"):
        oarlock.gather(Tensor(ROWS), Tensor([0], device=device))
    with pytest.raises(ValueError, match=r'x is on a device that no .* no device "cuda:2"'):
        oarlock.sum(Tensor(ROWS, device=(CUDA, 2)))


def test_views_of_one_buffer_are_seen_to_overlap():
    memory = np.arange(2000.0)
    oarlock.slice(Tensor(memory[:-1]), [0], [0], [None], out=Tensor(memory[1:]))
    gpu.synchronize(state.stream)
    assert memory.tolist() == [0, *range(1999)]


def test_an_array_that_is_not_aligned_is_refused():
    odd = np.zeros(17, np.uint8)[1:].view(np.float32)
    with pytest.raises(ValueError, match="sum: x is not aligned"):
        oarlock.sum(Tensor(odd))


def test_plans_and_arrays_move_between_devices():
    groups = oarlock.Groups(Tensor([1, 0, 1], device=(CPU, 0))).to("cuda:0")
    assert (type(groups.counts), groups.counts.device) == (Tensor, (CUDA, 0))
    assert oarlock.Groups(cupy.ndarray([1, 0, 1])).to("cpu").counts.tolist() == [1, 2]
    total = oarlock.sum(Tensor(ROWS), axis=1)
    assert oarlock.to_device(total, "cpu").tolist() == [3, 7, 11]
    own = oarlock.sum(oarlock.to_device(total, "cuda:0"))
    assert pickle.loads(pickle.dumps(own)).numpy() == 21
