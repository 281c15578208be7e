"""Checks each contender of a case, then times them in turn."""

import contextlib
import ctypes
import dataclasses
import functools
import importlib
import math
import statistics
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import paddle
import torch
from torch import Tensor

import oarlock
from interfaces import INTERFACES, Call, CppCall, compiled, numpy_call, paddle_call, torch_call
from workload import Case, Workload

_FINALISTS = 2
_SAMPLE_SECONDS = 0.004
_CASE_SECONDS = 0.25
#: After a call PyTorch's threads spin for about this long, on the cores that these others need.
_SPIN_SECONDS = 0.012
_OWN_THREADS = ("C++", "NumPy", "Paddle", "numpy", "paddle")

#: By the bytes that a call must move.
TINY_BYTES, LARGE_BYTES = 64 << 10, 4 << 20


@dataclasses.dataclass
class Result:
    """Times are medians in seconds, and a spread is the interquartile range over the median."""

    family: str
    name: str
    #: By interface. `spread` is that of the first.
    times: dict[str, float]
    spread: float
    peer: float
    peer_name: str
    limit: float
    traffic: int
    #: The quickest few peers, which the second reading times again.
    rivals: list[str]
    ratio_with_cheap_memory: float | None = None

    @property
    def ours(self) -> float:
        return next(iter(self.times.values()))


@dataclasses.dataclass
class Machine:
    bytes_per_second: float
    operations_per_second: float


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(call: Call, repeats: int = 1) -> float:
    _wait_for_gpu()
    start = time.perf_counter()
    if isinstance(call, CppCall):
        call.repeat(repeats)
    else:
        for _ in range(repeats):
            call()
        _wait_for_gpu()
    return (time.perf_counter() - start) / repeats


def measure_machine(side: int = 2048, dtype: torch.dtype = torch.float32) -> Machine:
    source, target = torch.rand(16 * side**2), torch.rand(16 * side**2)
    square, product = torch.rand(side, side, dtype=dtype), torch.rand(side, side, dtype=dtype)

    def best(*calls: Call) -> float:
        return min(statistics.median(seconds(call) for _ in range(7)) for call in calls)

    copy = best(lambda: target.copy_(source), lambda: oarlock.slice(source, (), (), (), out=target))
    gemm = best(
        lambda: torch.mm(square, square, out=product),
        lambda: oarlock.addmm(None, square, square, out=product),
    )
    return Machine(2 * source.nbytes / copy, 2 * side**3 / gemm)


def make_memory_cheap() -> None:
    """From now on glibc keeps and reuses large blocks, so the peers pay for no page faults."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)


def _peers(work: Workload, upstream: Any, compiles: bool, torch_only: bool) -> dict[str, Call]:
    spellings = dict(work.torch)
    if compiles and work.compiles:
        spellings["compiled"] = compiled(next(iter(spellings.values())))
    peers = {f"torch {name}": torch_call(f, work, upstream) for name, f in spellings.items()}
    if not torch_only:
        for name, f in work.torch_scatter.items():
            bound = functools.partial(f, importlib.import_module("torch_scatter"))
            peers[f"torch_scatter {name}"] = torch_call(bound, work, upstream)
        peers |= {f"numpy {name}": numpy_call(f, work) for name, f in work.numpy.items()}
        peers |= {
            f"paddle {name}": paddle_call(f, work, upstream) for name, f in work.paddle.items()
        }
    return {name: call for name, call in peers.items() if call}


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
    on_torch_threads = True
    for _ in range(min(max(rounds, 5), 21)):
        for name, call in calls.items():
            if on_torch_threads and name.startswith(_OWN_THREADS):
                time.sleep(_SPIN_SECONDS)
            on_torch_threads = not name.startswith(_OWN_THREADS)
            if estimates[name] < 0.05:
                seconds(call)  # so that no one pays for the sleep or cache lines of the one before
            samples[name].append(seconds(call, max(1, int(_SAMPLE_SECONDS / estimates[name]))))
    return samples


def time_case(
    case: Case,
    machine: Machine,
    compiles: bool,
    only: Collection[str] = (),
    inspect: Callable[[str, Call], None] | None = None,
) -> Result:
    """`inspect` gets our call and that of the fastest peer, once they have been timed."""
    torch.compiler.reset()
    work = case.build()
    first = work.inputs[0].clone() if work.in_place else None
    with torch.no_grad():
        output = work.ours(*work.inputs)
    upstream = None
    if work.gradients:
        upstream = torch.rand(output.shape, device=output.device).sub_(0.5).to(output.dtype)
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
    wide_upstream = upstream if upstream is None else upstream.double()
    reference = _tensors(torch_call(next(iter(work.torch.values())), work, wide_upstream, wide)())
    del wide, wide_upstream

    wanted = [name for name in case.interfaces if compiles or name != "compiled"]
    ours = {name: call for name in wanted if (call := INTERFACES[name](work, upstream))}
    ours = ours or {"PyTorch": torch_call(work.ours, work, upstream)}
    estimates = {}
    for name, call in ours.items():
        if not _is_right(afresh(call), reference, strict=True):
            raise SystemExit(f"{case.name}: Oarlock's result through {name} is wrong")
        estimates[name] = min(seconds(call) for _ in range(3))

    tiny, peers = traffic < TINY_BYTES, {}
    for name, call in _peers(work, upstream, compiles and not tiny, tiny).items():
        if only and name not in only:
            continue
        # A peer drops out if it has no kernel for these types, or gives another result.
        with contextlib.suppress(RuntimeError, NotImplementedError, ValueError, TypeError):
            start = time.perf_counter()
            result = afresh(call)
            estimates[name] = time.perf_counter() - start
            best = min((estimates[each] for each in peers), default=math.inf)
            hopeless = estimates[name] > max(5 * best, 0.05) and name != "torch compiled"
            if not hopeless and _is_right(result, reference, strict=False):
                del result
                peers[name], estimates[name] = call, seconds(call)
                if estimates[name] < 0.05:
                    estimates[name] = min(seconds(call) for _ in range(3))
    result = reference = None

    ranked = sorted(peers, key=estimates.__getitem__)
    finalists = [
        name for name in ranked[:_FINALISTS] if estimates[name] < 1.5 * estimates[ranked[0]]
    ]
    samples = alternate(ours | {name: peers[name] for name in finalists}, estimates)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    peer, times = min(finalists, key=medians.__getitem__), {name: medians[name] for name in ours}
    low, middle, high = statistics.quantiles(samples[next(iter(ours))], n=4)
    rate = machine.operations_per_second / (2 if work.inputs[0].dtype == torch.float64 else 1)
    limit = max(traffic / machine.bytes_per_second, work.operations / rate)
    spread = (high - low) / middle
    if inspect is not None:
        inspect("ours", next(iter(ours.values())))
        inspect(peer, peers[peer])
    return Result(
        case.family, case.name, times, spread, medians[peer], peer, limit, traffic, ranked[:3]
    )
