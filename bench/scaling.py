"""How processor time and memory grow from the benchmark's sizes to ten times those.

Time grows by more than ten where the smaller size fits a cache. The exit status is 1 if it grows by
more than 30 (a square law would give 100), or memory by more than 12.
"""

import sys
import time
from collections.abc import Callable

import torch

import oarlock
from model_timing import peak_megabytes
from suite import ROWS, M
from workload import indices, values

MOST_TIME, MOST_MEMORY = 30, 12
#: Below this, memory is the allocator's noise.
LEAST_MEGABYTES = 4


def by_edge(count: int, width: int, rows: int, pattern: str = "uniform") -> tuple:
    return values((count, width)), indices(count, rows, pattern)


def graph(k: int) -> oarlock.Graph:
    return oarlock.Graph(indices(k * M, k * ROWS), indices(k * M, k * ROWS), k * ROWS)


def bags(k: int) -> tuple:
    count = k * 8192 * 32
    return values((k * 500_000, 64)), indices(count, k * 500_000), torch.arange(0, count + 1, 32)


def runs(k: int) -> tuple:
    offsets = torch.arange(0, k * 100_000 + 1, 100)
    return None, values((k * 100_000, 32)), values((k * 1000, 32, 32)), offsets


#: The operator, and its arguments at `k` times the size.
CASES: dict[str, tuple[Callable, Callable[[int], tuple]]] = {
    "gather": (oarlock.gather, lambda k: (values((k * ROWS, 16)), indices(k * M, k * ROWS))),
    "segment sum, 1 wide": (oarlock.segment_reduce, lambda k: by_edge(k * M, 1, k * ROWS)),
    "segment sum, 16 wide": (oarlock.segment_reduce, lambda k: by_edge(k * M, 16, k * ROWS)),
    "segment max, skewed": (
        oarlock.segment_reduce,
        lambda k: (*by_edge(k * M, 16, k * ROWS, "zipf"), "max"),
    ),
    "slice": (oarlock.slice, lambda k: (values((k * 4096, 4096)), [1], [1024], [3072])),
    "sum": (oarlock.sum, lambda k: (values((k * 4096, 4096)), 0)),
    "addmm": (oarlock.addmm, lambda k: (None, values((k * ROWS, 128)), values((128, 128)))),
    "Groups": (oarlock.Groups, lambda k: (indices(k * M, k * ROWS),)),
    "aggregate": (oarlock.aggregate, lambda k: (values((k * ROWS, 64)), graph(k))),
    "edge_dot": (oarlock.edge_dot, lambda k: (*values((2, k * ROWS, 64)), graph(k))),
    "segment_softmax": (oarlock.segment_softmax, lambda k: by_edge(k * M, 8, k * ROWS)),
    "embedding_bag": (oarlock.embedding_bag, bags),
    "segment_addmm": (oarlock.segment_addmm, runs),
}


def measure(operator: Callable, arguments: tuple) -> tuple[float, float]:
    """The least milliseconds of a call on one thread, and its megabytes, the result included."""
    times = []

    def step() -> None:
        start = time.thread_time()
        operator(*arguments)
        times.append(1000 * (time.thread_time() - start))

    megabytes = peak_megabytes(lambda: step)
    return min(times), megabytes


def main() -> bool:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print("| operator | ms | ms at 10x | ratio | MB | MB at 10x |\n|---|--:|--:|--:|--:|--:|")
    in_proportion = True
    for name, (operator, arguments) in CASES.items():
        (ms, size), (more_ms, more) = (measure(operator, arguments(k)) for k in (1, 10))
        print(
            f"| {name} | {ms:.1f} | {more_ms:.1f} | {more_ms / ms:.1f} | {size:.0f} | {more:.0f} |"
        )
        in_proportion &= more_ms <= MOST_TIME * ms
        in_proportion &= more <= MOST_MEMORY * max(size, LEAST_MEGABYTES)
    return in_proportion


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
