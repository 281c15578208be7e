"""A graph attention network on Cora, by the recipe of Veličković and others (2018)."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from common import DATA, Step, checksum, stepper


class Attention(torch.nn.Module):
    def __init__(self, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.vectors = torch.nn.Parameter(torch.randn(2, heads, width) / width**0.5)
        self.bias = torch.nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor, graph: oarlock.Graph) -> Tensor:
        x = x.unflatten(1, self.vectors.shape[1:])
        src_scores, dst_scores = torch.einsum("nhd,khd->knh", x, self.vectors)
        logits = oarlock.gather(src_scores, graph.src).add_(oarlock.gather(dst_scores, graph.dst))
        attention = oarlock.segment_softmax(F.leaky_relu_(logits, 0.2), graph.dst)
        attention = F.dropout(attention, self.dropout, self.training)
        return oarlock.aggregate(x, graph, weight=attention[:, :, None]).flatten(1) + self.bias


class Gat(torch.nn.Module):
    """The features are a sparse matrix, which is a graph from words to nodes."""

    attention = Attention

    def __init__(self, cora: "Cora", dropout: float = 0.6) -> None:
        super().__init__()
        self.dropout = dropout
        self.words = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(1433, 64)))
        self.classes = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(64, 7)))
        self.first, self.second = self.attention(8, 8, dropout), self.attention(1, 7, dropout)
        self.shares = 1 / torch.bincount(cora.word_nodes)[cora.word_nodes]
        self.prepare(cora)

    def prepare(self, cora: "Cora") -> None:
        self.graph = oarlock.Graph(cora.src, cora.dst, len(cora.labels)).sorted()[0]
        self.features = oarlock.Graph(cora.words, cora.word_nodes, 1433, len(cora.labels))

    def embed(self, shares: Tensor) -> Tensor:
        return oarlock.aggregate(self.words, self.features, weight=shares)

    def forward(self) -> Tensor:
        x = self.embed(F.dropout(self.shares, self.dropout, self.training))
        x = F.dropout(F.elu(self.first(x, self.graph)), self.dropout, self.training)
        return self.second(x @ self.classes, self.graph)


class Cora:
    def __init__(self) -> None:
        def read(name: str) -> Tensor:
            return torch.from_numpy(np.loadtxt(DATA / "cora" / name, dtype=np.int64).T.copy())

        self.labels, split = read("nodes.txt")
        self.splits = [torch.nonzero(split == part).flatten() for part in range(3)]
        self.word_nodes, self.words = read("words.txt")
        self.src, self.dst = torch.cat(
            [read("edges.txt"), torch.arange(len(split)).expand(2, -1)], 1
        )


def make_step(model: Gat, cora: Cora) -> Step:
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4, fused=True)
    nodes = cora.splits[0]
    return stepper(optimiser, lambda: F.cross_entropy(model()[nodes], cora.labels[nodes]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    cora = Cora()
    model = Gat(cora)
    step, (_, validation, test) = make_step(model, cora), cora.splits
    history = []
    for _ in range(options.steps):
        step()
        with torch.no_grad():
            logits = model.eval()()
        model.train()
        loss = F.cross_entropy(logits[validation], cora.labels[validation])
        accuracy = (logits[test].argmax(1) == cora.labels[test]).float().mean()
        history.append((loss.item(), accuracy.item()))
    print(f"test accuracy at the least validation loss: {min(history)[1]:.1%}")
    print(f"checksum {checksum(model)}")


if __name__ == "__main__":
    main()
