"""JAX's arrays."""

import pytest

import oarlock

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


def test_results_are_jaxs():
    x = jax.numpy.arange(6, dtype="float32").reshape(3, 2)
    total = oarlock.segment_reduce(x, jax.numpy.asarray([1, 0, 1]))
    assert type(total) is type(x)
    assert total.tolist() == [[2, 3], [4, 6]]


@jax.jit
def read_late(square, values):
    for _ in range(8):
        square = square @ square
    return values + square[0, 0]


def test_a_result_lasts_while_a_queued_kernel_needs_it():
    square = jax.numpy.zeros((8192, 8192))
    ones, twos = (jax.numpy.full(1 << 20, value, "float32") for value in (1, 2))
    for _ in range(4):
        result = oarlock.pad(ones, [(0, 0)])
        late = read_late(square, result)
        del result
        oarlock.pad(twos, [(0, 0)])  # it would take the same memory
        assert (late == 1).all()


def test_an_input_that_is_still_being_computed_is_waited_for():
    square, ones = jax.numpy.zeros((8192, 8192)), jax.numpy.ones(1 << 20)
    for turn in range(4):
        assert oarlock.sum(read_late(square, ones * turn)).item() == turn << 20
