"""GCN and GraphSAGE on the GitHub graph or a generated one, with random features and labels."""

import argparse
import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from common import DATA, Linear, Step, stepper, train

WIDTHS = (100, 64, 64, 16)


class Gcn(torch.nn.Module):
    linear: type[torch.nn.Linear] = Linear

    def __init__(self) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(WIDTHS))
        self.layers = torch.nn.ModuleList(self.linear(*pair, bias=False) for pair in pairs)
        self.biases = torch.nn.ParameterList(torch.zeros(width) for width in WIDTHS[1:])

    def prepare(self, src: Tensor, dst: Tensor, nodes: int) -> None:
        loops = torch.arange(nodes, dtype=src.dtype)
        self.graph = oarlock.Graph(torch.cat([src, loops]), torch.cat([dst, loops]), nodes)
        scales = self.graph.dst.counts.rsqrt()
        self.weight = oarlock.gather(scales, self.graph.src).mul_(
            oarlock.gather(scales, self.graph.dst)
        )

    def pool(self, x: Tensor) -> Tensor:
        return oarlock.aggregate(x, self.graph, weight=self.weight)

    def convolve(self, i: int, x: Tensor) -> Tensor:
        return self.pool(self.layers[i](x)).add_(self.biases[i])

    def forward(self, x: Tensor) -> Tensor:
        for i in range(len(self.layers) - 1):
            x = self.convolve(i, x).relu_()
        return self.convolve(len(self.layers) - 1, x)


class Sage(Gcn):
    def __init__(self) -> None:
        super().__init__()
        self.biases = torch.nn.ParameterList()
        self.roots = torch.nn.ModuleList(self.linear(*pair) for pair in itertools.pairwise(WIDTHS))

    def prepare(self, src: Tensor, dst: Tensor, nodes: int) -> None:
        self.graph = oarlock.Graph(src, dst, nodes)

    def pool(self, x: Tensor) -> Tensor:
        return oarlock.aggregate(x, self.graph, "mean")

    def convolve(self, i: int, x: Tensor) -> Tensor:
        return self.pool(self.layers[i](x)).add_(self.roots[i](x))


def load_edges(name: str) -> tuple[Tensor, Tensor, int]:
    """`name` is "github", or a number of edges, of which the average node has 20."""
    if name == "github":
        graph = np.load(DATA / "github_graph.npz")
        return torch.from_numpy(graph["src"]), torch.from_numpy(graph["dst"]), 37_700
    nodes = int(name) // 20
    src, dst = torch.randint(nodes, (2, int(name)), dtype=torch.int32)
    return src, dst, nodes


def make_step(model: torch.nn.Module, x: Tensor, labels: Tensor) -> Step:
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    return stepper(optimiser, lambda: F.cross_entropy(model(x), labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["gcn", "sage"], default="sage")
    parser.add_argument("--edges", default="5000000", help='"github", or how many to generate')
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    torch.manual_seed(0)
    src, dst, nodes = load_edges(options.edges)
    model = Gcn() if options.model == "gcn" else Sage()
    model.prepare(src, dst, nodes)
    x, labels = torch.randn(nodes, WIDTHS[0]), torch.randint(WIDTHS[-1], (nodes,))
    train(model, make_step(model, x, labels), options.steps)


if __name__ == "__main__":
    main()
