"""The one-line switches on a GPU: training steps with and without `accelerate`, and the modules."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import oarlock.torch
from gpu_cases import sizes
from interfaces import Call
from timing import alternate, seconds
from workload import indices

HEADER = "| step | ours, ms | stock, ms | ratio | other peers, ms |\n|---|--:|--:|--:|---|"

#: Ours comes first, and then the stock spelling.
Steps = dict[str, Call]


def _train(model: Any, compute_loss: Call) -> Call:
    def step() -> Any:
        model.zero_grad()
        (loss := compute_loss()).backward()
        return [loss.detach(), next(model.parameters()).grad]

    return step


def geometric(name: str, edges: int, nodes: int, changing: bool = False) -> Steps:
    """With `changing`, no step has the edges of the one before."""
    torch.jit.script = torch.jit._script.script  # PyTorch Geometric 2.8 imports it
    import torch_geometric

    from oarlock.pyg import _layers, accelerate

    _layers._LEAST_EDGES_ON_A_GPU = 0  # to show where it should lie
    first = torch.randint(nodes, (2, edges))
    x, labels = torch.randn(nodes, 128), torch.randint(16, (nodes,))
    options = {"heads": 8} if name == "GAT" else {"cached": not changing} if name == "GCN" else {}

    def build(convert: Any, adjacencies: list[Any]) -> Call:
        torch.manual_seed(0)
        model = convert(getattr(torch_geometric.nn, name)(128, 128, 3, 16, **options))
        return _train(
            model,
            lambda: adjacencies.reverse() or F.cross_entropy(model(x, adjacencies[0]), labels),
        )

    first = torch_geometric.utils.coalesce(first)  # a sparse matrix would merge edges that repeat
    first = first[:, torch.randperm(first.shape[1])]
    lists = [first, first.flip(1)] if changing else [first]
    steps = {"ours": build(accelerate, lists[:]), "stock": build(lambda model: model, lists[:])}
    if not changing and name != "GAT":  # which only turns the matrix back into edges
        matrix = torch_geometric.utils.to_torch_csr_tensor(first.flip(0), size=(nodes, nodes))
        steps["CSR"] = build(lambda model: model, [matrix])
    return steps


def module(name: str, ids: int, height: int, width: int, sparse: bool = False) -> Steps:
    """Bags have 32 ids. A sparse gradient counts once its rows are unique."""
    oarlock.torch._LEAST_IDS_ON_A_GPU = 0
    input = indices(ids // 32 * 32, height, "zipf").view(-1, 32)

    def build(library: Any) -> Call:
        torch.manual_seed(0)
        layer = getattr(library, name)(height, width, sparse=sparse)
        upstream = torch.randn_like(layer(input))

        def step() -> Any:
            (gradient,) = torch.autograd.grad(result := layer(input), layer.weight, upstream)
            return [result.detach(), gradient.coalesce().values() if sparse else gradient]

        return step

    return {"ours": build(oarlock.torch), "stock": build(torch.nn)}


def switch_cases(scale: float, everything: bool) -> dict[str, Callable[[], Steps]]:
    count, rows, _ = sizes(scale)
    graphs = [(count, rows // 5), (count // 8, rows // 10), (10_000, 2_500)]
    cases: list[tuple[Any, ...]] = [
        (geometric, name, *graph) for graph in graphs for name in ("GCN", "GraphSAGE", "GIN", "GAT")
    ]
    cases += [(geometric, name, *graph, True) for graph in graphs for name in ("GCN", "GraphSAGE")]
    for name in ("Embedding", "EmbeddingBag"):
        for ids in (count // 4, count // 64, 2048):
            cases += [(module, name, ids, rows, 128), (module, name, ids, rows, 128, True)]
    if not everything:
        cases = [
            (geometric, "GCN", *graphs[0]),
            (geometric, "GAT", *graphs[1]),
            (module, "Embedding", count // 4, rows, 128),
            (module, "EmbeddingBag", count // 4, rows, 128, True),
        ]
    flags = {geometric: "changing", module: "sparse"}
    return {
        " ".join(flags[build] if word is True else str(word) for word in words): functools.partial(
            build, *words
        )
        for build, *words in cases
    }


def row(name: str, steps: Steps, inspect: Callable[[str, Call], None] | None) -> str:
    for got, expected in zip(steps["ours"](), steps["stock"](), strict=True):
        if not (got - expected).abs().max() <= 1e-2 * expected.abs().max():
            raise SystemExit(f"{name}: Oarlock's result is wrong")
    estimates = {key: min(seconds(step) for _ in range(3)) for key, step in steps.items()}
    times = {key: statistics.median(each) for key, each in alternate(steps, estimates).items()}
    if inspect is not None:
        inspect("ours", steps["ours"])
    ours, stock = times.pop("ours"), times.pop("stock")
    others = ", ".join(f"{key} {time * 1e3:.3g}" for key, time in times.items())
    return f"| {name} | {ours * 1e3:.3g} | {stock * 1e3:.3g} | {stock / ours:.2f} | {others} |"
