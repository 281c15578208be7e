"""The cases of `gpu.py`, at `scale` times their size.

None assigns to a place twice: on a GPU, PyTorch would then give no reference.
"""

import itertools
from typing import Any

import oarlock
from dense_cases import addmm, reduce, slice_
from fused_cases import aggregate, aggregate_max, bags, softmax
from indexing_cases import gather, planned_segments, segments
from workload import Case, Workload, case

PATTERNS = ("uniform", "zipf", "sorted", "equal")


def sizes(scale: float) -> tuple[int, int, int]:
    """The number of indices, the number of rows, and the side of a square."""
    return int(1_000_000 * scale), int(60_000 * scale), int(4096 * scale**0.5)


def planned_gather(*arguments: Any, **options: Any) -> Workload:
    """With a plan, the call does not wait for a check."""
    work = gather(*arguments, **options)
    x, index = work.inputs
    groups = oarlock.Groups(index, len(x))
    work.ours = lambda x, _: oarlock.gather(x, groups)
    return work


def gpu_cases(scale: float) -> list[Case]:
    count, rows, side = sizes(scale)
    cases = []
    kinds = [(width, "f32") for width in (1, 3, 16, 100, 128, 602)] + [(128, "bf16")]
    for (width, dtype), pattern in itertools.product(kinds, PATTERNS):
        shape, kind = (count, rows, width), {"dtype": dtype, "pattern": pattern}
        cases += [case("scatter", build, *shape, **kind) for build in (segments, planned_segments)]
        if pattern == "uniform" or width == 128:
            for build, more in itertools.product((gather, planned_gather), ({}, {"grad": True})):
                cases += [case("gather", build, *shape, **kind, **more)]
    for pattern in PATTERNS:
        kind = {"pattern": pattern, "grad": True}
        for more in ({}, {"planned": True}):
            cases += [case("aggregate", aggregate, count, rows, 128, **kind, **more)]
            cases += [case("softmax", softmax, count, rows, 8, **kind, **more)]
        cases += [case("aggregate", aggregate_max, count, rows, 64, pattern=pattern)]
        cases += [case("embedding_bag", bags, count // 128, 32, count // 2, 64, **kind)]
    square, tall = (2 * side, 2 * side), (4 * count, 3)
    cases += [case("reduce", reduce, "sum", square, axis) for axis in (None, 0, 1)]
    cases += [case("reduce", reduce, "sum", tall, axis) for axis in (0, 1)]
    cases += [case("reduce", reduce, "argmax", square, 0)]
    cases += [case("reduce", reduce, "logsumexp", square, 1)]
    for more in ({}, {"grad": True}):
        cases += [case("slice", slice_, (16, side // 8, side // 8, 4), 3, (0, 3, 1), **more)]
        for shape, dtype in itertools.product([(side,) * 3, (rows, 128, 128)], ("f32", "bf16")):
            cases += [case("addmm", addmm, *shape, dtype=dtype, **more)]
    return cases


def deterministic_cases(scale: float) -> list[Case]:
    """Where PyTorch adds atomically, unless it is asked to be repeatable."""
    count, rows, _ = sizes(scale)
    cases = []
    for width, pattern in itertools.product((1, 3, 16, 128), ("uniform", "zipf")):
        cases += [case("scatter", segments, count, rows, width, pattern=pattern)]
        cases += [case("gather", gather, count, rows, width, pattern=pattern, grad=True)]
    cases += [case("aggregate", aggregate, count, rows, 128, grad=True)]
    cases += [case("aggregate", aggregate_max, count, rows, 64)]
    return [*cases, case("softmax", softmax, count, rows, 8, grad=True)]
