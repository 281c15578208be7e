"""Checks each contender of a case, then times them in turn."""

import contextlib
import ctypes
import dataclasses
import statistics
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import paddle
import torch
from torch import Tensor

import oarlock
from workload import Case, Workload

Call = Callable[[], Any]

_FINALISTS = 2
_SAMPLE_SECONDS = 0.008
_CASE_SECONDS = 0.6


@dataclasses.dataclass
class Result:
    """Times are medians in seconds, and a spread is the interquartile range over the median."""

    family: str
    name: str
    ours: float
    spread: float
    peer: float
    peer_name: str
    limit: float
    traffic: int
    #: The quickest few peers, which the second reading times again.
    rivals: list[str]
    ratio_with_cheap_memory: float | None = None


@dataclasses.dataclass
class Machine:
    bytes_per_second: float
    operations_per_second: float


def seconds(call: Call, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def measure_machine() -> Machine:
    source, target = torch.rand(64 << 20), torch.rand(64 << 20)
    square, product = torch.rand(2048, 2048), torch.rand(2048, 2048)

    def best(*calls: Call) -> float:
        return min(statistics.median(seconds(call) for _ in range(7)) for call in calls)

    copy = best(lambda: target.copy_(source), lambda: oarlock.slice(source, (), (), (), out=target))
    gemm = best(
        lambda: torch.mm(square, square, out=product),
        lambda: oarlock.addmm(None, square, square, out=product),
    )
    return Machine(2 * source.nbytes / copy, 2 * 2048**3 / gemm)


def make_memory_cheap() -> None:
    """From now on glibc keeps and reuses large blocks, so the peers pay for no page faults."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)


def _torch_call(function: Any, work: Workload, inputs: Any, upstream: Any) -> Call:
    if not work.gradients:
        return lambda: function(*inputs)
    inputs = [x.detach().requires_grad_(i in work.gradients) for i, x in enumerate(inputs)]
    wanted = [inputs[i] for i in work.gradients]
    return lambda: [
        x.coalesce() if x.is_sparse else x
        for x in torch.autograd.grad(function(*inputs), wanted, upstream)
    ]


def _paddle_call(function: Any, work: Workload, upstream: Any) -> Call:
    inputs = [paddle.from_dlpack(x) for x in work.inputs]
    if not work.gradients:
        return lambda: function(*inputs)
    wanted, flowing = [inputs[i] for i in work.gradients], paddle.from_dlpack(upstream)
    for x in wanted:
        x.stop_gradient = False
    return lambda: paddle.grad(function(*inputs), wanted, flowing)


def _peers(work: Workload, upstream: Any, compiled: bool, torch_only: bool) -> dict[str, Call]:
    spellings = dict(work.torch)
    if compiled and work.compiles:
        torch.compiler.reset()
        spellings["compiled"] = torch.compile(next(iter(spellings.values())), dynamic=False)
    peers = {
        f"torch {name}": _torch_call(function, work, work.inputs, upstream)
        for name, function in spellings.items()
    }
    if torch_only:
        return peers
    if not work.gradients and all(x.dtype != torch.bfloat16 for x in work.inputs):
        arrays = [x.numpy() for x in work.inputs]
        peers |= {f"numpy {name}": lambda f=f: f(*arrays) for name, f in work.numpy.items()}
    return peers | {
        f"paddle {name}": _paddle_call(f, work, upstream) for name, f in work.paddle.items()
    }


def _tensors(result: Any) -> list[Tensor]:
    parts = result if isinstance(result, list | tuple) else [result]
    return [
        x.to_dense()
        if isinstance(x, Tensor)
        else torch.from_dlpack(x.detach())
        if isinstance(x, paddle.Tensor)
        else torch.from_numpy(np.asarray(x))
        for x in parts
    ]


def _is_right(result: Any, reference: list[Tensor], strict: bool) -> bool:
    """A peer may lose precision, as its 16-bit sums do, and still count."""
    for got, expected in zip(_tensors(result), reference, strict=True):
        if got.shape != expected.shape:
            return False
        is_half = got.is_floating_point() and got.element_size() == 2
        if is_half and not strict:
            continue
        stride = max(1, got.numel() // 200_000) | 1
        got, expected = (x.reshape(-1)[::stride].double() for x in (got, expected.to(got.dtype)))
        tolerance = 2e-2 if is_half or not strict else 1e-4
        if not (got - expected).abs().max() <= tolerance * expected.abs().max():
            return False
    return True


def alternate(calls: dict[str, Call], estimates: dict[str, float]) -> dict[str, list[float]]:
    rounds = int(_CASE_SECONDS / sum(max(estimates[name], _SAMPLE_SECONDS) for name in calls))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(min(max(rounds, 5), 21)):
        for name, call in calls.items():
            if estimates[name] < 0.05:
                call()  # so that no one pays for the threads and cache lines of the one before
            samples[name].append(seconds(call, max(1, int(_SAMPLE_SECONDS / estimates[name]))))
    return samples


def time_case(case: Case, machine: Machine, compiled: bool, only: Collection[str] = ()) -> Result:
    work = case.build()
    first = work.inputs[0].clone() if work.in_place else None
    with torch.no_grad():
        output = work.ours(*work.inputs)
    upstream = torch.rand(output.shape).sub_(0.5).to(output.dtype) if work.gradients else None
    traffic = work.bytes_read if work.bytes_read is not None else sum(x.nbytes for x in work.inputs)
    traffic += 0 if work.in_place else output.nbytes
    if work.gradients and not work.gradient_is_view:
        traffic += output.nbytes + sum(work.inputs[i].nbytes for i in work.gradients)
    del output

    def afresh(call: Call) -> Any:
        if first is not None:
            work.inputs[0].copy_(first)
        return call()

    wide = [x.double() if x.is_floating_point() else x for x in afresh(lambda: work.inputs)]
    in_float64 = _torch_call(
        next(iter(work.torch.values())),
        work,
        wide,
        upstream if upstream is None else upstream.double(),
    )
    reference = _tensors(in_float64())
    calls = {"ours": _torch_call(work.ours, work, work.inputs, upstream)}
    if not _is_right(afresh(calls["ours"]), reference, strict=True):
        raise SystemExit(f"{case.name}: Oarlock's result is wrong")
    estimates = {"ours": min(seconds(calls["ours"]) for _ in range(3))}
    for name, call in _peers(work, upstream, compiled, case.family == "tiny").items():
        if only and name not in only:
            continue
        # A peer drops out if it has no kernel for these types, or gives another result.
        with contextlib.suppress(RuntimeError, NotImplementedError, ValueError, TypeError):
            if _is_right(afresh(call), reference, strict=False):
                calls[name], estimates[name] = call, seconds(call)
                if estimates[name] < 0.05:
                    estimates[name] = min(seconds(call) for _ in range(3))
    del wide, in_float64, reference

    ranked = sorted(calls.keys() - {"ours"}, key=estimates.__getitem__)
    finalists = [
        name for name in ranked[:_FINALISTS] if estimates[name] < 1.5 * estimates[ranked[0]]
    ]
    samples = alternate({name: calls[name] for name in ("ours", *finalists)}, estimates)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    peer = min(finalists, key=medians.__getitem__)
    low, _, high = statistics.quantiles(samples["ours"], n=4)
    rate = machine.operations_per_second / (2 if work.inputs[0].dtype == torch.float64 else 1)
    limit = max(traffic / machine.bytes_per_second, work.operations / rate)
    ours = medians["ours"]
    spread = (high - low) / ours
    return Result(
        case.family, case.name, ours, spread, medians[peer], peer, limit, traffic, ranked[:3]
    )
