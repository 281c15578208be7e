"""The fixed cases."""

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
    group,
    planned_segments,
    put_along,
    scatter,
    scatter_nd,
    segments,
    take_along,
)
from manners import between, twice
from statistics_cases import (
    batched_addmm,
    segment_count,
    segment_cumsum,
    segment_variance,
    variance,
)
from workload import DATA, Case, case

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
        case("gather", gather_nd, M, (256, 256), 16),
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
        case("scatter", scatter_nd, M, (256, 256), 16),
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
        case("embedding_bag", bags, *table, sparse=True, grad=True),
        case("embedding_bag", bags, *table, grad=True),
        case("embedding_bag", bags, *table, reduce="mean", padded=True, sparse=True, grad=True),
        case(
            "embedding_bag",
            bags,
            65_536,
            4,
            2 * M,
            32,
            pattern="uniform",
            dtype="bf16",
            sparse=True,
            grad=True,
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


def _easily_forgotten() -> list[Case]:
    cube, square, graph = (128, 128, 128), (2048, 2048), (250_000, 20_000)
    short = [case("gather", gather, 5_000, 2_000, 64), case("scatter", scatter, 5_000, 2_000, 64)]
    short += [case("reduce", reduce, "sum", (1000, 500), 1), case("addmm", addmm, 2_000, 64, 64)]
    return [
        *(case("gather", take_along, cube, axis, 64, grad=True) for axis in range(3)),
        *(case("scatter", put_along, cube, axis, 64, reduce="assign") for axis in range(3)),
        case("gather", gather_nd, M, (100, 100, 100), 1, grad=True),
        case("scatter", scatter_nd, M, (100, 100, 100), 1, grad=True),
        case("scatter", scatter, *graph, 32, reduce="assign", pattern="zipf", grad=True),
        case("scatter", scatter, *graph, 32, reduce="prod", grad=True),
        case("scatter", scatter, *graph, 32, transposed=True),
        case("scatter", scatter, *graph, 32, dtype="i32"),
        case("scatter", scatter, M, ROWS, 1, dtype="i64"),
        case("scatter", scatter, 1_000, 4 * M, 16, reduce="assign", in_place=True),
        case("scatter", segments, *graph, 16, reduce="argmax"),
        case("scatter", group, M, ROWS),
        case("slice", slice_, square, 0, (2047, 0, -2), grad=True),
        case("slice", slice_assign, square, 1, (2000, 10, -1), grad=True),
        case("reduce", reduce, "sum", square, 0, dtype="i32"),
        case("reduce", reduce, "min", square, 1, dtype="i64"),
        case("reduce", reduce, "prod", square, 0, grad=True),
        twice(case("gather", gather, *graph, 32, grad=True)),
        twice(case("scatter", segments, *graph, 32, reduce="max", grad=True)),
        twice(case("reduce", reduce, "logsumexp", square, 1, grad=True), of=(0,)),
        twice(case("softmax", softmax, *graph, 8), of=(0,)),
        twice(case("aggregate", aggregate_heads, *graph, 4, 8), of=(0,)),
        twice(case("addmm", addmm, 20_000, 64, 64, grad=True), of=(1,)),
        *map(between, short),
    ]


def _statistics_and_batches() -> list[Case]:
    return [
        case("reduce", variance, (2048, 2048), 0),
        case("reduce", variance, (2048, 2048), 1, grad=True),
        case("reduce", variance, (M, 8), 1),
        case("reduce", variance, (4 * M,), None, grad=True),
        case("scatter", segment_variance, M, ROWS, 1),
        case("scatter", segment_variance, M // 4, ROWS, 32),
        case("scatter", segment_variance, M // 4, ROWS, 32, grad=True),
        case("scatter", segment_count, 4 * M, ROWS),
        case("scatter", segment_cumsum, 4 * M, ROWS, 1),
        case("scatter", segment_cumsum, M // 4, ROWS, 32, pattern="sorted"),
        case("addmm", batched_addmm, 100_000, 3, 3, 3),
        case("addmm", batched_addmm, 10_000, 8, 16, 8, vmap=True),
        case("addmm", batched_addmm, 256, 64, 64, 64, grad=True),
        case("addmm", batched_addmm, 4, 512, 512, 512),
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
        _statistics_and_batches,
        _easily_forgotten,
        _on_real_data,
    )
    return [each for family in families for each in family()]
