"""The CUDA back end from Python: on the stand-in. The tests that need a GPU are in `gpu/`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oarlock
from support import run_python

PACKAGE = Path(oarlock.__file__).parent
STAND_IN = PACKAGE.parents[1] / "tests/cuda_stand_in/cuda_stand_in.so"


@pytest.mark.skipif(not STAND_IN.exists(), reason="the stand-in is not built")
def test_gpu_arrays_on_the_stand_in():
    checks = Path(__file__).with_name("stand_in_checks.py")
    command = [sys.executable, "-m", "pytest", "--quiet", "--noconftest", checks]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(
    not (PACKAGE / "oarlock-backends/cuda.so").exists(), reason="nvcc was not found"
)
def test_the_back_end_loads_only_when_named_and_needs_no_driver():
    script = """
import oarlock
assert "cuda.so" not in open("/proc/self/maps").read()
try:
    print(oarlock.to_device([1], "cuda").device)
except ValueError as error:
    print(error)
assert "libcublasLt" not in open("/proc/self/maps").read()
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said == "cuda:0\n" or "the cuda back end found no driver or no device" in said


@pytest.mark.skipif(not STAND_IN.exists(), reason="the stand-in is not built")
def test_cublaslt_is_found_where_pip_puts_it(tmp_path):
    """The stand-in is its own cuBLASLt. A second copy of it plays the one that pip installs."""
    backend = tmp_path / "oarlock/oarlock-backends/cuda.so"
    library = tmp_path / "nvidia/cu13/lib" / STAND_IN.name
    for path in (backend, library):
        path.parent.mkdir(parents=True)
        shutil.copy(STAND_IN, path)
    script = """
import sys, oarlock
oarlock.load_backend(sys.argv[1])
one = oarlock.to_device([[1.0]], "cuda")
oarlock.addmm(None, one, one)
print(open("/proc/self/maps").read())
"""
    assert str(library) in run_python(script, backend).stdout


def test_operators_that_compiled_code_calls_stay_out_of_cuda_graphs():
    from oarlock._torch.steps import STEP_OPERATORS

    for operator in (*STEP_OPERATORS.values(), torch.ops.oarlock.native_edge_ids.default):
        assert torch.Tag.cudagraph_unsafe in operator.tags


def test_pytorchs_precision_setting_is_read():
    from oarlock._torch import TORCH

    assert not TORCH.allows_tf32()
    torch.set_float32_matmul_precision("high")
    try:
        assert TORCH.allows_tf32()
    finally:
        torch.set_float32_matmul_precision("highest")
