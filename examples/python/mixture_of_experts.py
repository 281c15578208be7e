"""A top-2 mixture-of-experts layer that learns a random linear map."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from common import Linear, Step, stepper, train

TOKENS, WIDTH, HIDDEN, EXPERTS, CHOSEN = 4096, 256, 512, 16, 2


class Mixture(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router: torch.nn.Linear = Linear(WIDTH, EXPERTS)
        self.up = torch.nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) / WIDTH**0.5)
        self.down = torch.nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / HIDDEN**0.5)
        self.bias = torch.nn.Parameter(torch.zeros(EXPERTS, HIDDEN))

    def mix(self, x: Tensor, experts: Tensor, gates: Tensor) -> Tensor:
        """`experts` and `gates` have an entry for each choice of each token."""
        groups = oarlock.Groups(experts, EXPERTS)
        rows = oarlock.gather(x, groups.order // CHOSEN)
        runs = oarlock.Groups.from_offsets(groups.offsets)
        hidden = oarlock.segment_addmm(self.bias, rows, self.up, runs).relu_()
        results = oarlock.segment_addmm(None, hidden, self.down, runs)
        tokens = torch.arange(0, len(experts) + 1, CHOSEN)
        return oarlock.embedding_bag(results, groups.position, tokens, weight=gates)

    def forward(self, x: Tensor) -> Tensor:
        scores, experts = self.router(x).topk(CHOSEN)
        return self.mix(x, experts.flatten(), scores.softmax(1).flatten())


def make_data() -> tuple[Tensor, Tensor]:
    x = torch.randn(TOKENS, WIDTH)
    target = x @ torch.randn(WIDTH, WIDTH) / WIDTH**0.5
    return x, target


def make_step(model: Mixture, x: Tensor, target: Tensor) -> Step:
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    # As inside a deeper model, the tokens get a gradient too.
    return stepper(optimiser, lambda: F.mse_loss(model(x.detach().requires_grad_()), target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = Mixture()
    train(model, make_step(model, *make_data()), options.steps)


if __name__ == "__main__":
    main()
