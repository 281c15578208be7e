"""The cases of `gpu.py`, at `scale` times their size.

None assigns to a place twice: on a GPU, PyTorch would then give no reference.
"""

from typing import Any

import oarlock
from dense_cases import addmm, pad, reduce, slice_
from fused_cases import (
    aggregate,
    aggregate_heads,
    aggregate_max,
    bags,
    edge_dot,
    segment_addmm,
    softmax,
)
from indexing_cases import gather, planned_segments, put_along, segments, take_along
from workload import Case, Workload, case


def sizes(scale: float) -> tuple[int, int, int]:
    """The number of indices, the number of rows, and the side of a square.

    At a scale of 1, a table of 32 floats a row is already larger than an H100's L2 cache.
    """
    return int(4_000_000 * scale), int(500_000 * scale), int(512 * scale**0.5) * 8


def planned_gather(*arguments: Any, **options: Any) -> Workload:
    """With a plan, the call does not wait for a check."""
    work = gather(*arguments, **options)
    x, index = work.inputs
    groups = oarlock.Groups(index, len(x))
    work.ours = lambda x, _: oarlock.gather(x, groups)
    return work


def _main_cases(count: int, rows: int, side: int) -> list[Case]:
    """One or two for each kernel."""
    square, tokens = (4 * side, 2 * side), 16 * side
    return [
        case("tiny", planned_gather, 64, 32, 16),
        case("tiny", planned_segments, 64, 32, 16),
        case("tiny", segments, 64, 32, 16),
        case("scatter", segments, count // 128, rows // 128, 64),
        case("scatter", segments, count, rows, 16),
        case("scatter", planned_segments, count, rows, 128),
        case("scatter", planned_segments, count, rows, 64, pattern="zipf"),
        case("scatter", planned_segments, count, rows, 128, dtype="bf16"),
        case("gather", gather, count, rows, 128),
        case("gather", gather, count, rows, 128, grad=True),
        *(case("reduce", reduce, "sum", square, axis) for axis in (0, 1)),
        case("slice", slice_, square, 1, (1, side, 1), grad=True),
        case("addmm", addmm, rows, 128, 128, grad=True),
        case("aggregate", aggregate, count, rows, 128, planned=True, grad=True),
        case("aggregate", aggregate, count, rows, 32, weighted=True, planned=True, grad=True),
        case("aggregate", aggregate_max, count, rows, 64),
        case("edge_dot", edge_dot, count, rows, 1, 128),
        case("edge_dot", edge_dot, count, rows, 8, 16, dtype="bf16"),
        case("softmax", softmax, count, rows, 8, planned=True),
        case("embedding_bag", bags, count // 64, 32, 4 * rows, 128, pattern="uniform"),
        case("embedding_bag", bags, count // 64, 32, 4 * rows, 64, sparse=True, grad=True),
        case("segment_addmm", segment_addmm, rows, 8, 128, 128),
        case("segment_addmm", segment_addmm, tokens, 8, side // 4, side // 2, dtype="bf16"),
    ]


def _further_cases(count: int, rows: int, side: int) -> list[Case]:
    square, tall, images = (4 * side, 2 * side), (8 * count, 3), (64, side // 8, side // 8, 4)
    return [
        case("tiny", planned_gather, 64, 32, 16, grad=True),
        case("tiny", gather, 64, 32, 16),
        case("tiny", aggregate, 256, 32, 16, planned=True),
        case("tiny", reduce, "sum", (64, 16), 0),
        case("tiny", addmm, 32, 16, 16),
        *(case("scatter", planned_segments, count, rows, width) for width in (1, 3, 16)),
        case("scatter", planned_segments, count, rows, 100, pattern="sorted"),
        case("scatter", planned_segments, count, rows, 64, "max"),
        *(case("scatter", segments, count, rows, width) for width in (1, 3, 128)),
        case("scatter", segments, count, rows, 64, pattern="zipf"),
        case("scatter", segments, count, rows, 128, dtype="bf16"),
        case("scatter", put_along, (side, side), 1, side // 2),
        *(case("gather", planned_gather, count, rows, width) for width in (1, 3)),
        case("gather", gather, count, rows, 16),
        case("gather", planned_gather, count, rows, 64, pattern="zipf", dtype="bf16", grad=True),
        case("gather", take_along, (side, side), 1, side),
        case("reduce", reduce, "sum", square, None),
        *(case("reduce", reduce, "sum", tall, axis) for axis in (0, 1)),
        case("reduce", reduce, "sum", square, 1, dtype="bf16"),
        case("reduce", reduce, "argmax", square, 0),
        case("reduce", reduce, "logsumexp", square, 1),
        case("reduce", reduce, "max", square, 1, grad=True),
        case("slice", slice_, images, 3, (0, 3, 1)),
        case("slice", pad, square, (1, 1)),
        case("addmm", addmm, side, side, side),
        case("addmm", addmm, side, side, side, dtype="bf16", grad=True),
        case("addmm", addmm, rows, 128, 128, dtype="bf16"),
        case("aggregate", aggregate, count, rows, 128, grad=True),
        case("aggregate", aggregate, count, rows // 10, 64, "mean", pattern="zipf", planned=True),
        case("aggregate", aggregate_heads, count, rows, 8, 16),
        case("softmax", softmax, count, rows, 1, pattern="zipf", planned=True),
        case("softmax", softmax, count, rows, 8),
        case("embedding_bag", bags, count // 64, 32, 4 * rows, 64, grad=True),
        case("segment_addmm", segment_addmm, 16 * side, 64, side // 8, side // 4, pattern="zipf"),
        case("segment_addmm", segment_addmm, rows, 8, 128, 128, dtype="bf16"),
    ]


def gpu_cases(scale: float, everything: bool) -> list[Case]:
    return _main_cases(*sizes(scale)) + (_further_cases(*sizes(scale)) if everything else [])


def deterministic_cases(scale: float, everything: bool) -> list[Case]:
    """Where PyTorch adds atomically, unless it is asked to be repeatable."""
    count, rows, _ = sizes(scale)
    cases = [
        case("gather", gather, count, rows, 64, grad=True),
        *(case("scatter", segments, count, rows, width) for width in (16, 1, 3, 128)),
        case("scatter", segments, count // 4, rows, 64, pattern="zipf"),
    ]
    return cases if everything else cases[:2]
