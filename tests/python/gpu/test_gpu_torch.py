"""PyTorch's tensors, streams, memory and graphs."""

import pytest
import torch
from gpu_support import attention_step, inputs_on, kernels_of, needs_gpu

import oarlock
from support import run_python

pytestmark = needs_gpu


def step_on(device):
    x, src, dst = inputs_on(device)
    return attention_step(x, oarlock.Graph(src, dst, 500), src)


def test_the_values_are_the_cpus_and_the_bits_repeat():
    for result, repeat, expected in zip(*map(step_on, ["cuda", "cuda", "cpu"]), strict=True):
        assert result.is_cuda and torch.equal(result, repeat)
        torch.testing.assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-3)


def test_work_is_queued_on_the_current_stream():
    x, src, dst = inputs_on("cuda")
    graph = oarlock.Graph(src, dst, 500)
    for _ in range(3):  # to load a kernel is to wait for the device
        expected = oarlock.aggregate(x.detach(), graph)
    late = torch.zeros_like(expected)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(2_000_000_000)
        late.copy_(x.detach())  # work on any other stream would still find zeros
        result = oarlock.aggregate(late, graph)
        assert not stream.query(), "the call must not wait"
    stream.synchronize()
    assert torch.equal(result, expected)


def test_results_are_in_pytorchs_memory():
    x = torch.ones(1 << 20, device="cuda")
    before = torch.cuda.memory_allocated()
    padded = oarlock.pad(x, [(1, 1)])
    assert torch.cuda.memory_allocated() >= before + 4 * len(padded)
    with pytest.raises(MemoryError):
        oarlock.pad(x, [(0, 1 << 38)])
    assert oarlock.sum(x).item() == len(x)


def test_a_training_step_is_captured_and_replayed():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x, src, dst = inputs_on("cuda")
        graph = oarlock.Graph(src, dst, 500)
        expected = attention_step(x, graph, src)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=stream):
        results = attention_step(x, graph, src)
    captured.replay()
    assert all(map(torch.equal, results, expected))
    src[0] = 999
    captured.replay()
    with pytest.raises(IndexError, match="index had 999"):
        oarlock.check_errors()


def test_a_bad_index_leaves_the_device_usable():
    x = torch.arange(3.0, device="cuda")
    with pytest.raises(IndexError, match=r"index\[1\] is 12"):
        oarlock.gather(x, torch.tensor([0, 12], device="cuda"))
    with pytest.raises(ValueError, match="index is on cpu"):
        oarlock.gather(x, torch.tensor([0]))
    assert oarlock.gather(x, [2]).tolist() == [2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("sizes", [(256, 128, 64), (1, 33, 7), (1001, 3, 5)], ids=str)
def test_cublaslt_multiplies(dtype, sizes):
    m, k, n = sizes
    bias, x, y = (torch.randn(each, dtype=dtype, device="cuda") for each in [n, (m, k), (n, k)])
    expected = torch.addmm(bias.double(), x.double(), y.double().T).to(dtype)
    torch.testing.assert_close(oarlock.addmm(bias, x, y.T), expected, rtol=2e-2, atol=1e-3)
    assert oarlock.blas_fallbacks() == 0


def test_the_deterministic_mode_changes_no_bit():
    expected = step_on("cuda")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        results = step_on("cuda")
        x, src, _ = inputs_on("cuda")
        x, ids = x.detach(), src[:500]
        kernels = kernels_of(lambda: oarlock.segment_reduce(x, ids, size=500))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, results, expected))
    # That mode fills each new block: the result, the sort's and the fold's.
    assert sum("FillFunctor" in name for name in kernels) == 3, kernels


def test_a_fault_of_the_device_is_not_taken_for_a_lack_of_memory():
    program = """
import torch, oarlock
x = torch.ones(4, device="cuda")
try:
    x[torch.tensor([9], device="cuda")].cpu()
except RuntimeError:
    oarlock.pad(x, [(0, 1 << 28)])
"""
    last_error = run_python(program, status=1).stderr.rpartition("During handling")[2]
    assert (
        "RuntimeError: allocate: cuda:0 failed" in last_error and "device-side assert" in last_error
    )
