"""Times Oarlock on a GPU beside PyTorch and the device's limit, by the method of `run.py`."""

# ruff: noqa: E402
import argparse
import dataclasses
import functools
import re
import sys
import types
import warnings

import torch

# The shared modules name Paddle, which is no peer here and may not be installed.
sys.modules["paddle"] = types.ModuleType("paddle")
vars(sys.modules["paddle"]).update(Tensor=(), from_dlpack=lambda _: None)

import oarlock
import report
import timing
from gpu_cases import deterministic_cases, gpu_cases, sizes
from workload import Case, Workload


def _on(device: torch.device, case: Case) -> Case:
    def build() -> Workload:
        with device:  # not while timing, since it slows each of PyTorch's calls
            return dataclasses.replace(case.build(), numpy={}, paddle={}, torch_scatter={})

    return dataclasses.replace(case, build=build)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries out the benchmark itself")
    parser.add_argument(
        "--only", default="", help="a pattern for 'default family name' or 'deterministic ...'"
    )
    parser.add_argument("--scale", type=float, default=1, help="of 1M indices and 60,000 rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-compile", action="store_true", help="leaves out torch.compile")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # PyTorch announces which of its parts are beta
    torch.manual_seed(options.seed)
    device, card = torch.device(options.device), options.device
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)  # the timer waits for the current device
        card = torch.cuda.get_device_name()
    with device:
        measure = functools.partial(timing.measure_machine, sizes(options.scale)[2])
        single, half = measure(torch.float32), measure(torch.bfloat16)
    print(
        f"{card}, PyTorch {torch.__version__}; copy {single.bytes_per_second / 1e9:.0f} GB/s, "
        f"GEMM {single.operations_per_second / 1e12:.3g} TFLOP/s in float32 "
        f"and {half.operations_per_second / 1e12:.3g} in bfloat16"
    )

    torch.utils.deterministic.fill_uninitialized_memory = False
    for mode, cases in (("default", gpu_cases), ("deterministic", deterministic_cases)):
        torch.use_deterministic_algorithms(mode == "deterministic")
        results = []
        for case in cases(options.scale):
            if not re.search(options.only, f"{mode} {case.family} {case.name}"):
                continue
            if not results:
                print(f"\nPyTorch in its {mode} mode\n\n{report.HEADER}")
            machine = half if "bf16" in case.name else single
            results.append(timing.time_case(_on(device, case), machine, not options.no_compile))
            oarlock.check_errors()
            print(report.row(results[-1]), flush=True)
        if results:
            print(f"\n{report.summary(results)}")


if __name__ == "__main__":
    main()
