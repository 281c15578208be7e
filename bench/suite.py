"""The fixed cases, and those drawn from a seed."""

import math
import random
from typing import Any

from dense_cases import addmm, pad, reduce, slice_, slice_assign
from fused_cases import (
    aggregate,
    aggregate_heads,
    aggregate_max,
    bags,
    edge_dot,
    grouped_logsumexp,
    segment_addmm,
    softmax,
)
from indexing_cases import (
    gather,
    gather_nd,
    planned_segments,
    put_along,
    scatter,
    scatter_nd,
    take_along,
)
from workload import DATA, FUSED_FAMILIES, Case, case

M, ROWS = 1_000_000, 60_000
WORDS, GITHUB = (573_076, 17_468), (578_006, 37_700)
SIZES = [(M, ROWS, 1), (M, ROWS, 3), (M, ROWS, 16), (M, ROWS, 64), (500_000, ROWS, 100)]
SIZES += [(M, ROWS, 128), (100_000, 20_000, 602), (16_384, 4_096, 4_096), (20_000, 2_000, 64)]
VARIANTS: list[dict[str, Any]] = [
    {"dtype": "bf16"},
    {"dtype": "f16"},
    {"dtype": "f64"},
    {"int32": True},
]
VARIANTS += [{"pattern": "zipf"}, {"pattern": "sorted"}, {"pattern": "equal"}]
VARIANTS += [{"axis": 1}, {"axis": -1}]


def _gathers() -> list[Case]:
    cases = [case("gather", gather, *size) for size in SIZES]
    cases += [case("gather", gather, 500_000, ROWS, 64, **variant) for variant in VARIANTS]
    cases += [case("gather", gather, *size, grad=True) for size in SIZES[:4]]
    return [
        *cases,
        case("gather", gather, 200_000, 200_000, 64, pattern="permutation"),
        case("gather", gather, 50_000, 4 * M, 64),
        case("gather", gather, 200_000, ROWS, 64, transposed=True),
        case("gather", gather, 4 * M, 16 * M, 1),
        case("gather", take_along, (4096, 4096), 1, 1024),
        case("gather", take_along, (4096, 4096), 0, 1024),
        case("gather", take_along, (4096, 1024), 1, 1024, grad=True),
        case("gather", take_along, (M, 8), 1, 4),
        case("gather", gather_nd, M, 256, 16),
    ]


def _scatters() -> list[Case]:
    cases = [case("scatter", scatter, *size) for size in SIZES]
    cases += [case("scatter", scatter, 500_000, ROWS, 64, **variant) for variant in VARIANTS]
    for how in ("assign", "mean", "max", "prod"):
        cases += [case("scatter", scatter, M, ROWS, width, reduce=how) for width in (1, 32)]
    for how in ("sum", "mean", "max"):
        cases += [case("scatter", scatter, 250_000, 20_000, 64, reduce=how, grad=True)]
    cases += [case("scatter", planned_segments, M, ROWS, width) for width in (1, 16, 128)]
    return [
        *cases,
        case("scatter", scatter, M, ROWS, 1, pattern="sorted"),
        case("scatter", scatter, M, ROWS, 3, pattern="zipf"),
        case("scatter", scatter, 4 * M, 4 * M, 1),
        case("scatter", scatter, 200_000, 200_000, 64, reduce="assign", pattern="permutation"),
        case("scatter", scatter, 50_000, 4 * M, 64, in_place=True),
        case("scatter", put_along, (4096, 1024), 1, 1024),
        case("scatter", put_along, (4096, 1024), 0, 4096),
        case("scatter", put_along, (M, 8), 1, 4),
        case("scatter", scatter_nd, M, 256, 16),
        case("scatter", planned_segments, M, ROWS, 64, pattern="sorted"),
        case("scatter", planned_segments, M, ROWS, 64, reduce="max"),
    ]


def _slices() -> list[Case]:
    regions = [
        ((16, 512, 512, 4), 3, (0, 3, 1)),
        ((4096, 4096), 1, (1024, 3072, 1)),
        ((4096, 4096), 1, (0, 4096, 2)),
        ((200_000, 48), 1, (16, 32, 1)),
    ]
    cases = [case("slice", slice_, *region) for region in regions]
    cases += [case("slice", slice_, *region, grad=True) for region in regions]
    return [
        *cases,
        case("slice", slice_, (4096, 4096), 1, (4095, 0, -1)),
        case("slice", slice_, (64, 64, 56, 56), 1, (8, 40, 1), dtype="bf16"),
        case("slice", slice_, (512, 512), 1, (100, 400, 1)),
        case("slice", slice_assign, (4096, 4096), 1, (1024, 3072, 1)),
        case("slice", pad, (64, 64, 56, 56), (0, 0, 1, 1)),
        case("slice", pad, (16, 224, 224, 3), (0, 3, 3, 0)),
    ]


def _reductions() -> list[Case]:
    square = (4096, 4096)
    cases = [
        case("reduce", reduce, name, square, axis)
        for name in ("sum", "max", "argmax", "logsumexp")
        for axis in (None, 0, 1)
    ]
    layouts: list[Any] = [((4 * M, 3), 0), ((4 * M, 3), 1), ((M, 16), 1), ((2, 8 * M), 0)]
    layouts += [((256, 256, 256), 1), ((64, 64, 56, 56), (0, 2, 3)), ((32, 16, 32, 1024), (0, 2))]
    layouts += [((65_536, 8, 16), 1), ((512, 512), 0)]
    cases += [case("reduce", reduce, "sum", *layout) for layout in layouts]
    cases += [
        case("reduce", reduce, "sum", square, 0, dtype=name) for name in ("bf16", "f16", "f64")
    ]
    cases += [
        case("reduce", reduce, name, (2048, 2048), 1, grad=True)
        for name in ("mean", "max", "logsumexp", "prod")
    ]
    return [
        *cases,
        case("reduce", reduce, "mean", square, 1, dtype="bf16"),
        case("reduce", reduce, "sum", square, 1, transposed=True),
        case("reduce", reduce, "argmax", (M, 10), 1),
        case("reduce", reduce, "prod", square, 1),
        case("reduce", reduce, "any", square, 0),
    ]


def _aggregates() -> list[Case]:
    planned = {"planned": True, "grad": True}
    return [
        *(case("aggregate", aggregate, M, ROWS, width, **planned) for width in (16, 64, 128)),
        case("aggregate", aggregate, M, ROWS, 64, weighted=True, **planned),
        case("aggregate", aggregate, M, ROWS, 64, reduce="mean", pattern="zipf", **planned),
        case("aggregate", aggregate, M, ROWS, 128, dtype="bf16", **planned),
        case("aggregate", aggregate, M, ROWS, 64, grad=True),
        case("aggregate", aggregate_max, M, ROWS, 64),
        case("aggregate", aggregate_max, M, ROWS, 16, pattern="zipf"),
        case("aggregate", aggregate_heads, M, ROWS, 8, 8),
        case("aggregate", aggregate_heads, M, ROWS, 4, 32, dtype="bf16"),
        case("aggregate", aggregate_heads, M, ROWS, 1, 64),
        case("aggregate", aggregate_heads, 250_000, 10_000, 128, 1),
        case("aggregate", aggregate_heads, 250_000, 10_000, 64, 1, combine="add"),
    ]


def _other_fusions() -> list[Case]:
    table = 8192, 32, 500_000, 64
    return [
        case("edge_dot", edge_dot, M, ROWS, 1, 64),
        case("edge_dot", edge_dot, M, ROWS, 8, 16),
        case("edge_dot", edge_dot, M, ROWS, 4, 3, pattern="zipf"),
        case("softmax", softmax, M, ROWS, 8),
        case("softmax", softmax, M, ROWS, 1),
        case("softmax", softmax, M, ROWS, 8, pattern="sorted", planned=True),
        case("softmax", softmax, 200_000, 10_000, 64, dtype="bf16", pattern="zipf"),
        case("softmax", softmax, M, ROWS, 4, pattern="equal"),
        case("softmax", grouped_logsumexp, M, ROWS, 8),
        case("embedding_bag", bags, *table),
        case("embedding_bag", bags, *table, grad="sparse"),
        case("embedding_bag", bags, *table, grad="dense"),
        case("embedding_bag", bags, *table, reduce="mean", padded=True, grad="sparse"),
        case(
            "embedding_bag",
            bags,
            65_536,
            4,
            2 * M,
            32,
            pattern="uniform",
            dtype="bf16",
            grad="sparse",
        ),
        case("segment_addmm", segment_addmm, 8192, 16, 256, 512),
        case("segment_addmm", segment_addmm, 100_000, 1000, 32, 32, pattern="zipf"),
        case("segment_addmm", segment_addmm, 4096, 8, 1024, 1024, dtype="bf16"),
    ]


def _products() -> list[Case]:
    shapes = [(1024, 1024, 1024), (2048, 2048, 2048), (256, 256, 256), (ROWS, 128, 128)]
    shapes += [(ROWS, 16, 64), (ROWS, 602, 16), (ROWS, 256, 1), (64, 4096, 1024)]
    return [
        *(case("addmm", addmm, *shape) for shape in shapes),
        case("addmm", addmm, 1024, 1024, 1024, transposed="y"),
        case("addmm", addmm, 1024, 1024, 1024, dtype="f64"),
        case("addmm", addmm, 1024, 1024, 1024, dtype="bf16"),
        case("addmm", addmm, ROWS, 128, 128, dtype="bf16"),
        case("addmm", addmm, ROWS, 128, 128, dtype="f16"),
        case("addmm", addmm, 1024, 1024, 1024, grad=True),
        case("addmm", addmm, ROWS, 128, 128, grad=True),
        case("addmm", addmm, ROWS, 16, 64, grad=True),
    ]


def _on_real_data() -> list[Case]:
    if not DATA.is_dir():
        print(f"There is no {DATA}, so the cases on real data are left out.")
        return []
    return [
        case("gather", gather, *WORDS, 64, pattern="words", grad=True),
        case("scatter", scatter, *WORDS, 16, pattern="words"),
        case("aggregate", aggregate, *GITHUB, 128, pattern="github", planned=True, grad=True),
    ]


def tiny_cases() -> list[Case]:
    return [
        case("tiny", build, *sizes, **options)
        for build, sizes in [
            (gather, (4, 8, 8)),
            (scatter, (4, 8, 8)),
            (slice_, ((8, 8), 1, (2, 6, 1))),
            (reduce, ("sum", (8, 8), 0)),
            (addmm, (4, 8, 8)),
        ]
        for options in ({}, {"grad": True})
    ]


def fixed_cases() -> list[Case]:
    families = (
        _gathers,
        _scatters,
        _slices,
        _reductions,
        _aggregates,
        _other_fusions,
        _products,
        _on_real_data,
    )
    return [each for family in families for each in family()]


def drawn_cases(seed: int, count: int) -> list[Case]:
    draw = random.Random(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    def some(**choices: list[Any]) -> dict[str, Any]:
        """Each option is left at its default half of the time."""
        return {key: draw.choice(each) for key, each in choices.items() if draw.random() < 0.5}

    def dense_shape() -> tuple[int, ...]:
        sides = [between(2, 300) for _ in range(draw.randint(1, 3))]
        sides.append(max(2, between(1e6, 2e7) // math.prod(sides)))
        return tuple(draw.sample(sides, len(sides)))

    def indexed(family: str) -> Case:
        width = between(1, 1024)
        count = min(between(1e6, 3e7) // width, 3 * M)
        sizes = count, max(1, count * between(1, 200) // 50), width
        options = some(dtype=dtypes, pattern=["zipf", "sorted"], grad=[True])
        if family == "aggregate":
            sizes = count, max(1, count // between(3, 50)), width
            return case(family, aggregate, *sizes, planned=True, **options, **some(weighted=[True]))
        options |= some(int32=[True], axis=[0, 1, -1])
        if family == "gather":
            return case(family, gather, *sizes, **options)
        return case(family, scatter, *sizes, **options, **some(reduce=["mean", "max"]))

    def sliced(family: str) -> Case:
        shape = dense_shape()
        axis = draw.randrange(len(shape))
        start = draw.randrange(shape[axis] // 2)
        bounds = start, draw.randint(shape[axis] // 2 + 1, shape[axis]), draw.choice([1, 1, 2, 3])
        return case(family, slice_, shape, axis, bounds, **some(dtype=dtypes, grad=[True]))

    def reduced(family: str) -> Case:
        shape, name = (
            dense_shape(),
            draw.choice(["sum", "sum", "mean", "max", "argmax", "logsumexp"]),
        )
        axes = tuple(sorted(draw.sample(range(len(shape)), draw.randint(1, len(shape) - 1))))
        if name == "argmax":
            return case(family, reduce, name, shape, axes[0], **some(dtype=dtypes))
        return case(family, reduce, name, shape, axes, **some(dtype=dtypes, grad=[True]))

    def fused(family: str) -> Case:
        heads, depth = between(1, 12), between(1, 96)
        count = min(between(4e6, 6e7) // (heads * depth), 2 * M)
        sizes = count, max(1, count // between(3, 50))
        options = some(dtype=dtypes, pattern=["zipf", "sorted"])
        if family == "softmax":
            return case(family, softmax, *sizes, heads, **options, **some(planned=[True]))
        if family == "embedding_bag":
            length, grad = between(2, 100), draw.choice(["sparse", "dense"])
            shape = count // length + 1, length, between(1e7, 1e8) // (heads * depth), heads * depth
            return case(family, bags, *shape, **options, **some(reduce=["mean"]), grad=grad)
        if family == "segment_addmm":
            k, n = between(8, 512), between(8, 512)
            rows = min(between(1e8, 1e9) // (k * n), 200_000)
            return case(family, segment_addmm, rows, between(4, 200), k, n, **options)
        return case(
            family,
            edge_dot if family == "edge_dot" else aggregate_heads,
            *sizes,
            heads,
            depth,
            **options,
        )

    def product(family: str) -> Case:
        k, n = between(8, 1500), between(8, 1500)
        m = min(max(8, between(1e8, 2e9) // (k * n)), 200_000)
        return case(
            family, addmm, m, k, n, **some(dtype=dtypes, transposed=["x", "y"], grad=[True])
        )

    dtypes = ["bf16", "f16", "f64"]
    makers = [("gather", indexed), ("scatter", indexed), ("slice", sliced), ("reduce", reduced)]
    makers += [("aggregate", indexed), ("addmm", product)]
    makers = 2 * makers + [(family, fused) for family in FUSED_FAMILIES]
    return [make(family) for i in range(count) for family, make in [makers[i % len(makers)]]]
