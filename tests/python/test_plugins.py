"""The example plug-in, the conformance program, and the demo on other devices."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock
from support import BUILD, ROOT, run, run_python

EXAMPLE = BUILD / "examples/plugin/libnpu.so"
FAULTY = BUILD / "tests/cpp/libfaulty.so"
CONFORMANCE = BUILD / "tests/cpp/oarlock-conformance"


def verdicts_in(result):
    rows = re.findall(r"^(.+?) +(\S+) +(passed|failed|unsupported) ", result.stdout, re.MULTILINE)
    return {(operator, dtype): verdict for operator, dtype, verdict in rows}


def test_the_example_builds_outside_the_tree_and_passes_the_installed_program(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source")
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_BUILD_TYPE=Release")
    run("cmake", "-S", source, "-B", build, *options, "-DCMAKE_C_FLAGS=-Wpedantic -Werror")
    run("cmake", "--build", build)
    program = prefix / "bin/oarlock-conformance"
    verdicts = verdicts_in(run(program, build / "libnpu.so", "--scale", 0.5))
    assert {verdicts[key] for key in verdicts if key[1] in ("float16", "float32")} == {"passed"}
    assert verdicts["addmm", "float16"] == verdicts["scatter", "int32"] == "passed"
    assert {verdicts[key] for key in verdicts if key[1] == "float64"} == {"unsupported"}
    assert verdicts_in(run(program, "opencl:0", "--only", "gather", "--case", 0))


def test_conformance_catches_a_wrong_kernel_and_says_how_to_repeat_it():
    fault = {"OARLOCK_TEST_FAULT": "wrong scatter"}
    result = run(CONFORMANCE, FAULTY, "--scale", 0.05, status=1, **fault)
    verdicts = verdicts_in(result)
    assert verdicts["scatter", "float32"] == "failed"
    assert verdicts["gather", "float32"] == verdicts["addmm", "float32"] == "passed"
    repeat = result.stderr.splitlines()[0].split()
    assert "but should be" in run(CONFORMANCE, FAULTY, *repeat, status=1, **fault).stderr
    run(CONFORMANCE, FAULTY, *repeat)


def test_refused_float32_work_is_unsupported_and_slots_past_the_size_are_not_read():
    result = run(CONFORMANCE, FAULTY, "--scale", 0.05, OARLOCK_TEST_FAULT="short table, no gemm")
    assert verdicts_in(result)["addmm", "float32"] == "unsupported"
    assert verdicts_in(result)["aggregate", "float32"] == "passed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "usage:"),
        (("libnpu.so",), "names no folder"),
        ((FAULTY,), "has no devices"),
        ((EXAMPLE, "--scale", "0"), "--scale must be above 0"),
        ((EXAMPLE, "--only", "nothing"), 'no family "nothing"'),
    ],
)
def test_conformance_names_a_bad_argument(arguments, cause):
    assert cause in run(CONFORMANCE, *arguments, status=2, OARLOCK_TEST_FAULT="no devices").stderr


def test_opencl_passes_as_a_gpu_with_no_float64():
    verdicts = verdicts_in(run(CONFORMANCE, "opencl", "--scale", 0.05, OARLOCK_OPENCL_PLAIN="1"))
    assert verdicts["sum", "float64"] == "unsupported"
    assert verdicts["sum", "float32"] == "passed"


@pytest.mark.parametrize("options", [("opencl",), ("npu", "--plugin", EXAMPLE)])
def test_the_demo_learns_on_another_device(options):
    text = run(BUILD / "examples/gcn/gcn", "--device", *options).stdout
    assert f"on {options[0]}:0" in text
    assert float(re.search(r"test accuracy ([\d.]+)%", text)[1]) > 80


def test_python_loads_a_plug_in_and_hears_its_errors(monkeypatch):
    monkeypatch.chdir(EXAMPLE.parent)
    with pytest.raises(ValueError, match="names no folder"):
        oarlock.load_backend(EXAMPLE.name)
    assert oarlock.load_backend(Path(EXAMPLE.name)) == oarlock.load_backend(str(EXAMPLE))
    assert "npu:0" in oarlock.devices()
    x = oarlock.to_device(np.float16([[1, 2], [3, 4]]), "npu:0")
    assert oarlock.sum(x, axis=0).numpy().tolist() == [4, 6]
    with pytest.raises(RuntimeError, match="npu:0 does not support float64"):
        oarlock.to_device([1.0], "npu:0")
    monkeypatch.setenv("NPU_FAIL", "gemm")
    with pytest.raises(RuntimeError, match="addmm: npu:0 failed with code 507011: the compute"):
        oarlock.addmm(None, x, x)


def test_half_a_plug_in_is_an_error_and_not_a_crash(tmp_path):
    (tmp_path / "half.so").write_bytes(EXAMPLE.read_bytes()[:5000])
    with pytest.raises(ValueError, match="is cut short, at 5000 bytes"):
        oarlock.load_backend(tmp_path / "half.so")


def test_a_shipped_plug_in_that_cannot_load_costs_only_its_device(tmp_path):
    package = shutil.copytree(Path(oarlock.__file__).parent, tmp_path / "oarlock")
    plugin = package / "oarlock-backends/opencl.so"
    plugin.write_bytes(plugin.read_bytes().replace(b"libOpenCL.so.1", b"libAbsent.so.1"))
    script = "import oarlock; print(oarlock.devices()); oarlock.to_device([1], 'opencl:0')"
    result = run_python(script, status=1, PYTHONPATH=str(tmp_path))
    assert result.stdout == "['cpu']\n"
    assert "libAbsent.so.1: cannot open" in result.stderr
