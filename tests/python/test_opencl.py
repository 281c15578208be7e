"""The OpenCL back end from Python. The C++ case list checks its values."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock
from support import run_python

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def moved(array):
    return oarlock.to_device(array, "opencl:0")


def test_operators_take_and_return_device_arrays():
    x, ids = moved(X.T), moved([2, 0, 2, 1])
    total = oarlock.segment_reduce(x, ids, axis=1)
    assert (total.device, total.dtype, total.shape) == ("opencl:0", "float32", (3, 3))
    assert total.numpy().tolist() == [[3, 9, 6], [4, 10, 8], [5, 11, 10]]
    assert oarlock.scatter(x, moved([0]), -1, out=x) is x
    assert x.numpy()[0].tolist() == [-1] * 4
    assert pickle.loads(pickle.dumps(total)).numpy().tolist() == total.numpy().tolist()
    assert moved(torch.ones(0, 2, dtype=torch.float16)).numpy().shape == (0, 2)


def test_plans_are_built_on_the_device_or_moved_there():
    for groups in (oarlock.Groups(moved([1, 0, 1, 1])), oarlock.Groups([1, 0, 1, 1]).to("opencl")):
        assert groups.order.numpy().tolist() == [1, 0, 2, 3]
        assert groups.to("cpu").counts.tolist() == [1, 3]
    graph = oarlock.Graph(torch.tensor([0, 3]), torch.tensor([1, 1]), 4).to("opencl:0")
    assert oarlock.aggregate(moved(X), graph).numpy()[1].tolist() == [9, 11, 13]


def test_threads_share_the_device():
    x = moved(X)

    def row_sum(row):
        return oarlock.sum(oarlock.gather(x, moved([row % 4]))).numpy().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(row_sum, range(200))) == X.sum(1).tolist() * 50


def test_what_cannot_be_done_is_named():
    x = moved(X)
    with pytest.raises(IndexError, match=r"gather: index\[1\] is 4, but axis 0 of x has size 4"):
        oarlock.gather(x, moved([0, 4]))
    with pytest.raises(ValueError, match="index is on cpu, but another argument is on opencl:0"):
        oarlock.gather(x, [0])
    with pytest.raises(TypeError, match="one framework"):
        oarlock.gather(x, np.array([0]))
    with pytest.raises(TypeError, match=r"numpy\(\) makes a copy"):
        np.asarray(x)
    with pytest.raises(ValueError, match="being differentiated"):
        moved(torch.ones(2, requires_grad=True))


def test_nothing_is_loaded_until_a_device_is_asked_for():
    loaded = "print('opencl.so' in open('/proc/self/maps').read())"
    calls = "oarlock.sum([1]); oarlock.check_errors(); oarlock.empty_cache()"
    result = run_python(f"import oarlock; {calls}; {loaded}; oarlock.devices(); {loaded}")
    assert result.stdout.split() == ["False", "True"]


def test_a_forked_child_gets_an_error_and_keeps_the_cpu():
    result = run_python("""
import os, signal, oarlock
x = oarlock.to_device([1, 2], "opencl:0")
if os.fork() == 0:
    signal.alarm(60)
    oarlock.check_errors()
    print(oarlock.sum([3, 4]), flush=True)
    oarlock.sum(x)
os.wait()
print(oarlock.sum(x).numpy())
""")
    assert result.stdout.split() == ["7", "3"]
    assert "OpenCL does not survive a fork" in result.stderr


def test_a_process_may_end_while_the_driver_is_compiling(tmp_path):
    script = """
import numpy, oarlock
x = oarlock.to_device(numpy.ones((50, 50), "float32"), "opencl:0")
oarlock.logsumexp(x)
oarlock.pad(x, [(1, 1), (1, 1)])
"""
    run_python(script, status=0, POCL_CACHE_DIR=str(tmp_path))


def test_a_thin_product_need_not_fit_in_one_buffer_once_it_is_padded():
    script = """
import numpy as np, oarlock
for m, k, n in [(700_001, 33, 33), (33, 700_001, 33), (33, 33, 700_001)]:
    draw = np.random.default_rng(0).integers
    bias, x, y = (draw(-1, 2, shape, "int8").astype("float32") for shape in [n, (m, k), (k, n)])
    got = oarlock.addmm(*(oarlock.to_device(a, "opencl:0") for a in (bias, x, y)), beta=3)
    print(np.array_equal(got.numpy(), 3 * bias + x @ y))
"""
    assert run_python(script, POCL_MEMORY_LIMIT="1").stdout.split() == ["True"] * 3


def test_with_no_driver_there_is_only_the_cpu(tmp_path):
    script = "import oarlock; print(oarlock.devices()); oarlock.to_device([1], 'opencl:0')"
    result = run_python(script, status=1, OCL_ICD_VENDORS=str(tmp_path))
    assert result.stdout == "['cpu']\n"
    assert "the opencl back end found no driver" in result.stderr
