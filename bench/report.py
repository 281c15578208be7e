"""The results as Markdown tables and a chart."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from interfaces import INTERFACES
from timing import LARGE_BYTES, TINY_BYTES, Result
from workload import FUSED_FAMILIES

CORE_FAMILIES = ("gather", "scatter", "slice", "reduce")


HEADER = (
    "| case | ours, ms | spread | peer, ms | ratio | with cheap memory | of the limit "
    "| fastest peer |\n"
    "|---|--:|--:|--:|--:|--:|--:|---|"
)


def ratio(result: Result) -> float:
    return result.peer / result.ours


def _cheap_ratio(results: Sequence[Result]) -> str:
    ratios = [result.ratio_with_cheap_memory or 0 for result in results]
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios and all(ratios) else "-"


def row(result: Result) -> str:
    interface = next(iter(result.times))
    name = result.name if interface == "PyTorch" else f"{result.name}, {interface}"
    return (
        f"| {name} | {result.ours * 1e3:.3g} | {result.spread:.0%} "
        f"| {result.peer * 1e3:.3g} | {ratio(result):.2f} | {_cheap_ratio([result])} "
        f"| {result.limit / result.ours:.0%} | {result.peer_name} |"
    )


def table(results: Sequence[Result]) -> str:
    return "\n".join([HEADER, *map(row, results)])


def interface_row(result: Result) -> str:
    times = [result.peer, *map(result.times.get, INTERFACES)]
    cells = ["" if each is None else f"{float(f'{each * 1e6:.3g}'):g}" for each in times]
    return f"| {result.name} | {' | '.join(cells)} |"


def interface_tables(results: Sequence[Result]) -> str:
    lines = []
    for size, members in _by_family(results).items():
        lines += [f"| {size}, µs | peer | {' | '.join(INTERFACES)} |"]
        lines += ["|---|" + "--:|" * (len(INTERFACES) + 1), *map(interface_row, members)]
        ratios = [
            [each.peer / each.times[name] for each in members if name in each.times]
            for name in INTERFACES
        ]
        means = [f"{statistics.geometric_mean(each):.2f}x" if each else "" for each in ratios]
        lines += [f"| geometric mean over the peer | | {' | '.join(means)} |", ""]
    return "\n".join(lines).strip()


def _by_family(results: Sequence[Result]) -> dict[str, list[Result]]:
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.family, []).append(result)
    return families


def _mean(results: Sequence[Result]) -> str:
    return f"{statistics.geometric_mean(map(ratio, results)):.2f}" if results else "-"


def summary(results: Sequence[Result]) -> str:
    families = _by_family(results)
    if core := [result for result in results if result.family in CORE_FAMILIES]:
        families["gather, scatter, slice and reduce"] = core
    if fused := [result for result in results if result.family in FUSED_FAMILIES]:
        families["all fused operators"] = fused
    lines = [
        "| family | tiny | cache-sized | large | with cheap memory | lowest large case "
        "| large cases below 0.95x | at 2x or 80% of the limit |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for family, members in families.items():
        tiny = [each for each in members if each.traffic < TINY_BYTES]
        cached = [each for each in members if TINY_BYTES <= each.traffic < LARGE_BYTES]
        large = [each for each in members if each.traffic >= LARGE_BYTES]
        met = sum(ratio(each) >= 2 or each.limit / each.ours >= 0.8 for each in large)
        lowest = _mean(sorted(large, key=ratio)[:1])
        lines.append(
            f"| {family} | {_mean(tiny)} | {_mean(cached)} | {_mean(large)} "
            f"| {_cheap_ratio(large)} | {lowest} | {sum(ratio(each) < 0.95 for each in large)} "
            f"| {met} of {len(large)} |"
        )
    return "\n".join(lines)


def draw_chart(results: Sequence[Result], path: Path, title: str) -> None:
    import matplotlib.pyplot as plt  # only here, since a GPU machine may not have it

    families = _by_family([result for result in results if result.traffic >= LARGE_BYTES])
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.5 * len(families)), layout="constrained")
    for place, members in enumerate(families.values()):
        ratios = [ratio(result) for result in members]
        heights = [place + (i * 0.618 % 1 - 0.5) * 0.5 for i in range(len(ratios))]
        axes.scatter(ratios, heights, s=14, color="#2a6fb0", alpha=0.7, linewidths=0)
        axes.vlines(statistics.geometric_mean(ratios), place - 0.38, place + 0.38, color="black")
    axes.axvline(1, color="#b03a2a", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x")
    axes.set_yticks(range(len(families)), list(families))
    axes.invert_yaxis()
    axes.set_xlabel(
        "speed over the fastest peer (a dot for each large case, a bar at the geometric mean)"
    )
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
