"""Learns which sixteenth of War and Peace a sentence is from, with sparse updates."""

import argparse
import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from common import DATA, Linear, Step, stepper, train

WORDS, WIDTH, PARTS, BATCH = 17_468, 64, 16, 4096

Batch = tuple[Tensor, Tensor, Tensor]


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = oarlock.torch.EmbeddingBag(WORDS, WIDTH, sparse=True, include_last_offset=True)
        self.output = Linear(WIDTH, PARTS)

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        return self.output(self.bags(ids, offsets))


def load_batches() -> list[Batch]:
    """The ids, offsets and labels of shuffled sentences."""
    book = np.load(DATA / "war_and_peace.npz")
    sentences = np.split(book["ids"].astype(np.int64), book["offsets"][1:-1])
    batches = []
    for chosen in torch.randperm(len(sentences)).split(BATCH)[:-1]:
        ids = [sentences[i] for i in chosen.tolist()]
        offsets = torch.tensor([0, *map(len, ids)]).cumsum(0)
        batches.append(
            (torch.from_numpy(np.concatenate(ids)), offsets, chosen * PARTS // len(sentences))
        )
    return batches


def make_step(model: Classifier, batches: list[Batch]) -> Step:
    groups = [{"params": model.bags.parameters(), "lr": 500}, {"params": model.output.parameters()}]
    upcoming = itertools.cycle(batches)

    def compute_loss() -> Tensor:
        ids, offsets, labels = next(upcoming)
        return F.cross_entropy(model(ids, offsets), labels)

    return stepper(torch.optim.SGD(groups, lr=0.5), compute_loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = Classifier()
    train(model, make_step(model, load_batches()), options.steps)


if __name__ == "__main__":
    main()
