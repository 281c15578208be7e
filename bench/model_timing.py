"""Times whole training steps, and finds their peak memory."""

import ctypes
import gc
import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

import oarlock
from model_cases import Step, Training
from timing import alternate, seconds

HEADER = (
    "| step | ours, ms | ours, MB | fastest peer | ms | MB | speed | memory "
    "| usual spelling | ms | MB | speed | memory |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|---|--:|--:|--:|--:|"
)


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_megabytes(build: Callable[[], Step]) -> float:
    """How far the resident set grows, with the model, its plans and both allocators' caches."""
    gc.collect()
    oarlock.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    before, step = _megabytes("VmRSS"), build()
    for _ in range(3):
        step()
    return _megabytes("VmHWM") - before


def row(name: str, training: Training) -> str:
    torch.compiler.reset()
    builds = {"ours": training.ours, **training.peers}
    steps, losses, estimates = {}, {}, {}
    for key, build in builds.items():
        torch.manual_seed(0)
        steps[key] = build()
        # The second loss shows that the gradients agreed too.
        losses[key] = [steps[key]().item() for _ in range(2)]
        if not all(
            math.isclose(*pair, rel_tol=1e-3)
            for pair in zip(losses[key], losses["ours"], strict=True)
        ):
            raise SystemExit(f"{name}: the losses differ: {losses}")
        estimates[key] = seconds(steps[key])
        if estimates[key] < 0.1:
            estimates[key] = min(seconds(steps[key]) for _ in range(4))
    usual, best = next(iter(training.peers)), min(map(estimates.get, training.peers))
    timed = {
        key: step
        for key, step in steps.items()
        if key == "ours" or estimates[key] < max(1.5 * best, 0.3)
    }
    times = estimates | {
        key: statistics.median(each) for key, each in alternate(timed, estimates).items()
    }
    fastest = min(training.peers, key=times.__getitem__)
    del steps, timed
    memory = {key: peak_megabytes(builds[key]) for key in {"ours", fastest, usual}}
    cells = [name, f"{times['ours'] * 1e3:.4g}", f"{memory['ours']:.0f}"]
    for key in (fastest, usual):
        cells += [key, f"{times[key] * 1e3:.4g}", f"{memory[key]:.0f}"]
        cells += [f"{times[key] / times['ours']:.2f}", f"{memory['ours'] / memory[key]:.2f}"]
    return f"| {' | '.join(cells)} |"
