"""Times Oarlock on a GPU beside PyTorch and the device's limit, by the method of `run.py`."""

# ruff: noqa: E402
import argparse
import collections
import dataclasses
import functools
import multiprocessing
import re
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch

# The shared modules name Paddle, which is no peer here and may not be installed.
sys.modules["paddle"] = types.ModuleType("paddle")
vars(sys.modules["paddle"]).update(Tensor=(), from_dlpack=lambda _: None)

import gpu_switches
import oarlock
import report
import timing
from gpu_cases import deterministic_cases, gpu_cases, sizes
from interfaces import Call
from workload import Case, Workload

_CASE_SECONDS = 60


class Worker:
    """Runs jobs in a child process, and replaces that after a fault, which spoils its GPU."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.pool, self.failures = options, None, 0

    def run(self, name: str, job: Callable[..., Any], *arguments: Any) -> Any:
        self.pool = self.pool or multiprocessing.get_context("fork").Pool(1)
        try:
            return self.pool.apply_async(_run, (self.options, job, arguments)).get(_CASE_SECONDS)
        except Exception as error:
            print(f"{name} failed: {error!r}\n{error.__cause__ or ''}")
            self.pool.terminate()
            self.pool, self.failures = None, self.failures + 1
            return None


def _run(options: argparse.Namespace, job: Callable[..., Any], arguments: Any) -> Any:
    if options.device.type == "cuda":
        torch.cuda.set_device(options.device.index or 0)  # the timer waits for the current device
    torch.manual_seed(options.seed)
    try:
        result = job(options, *arguments)
    except SystemExit as wrong_result:
        raise ValueError(wrong_result) from None
    oarlock.check_errors()
    return result


def _print_kernels(label: str, call: Call, repeats: int = 4) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timing.seconds(call, repeats)
    times: dict[str, list[float]] = collections.defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |run_kernel<|PerThread<|[\w ()]*::|<unnamed>::| ", "", event.name)
            times[name[:48]].append(event.device_time)
    parts = [
        f"{name} {len(each) / repeats:g}x {sum(each) / repeats:.1f}" for name, each in times.items()
    ]
    print(f"    {label}, µs: {'; '.join(parts)}")


def _measure_machine(options: argparse.Namespace) -> tuple[str, timing.Machine, timing.Machine]:
    card = torch.cuda.get_device_name() if options.device.type == "cuda" else "The CPU"
    with options.device:
        measure = functools.partial(timing.measure_machine, sizes(options.scale)[2])
        return card, measure(torch.float32), measure(torch.bfloat16)


def _time_case(
    options: argparse.Namespace, mode: str, case: Case, machine: timing.Machine
) -> timing.Result:
    def build() -> Workload:
        with options.device:  # not while timing, since it slows each of PyTorch's calls
            return dataclasses.replace(case.build(), numpy={}, paddle={}, torch_scatter={})

    torch.use_deterministic_algorithms(mode == "deterministic")
    inspect = _print_kernels if options.profile else None
    on_device = dataclasses.replace(case, build=build)
    return timing.time_case(on_device, machine, options.compile, inspect=inspect)


def _time_switch(options: argparse.Namespace, name: str, build: Any) -> str:
    torch.use_deterministic_algorithms(False)
    with options.device:
        steps = build()
    return gpu_switches.row(name, steps, _print_kernels if options.profile else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", type=torch.device, default="cuda", help="cpu tries out the benchmark itself"
    )
    parser.add_argument("--all", action="store_true", help="times about 100 cases, not 30")
    parser.add_argument(
        "--only",
        default="",
        help="picks from all the cases, by a pattern for 'default FAMILY NAME', "
        "'deterministic FAMILY NAME' or 'switch NAME'",
    )
    parser.add_argument("--scale", type=float, default=1, help="of 4M indices and 500,000 rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="makes torch.compile a peer")
    parser.add_argument("--profile", action="store_true", help="shows kernels, but slows launches")
    options = parser.parse_args()
    everything = options.all or bool(options.only)
    warnings.simplefilter("ignore")  # PyTorch announces which of its parts are beta
    torch.utils.deterministic.fill_uninitialized_memory = False
    worker = Worker(options)
    card, single, half = worker.run("The copy", _measure_machine) or sys.exit(1)
    print(
        f"{card}, PyTorch {torch.__version__}; copy {single.bytes_per_second / 1e9:.0f} GB/s, "
        f"GEMM {single.operations_per_second / 1e12:.3g} TFLOP/s in float32 "
        f"and {half.operations_per_second / 1e12:.3g} in bfloat16"
    )

    for mode, cases in (("default", gpu_cases), ("deterministic", deterministic_cases)):
        results = []
        print(f"\nPyTorch in its {mode} mode\n\n{report.HEADER}")
        for case in cases(options.scale, everything):
            if not re.search(options.only, f"{mode} {case.family} {case.name}"):
                continue
            machine = half if "bf16" in case.name else single
            if result := worker.run(case.name, _time_case, mode, case, machine):
                results.append(result)
                print(report.row(result), flush=True)
        if results:
            print(f"\n{report.summary(results)}")

    print(f"\nThe one-line switches\n\n{gpu_switches.HEADER}")
    for name, build in gpu_switches.switch_cases(options.scale, everything).items():
        if re.search(options.only, f"switch {name}"):
            print(worker.run(name, _time_switch, name, build) or "", flush=True)
    sys.exit(1 if worker.failures else 0)


if __name__ == "__main__":
    main()
