"""The examples' training steps, beside the same models in plain PyTorch."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fused_cases import softmax_by
from workload import DATA, SPARSE_PRODUCTS, TwoMatrices, csr

sys.path.append(str(Path(__file__).parents[1] / "examples" / "python"))

import bag_of_words
import energy_model
import gat_cora
import graph_network
import mixture_of_experts
from common import Step


@dataclasses.dataclass
class Training:
    """Each function builds a model, with whatever it prepares, and returns its step."""

    ours: Callable[[], Step]
    #: The first is the usual spelling.
    peers: dict[str, Callable[[], Step]]


def _compiled(model: Any) -> Any:
    model.compile(dynamic=False)
    return model


def _index_add(ids: Tensor, terms: Tensor, size: int) -> Tensor:
    """The usual spelling of a grouped sum."""
    return terms.new_zeros(size, *terms.shape[1:]).index_add_(0, ids, terms)


def _plain_network(kind: Any, multiply: Any) -> Any:
    class Plain(kind):
        linear = torch.nn.Linear

        def prepare(self, src: Tensor, dst: Tensor, nodes: int) -> None:
            if kind is graph_network.Gcn:
                loops = torch.arange(nodes, dtype=src.dtype)
                src, dst = torch.cat([src, loops]), torch.cat([dst, loops])
            degrees = torch.bincount(dst, minlength=nodes).float()
            weight = (
                (degrees[src] * degrees[dst]).rsqrt()
                if kind is graph_network.Gcn
                else 1 / degrees[dst]
            )
            if multiply is None:
                self.edges = src.long(), dst.long(), weight[:, None]
            else:
                self.edges = (
                    csr(dst, src, weight, (nodes, nodes)),
                    csr(src, dst, weight, (nodes, nodes)),
                )

        def pool(self, x: Tensor) -> Tensor:
            if multiply is not None:
                return TwoMatrices.apply(x, multiply, *self.edges)
            src, dst, weight = self.edges
            return _index_add(dst, x.index_select(0, src) * weight, len(x))

    return Plain()


def _node_data(edges: str) -> tuple[Any, ...]:
    src, dst, nodes = graph_network.load_edges(edges)
    widths = graph_network.WIDTHS
    return src, dst, torch.randn(nodes, widths[0]), torch.randint(widths[-1], (nodes,))


def network(name: str, edges: str, changing: bool = False) -> Training:
    """With `changing`, each step prepares anew from the edges, as for a sampled graph."""
    src, dst, x, labels = _node_data(edges)
    kind = {"gcn": graph_network.Gcn, "sage": graph_network.Sage}[name]

    def build(make_model: Any) -> Step:
        model = make_model()
        step = graph_network.make_step(model, x, labels)
        prepare = functools.partial(model.prepare, src, dst, len(x))
        prepare()
        return (lambda: prepare() or step()) if changing else step

    models = {
        "index_add": lambda: _plain_network(kind, None),
        "compiled": lambda: _compiled(_plain_network(kind, None)),
    } | {
        name: functools.partial(_plain_network, kind, each)
        for name, each in SPARSE_PRODUCTS.items()
    }
    return Training(
        functools.partial(build, kind),
        {name: functools.partial(build, each) for name, each in models.items()},
    )


def geometric(name: str, edges: str, changing: bool = False) -> Training:
    """PyTorch Geometric's own models, with and without `accelerate`."""
    # PyTorch Geometric 2.8 imports this, and PyTorch 2.16 has made it private.
    torch.jit.script = torch.jit._script.script
    import torch_geometric

    from oarlock.pyg import accelerate

    src, dst, x, labels = _node_data(edges)
    first = torch.stack([src, dst]).long()
    edge_lists = [first, first.flip(1)] if changing else [first]
    features, hidden, _, classes = graph_network.WIDTHS
    options = {"heads": 8} if name == "GAT" else {"cached": not changing} if name == "GCN" else {}

    def build(convert: Any, prepare: Any = lambda edge_index: edge_index) -> Step:
        """`prepare` is timed only if the edges change."""
        adjacencies = edge_lists[:] if changing else [prepare(first)]
        model = convert(getattr(torch_geometric.nn, name)(features, hidden, 3, classes, **options))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)

        def compute_loss() -> Tensor:
            adjacencies.reverse()
            adjacency = prepare(adjacencies[0]) if changing else adjacencies[0]
            return F.cross_entropy(model(x, adjacency), labels)

        return graph_network.stepper(optimiser, compute_loss)

    def as_adj_t(edge_index: Tensor) -> Tensor:
        return torch_geometric.utils.to_torch_csr_tensor(edge_index.flip(0), size=len(x))

    return Training(
        lambda: build(accelerate),
        {
            "stock": lambda: build(lambda model: model),
            "compiled": lambda: build(_compiled),
            "CSR adj_t": lambda: build(lambda model: model, as_adj_t),
        },
    )


class _PlainAttention(gat_cora.Attention):
    def forward(self, x: Tensor, graph: Any) -> Tensor:
        src, dst = graph
        x = x.unflatten(1, self.vectors.shape[1:])
        src_scores, dst_scores = torch.einsum("nhd,khd->knh", x, self.vectors)
        logits = F.leaky_relu(
            src_scores.index_select(0, src) + dst_scores.index_select(0, dst), 0.2
        )
        attention = F.dropout(softmax_by(dst, logits, len(x)), self.dropout, self.training)
        return (
            _index_add(dst, x.index_select(0, src) * attention[:, :, None], len(x)).flatten(1)
            + self.bias
        )


class _PlainGat(gat_cora.Gat):
    attention = _PlainAttention

    def prepare(self, cora: gat_cora.Cora) -> None:
        order = cora.dst.argsort(stable=True)
        self.graph = cora.src[order], cora.dst[order]
        self.bags = cora.words, F.pad(torch.bincount(cora.word_nodes).cumsum(0), (1, -1))

    def embed(self, shares: Tensor) -> Tensor:
        ids, offsets = self.bags
        return F.embedding_bag(ids, self.words, offsets, mode="sum", per_sample_weights=shares)


def gat(name: str) -> Training:
    cora = gat_cora.Cora()

    def compiled() -> Step:
        # With eager random numbers it drops the same entries, so the losses can be compared.
        torch._inductor.config.fallback_random = True
        return gat_cora.make_step(_compiled(_PlainGat(cora)), cora)

    return Training(
        lambda: gat_cora.make_step(gat_cora.Gat(cora), cora),
        {"index_add": lambda: gat_cora.make_step(_PlainGat(cora), cora), "compiled": compiled},
    )


def bag_classifier(name: str) -> Training:
    batches = bag_of_words.load_batches()

    def plain(sparse: bool) -> Step:
        model = bag_of_words.Classifier()
        model.bags.__class__, model.output.__class__ = torch.nn.EmbeddingBag, torch.nn.Linear
        model.bags.sparse = sparse
        return bag_of_words.make_step(model, batches)

    return Training(
        lambda: bag_of_words.make_step(bag_of_words.Classifier(), batches),
        {"sparse": lambda: plain(True), "dense": lambda: plain(False)},
    )


class _PlainMixture(mixture_of_experts.Mixture):
    def __init__(self, is_grouped: bool) -> None:
        super().__init__()
        self.router.__class__, self.is_grouped = torch.nn.Linear, is_grouped

    def mix(self, x: Tensor, experts: Tensor, gates: Tensor) -> Tensor:
        order = experts.argsort(stable=True)
        tokens, counts = (
            order // mixture_of_experts.CHOSEN,
            torch.bincount(experts, minlength=len(self.up)),
        )
        rows = x.index_select(0, tokens)
        if self.is_grouped:
            ends = counts.cumsum(0).int()
            hidden = F.grouped_mm(rows, self.up, offs=ends) + self.bias.index_select(
                0, experts[order]
            )
            results = F.grouped_mm(hidden.relu_(), self.down, offs=ends)
        else:
            parts = zip(
                rows.split(counts.tolist()),
                self.bias.unbind(),
                self.up.unbind(),
                self.down.unbind(),
                strict=True,
            )
            results = torch.cat(
                [torch.addmm(bias, part, up).relu_() @ down for part, bias, up, down in parts]
            )
        return _index_add(tokens, results * gates[order, None], len(x))


def experts(name: str) -> Training:
    data = mixture_of_experts.make_data()
    return Training(
        lambda: mixture_of_experts.make_step(mixture_of_experts.Mixture(), *data),
        {
            "loop": lambda: mixture_of_experts.make_step(_PlainMixture(False), *data),
            "grouped_mm": lambda: mixture_of_experts.make_step(_PlainMixture(True), *data),
        },
    )


class _PlainEnergy(energy_model.Energy):
    linear = torch.nn.Linear

    def connect(self, src: Tensor, dst: Tensor, atoms: int) -> None:
        self.src, self.dst = src, dst

    def offsets(self, positions: Tensor) -> Tensor:
        return positions.index_select(0, self.src) - positions.index_select(0, self.dst)

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        return _index_add(self.dst, x.index_select(0, self.src) * filters, len(x))


def energy(name: str) -> Training:
    """`torch.compile` has no second derivatives."""
    data = energy_model.make_data()
    return Training(
        lambda: energy_model.make_step(energy_model.Energy(), *data),
        {"index_add": lambda: energy_model.make_step(_PlainEnergy(), *data)},
    )


def model_cases() -> dict[str, Callable[[], Training]]:
    graphs = ["github", "5000000"] if DATA.is_dir() else ["5000000"]
    usual = graphs[0] if DATA.is_dir() else "600000"
    cases: list[tuple[Any, ...]] = [
        (network, name, edges) for edges in graphs for name in ("gcn", "sage")
    ]
    cases += [(network, "sage", usual, True)]
    cases += [(geometric, name, usual) for name in ("GCN", "GraphSAGE", "GIN", "GAT")]
    cases += [(geometric, "GCN", usual, True)]
    cases += [(gat, "cora"), (bag_classifier, "war_and_peace")] if DATA.is_dir() else []
    cases += [(experts, "top-2"), (energy, "forces")]
    return {
        " ".join(
            "changing" if word is True else word for word in (build.__name__, *words)
        ): functools.partial(build, *words)
        for build, *words in cases
    }
