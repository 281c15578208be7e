"""Tensors past 2^31 elements. Those that fill their memory run under `make test-large`."""

import mmap
import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import oarlock
from calls import every_call

COUNT = 2**31 + 2**13
ROWS, WIDTH = COUNT // 1024, 1024
MAP_NORESERVE = 0x4000


def lazy_zeros(shape, dtype):
    """It has pages only where it is written."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
    return np.frombuffer(memory, dtype).reshape(shape)


def spread(array, axis):
    """The same values, with more than 2^31 elements between neighbours on the axis."""
    if array.ndim == 0:
        return array
    rows = np.moveaxis(array, axis, 0)
    far = lazy_zeros((len(rows), COUNT), array.dtype)[:, : rows[0].size].reshape(rows.shape)
    far[...] = rows
    return np.moveaxis(far, 0, axis)


def repeated(value, shape, dtype):
    return np.broadcast_to(np.array(value, dtype), shape)


@pytest.mark.parametrize("axis", [0, -1])
@every_call
def test_operators_and_gradients_reach_far_elements(call, axis):
    def results(place):
        def tensor(values):
            return torch.from_numpy(place(np.array(values)))

        inputs = [tensor(array).requires_grad_() for array in call.arrays()]
        result = call.ours(tensor, *inputs)
        return result, *torch.autograd.grad(result, inputs, tensor(result.detach().numpy()))

    torch.testing.assert_close(results(lambda x: spread(x, axis)), results(lambda x: x))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_the_last_rows_of_a_tall_table(index_type):
    table = lazy_zeros((ROWS, WIDTH), np.float32)
    row = np.arange(WIDTH, dtype=np.float32) % 7
    last = np.array([ROWS - 1] * 2, index_type)
    oarlock.scatter(table, last, row, reduce="sum", out=table)
    oarlock.slice_assign(table, row, [0], [-2], [-1], out=table)
    assert_array_equal(table[-3:], [0 * row, row, 2 * row])

    graph = oarlock.Graph(last, np.zeros(2, index_type), ROWS, 1)
    offsets = np.array([0, 2], index_type)
    assert_array_equal(oarlock.gather(table, last), [2 * row] * 2)
    assert_array_equal(oarlock.aggregate(table, graph), [4 * row])
    assert_array_equal(oarlock.edge_dot(table, row[None], graph), [2 * row @ row] * 2)
    assert_array_equal(oarlock.embedding_bag(table, last, offsets, "max"), [2 * row])
    sparse = oarlock.embedding_bag_grad(row[None], table, last, offsets)
    assert_array_equal(sparse.rows, [ROWS - 1])
    assert_array_equal(sparse.values, [2 * row])


def test_the_last_places_of_a_long_vector():
    x = lazy_zeros((COUNT,), np.int32)
    oarlock.scatter(x, np.array([-1, -1], np.int32), np.int32(3), reduce="sum", out=x)
    oarlock.put_along_axis(x, np.array([COUNT - 2]), np.int32(5), 0, out=x)
    assert_array_equal(x[-3:], [0, 5, 6])
    assert_array_equal(oarlock.take_along_axis(x, np.array([-2, -1], np.int32), 0), [5, 6])
    assert_array_equal(oarlock.gather_nd(x.reshape(ROWS, WIDTH), [[ROWS - 1, WIDTH - 1]]), [6])
    assert_array_equal(oarlock.slice(x, [0], [None], [None], [-(2**31)]), [6, 0])


def test_a_product_of_far_rows_into_far_rows():
    x = spread(np.arange(12, dtype=np.float32).reshape(3, 4), 0)
    out = spread(np.zeros((3, 3), np.float32), 0)
    assert_array_equal(oarlock.addmm(None, x, x.T, out=out), x.copy() @ x.copy().T)


class TestWholeTensors:
    """Each needs up to 5 GB."""

    __test__ = "OARLOCK_TEST_LARGE" in os.environ

    @pytest.fixture(autouse=True)
    def free_memory(self):
        yield
        oarlock.empty_cache()

    @staticmethod
    def assert_rows(result, usual, last):
        """Compared as bytes and in pieces, which is quick and needs no second tensor."""
        assert result.size > 2**31
        rows = result.reshape(ROWS, WIDTH)
        assert_array_equal(rows[-1], last)
        expected = np.full(WIDTH, usual, result.dtype).view(np.uint64)
        for first in range(0, ROWS - 1, 4096):
            assert (rows[:-1][first : first + 4096].view(np.uint64) == expected).all()

    @staticmethod
    def marked(dtype, mark=3):
        x = lazy_zeros((ROWS, WIDTH), dtype)
        x[-1] = mark
        return x

    #: 0, but for a 1 at the end.
    ids = (np.arange(ROWS) == ROWS - 1).astype(np.int32)

    def test_gather_of_rows(self):
        table = np.repeat(np.array([[7], [9]], np.uint8), WIDTH, 1)
        self.assert_rows(oarlock.gather(table, self.ids), 7, 9)

    def test_gather_of_elements(self):
        index = self.marked(np.int32, 1).reshape(-1)
        self.assert_rows(oarlock.gather(np.array([7, 9], np.uint8), index), 7, 9)

    def test_a_bad_index_at_the_far_end_is_named(self):
        index = lazy_zeros((COUNT,), np.int32)
        index[-1] = 2
        with pytest.raises(IndexError, match=rf"index\[{COUNT - 1}\] is 2"):
            oarlock.gather(np.array([7, 9], np.uint8), index)

    def test_scatter_into_a_new_table(self):
        x = repeated(7, (ROWS, WIDTH), np.uint8)
        self.assert_rows(oarlock.scatter(x, [ROWS - 1], np.uint8(9)), 7, 9)

    def test_scatter_of_elements(self):
        index = self.marked(np.int32, 1).reshape(-1)
        counts = oarlock.scatter(np.zeros(2, np.int64), index, np.int64(1), reduce="sum")
        assert_array_equal(counts, [COUNT - WIDTH, WIDTH])

    def test_slice_and_pad(self):
        x = self.marked(np.uint8)
        self.assert_rows(oarlock.slice(x, [1], [None], [None], [-1]), 0, 3)
        self.assert_rows(oarlock.pad(x[:-1], [(0, 1), (0, 0)], 5), 0, 5)

    def test_dense_reductions(self):
        x = self.marked(np.uint8)
        assert oarlock.argmax(x) == COUNT - WIDTH
        assert oarlock.any(x)
        assert_array_equal(oarlock.max(x, 0), x[-1])
        assert_array_equal(oarlock.sum(x, 1), self.ids * 3 * WIDTH)
        # A sum reads each of the overlapping windows, but the repeats of a broadcast only once.
        windows = np.lib.stride_tricks.sliding_window_view(np.ones(ROWS + WIDTH - 1, "f4"), WIDTH)
        for ones in (windows, repeated(1, (COUNT,), np.float32)):
            assert (oarlock.sum(ones), oarlock.mean(ones)) == (COUNT, 1)
            assert oarlock.logsumexp(ones) == pytest.approx(1 + np.log(COUNT))

    def test_segments_of_rows(self):
        sums = oarlock.segment_reduce(self.marked(np.float16), self.ids[::-1])
        assert_array_equal(sums, repeated([[3], [0]], (2, WIDTH), np.float16))

    def test_segments_of_elements(self):
        groups = oarlock.Groups.from_offsets([0, 5, COUNT])
        values = self.marked(np.float16).reshape(-1)
        assert_array_equal(oarlock.segment_reduce(values, groups), [0, 3 * WIDTH])
        assert_array_equal(oarlock.segment_reduce(values, groups, "argmax"), [0, COUNT - WIDTH])

    def test_softmax(self):
        groups = oarlock.Groups.from_offsets([*range(0, ROWS - 1, 3), ROWS - 1, ROWS])
        assert (ROWS - 1) % 3 == 0
        self.assert_rows(oarlock.segment_softmax(self.marked(np.float16), groups), 1 / 3, 1)

    def test_aggregate_and_bags(self):
        x = np.repeat(np.array([[7], [9]], np.float16), WIDTH, 1)
        offsets = np.arange(ROWS + 1)
        self.assert_rows(oarlock.aggregate(x, oarlock.Graph.from_csr(offsets, self.ids, 2)), 7, 9)
        self.assert_rows(oarlock.embedding_bag(x, self.ids, offsets, "max"), 7, 9)

    def test_weights_of_every_edge_and_column(self):
        graph = oarlock.Graph(self.ids, self.ids[::-1], 2)
        sums = oarlock.aggregate(
            np.ones((2, WIDTH), np.float16), graph, weight=self.marked(np.float16)
        )
        assert_array_equal(sums, repeated([[3], [0]], (2, WIDTH), np.float16))

    def test_edge_dot(self):
        x = np.repeat(np.array([[2], [3]], np.float16), WIDTH, 1)[..., None]
        self.assert_rows(oarlock.edge_dot(x, x, oarlock.Graph(self.ids, self.ids, 2)), 4, 9)

    def test_products(self):
        x = self.ids.astype(np.float16)[:, None] + 1
        y = np.full((2, 1, WIDTH), 2, np.float16)
        self.assert_rows(oarlock.addmm(None, x, y[0]), 2, 4)
        y[1] = 5
        self.assert_rows(oarlock.segment_addmm(None, x, y, [0, ROWS - 1, ROWS]), 2, 10)
