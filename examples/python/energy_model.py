"""A continuous-filter network that learns a pair potential from forces, by second derivatives."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from common import Linear, Step, stepper, train

ATOMS, WIDTH, BASIS, LAYERS, CUTOFF = 3000, 64, 16, 2, 2.0


class Energy(torch.nn.Module):
    linear: type[torch.nn.Linear] = Linear

    def __init__(self) -> None:
        super().__init__()
        self.start = torch.nn.Parameter(torch.randn(WIDTH))
        self.filters = torch.nn.ModuleList(self.linear(BASIS, WIDTH) for _ in range(LAYERS))
        self.updates = torch.nn.ModuleList(self.linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.output = self.linear(WIDTH, 1, bias=False)

    def connect(self, src: Tensor, dst: Tensor, atoms: int) -> None:
        self.graph = oarlock.Graph(src, dst, atoms)

    def offsets(self, positions: Tensor) -> Tensor:
        return oarlock.gather(positions, self.graph.src) - oarlock.gather(positions, self.graph.dst)

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        return oarlock.aggregate(x, self.graph, weight=filters)

    def forward(self, positions: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        """The forces. Neighbours change as atoms move, so each call builds its plan."""
        self.connect(src, dst, len(positions))
        positions = positions.detach().requires_grad_()
        distances = self.offsets(positions).norm(dim=1, keepdim=True)
        basis = torch.exp(-16 * (distances - torch.linspace(0, CUTOFF, BASIS)).square())
        x = self.start.expand(len(positions), WIDTH)
        for make_filters, update in zip(self.filters, self.updates, strict=True):
            x = x + F.silu(update(self.convolve(x, make_filters(basis)) / 8))
        return -torch.autograd.grad(self.output(x).sum(), positions, create_graph=True)[0]


def make_data() -> tuple[Tensor, ...]:
    """Positions, neighbours, and the forces of the potential (1 - r / CUTOFF)^2."""
    positions = torch.rand(ATOMS, 3) * ATOMS ** (1 / 3)
    dst, src = (torch.cdist(positions, positions).fill_diagonal_(CUTOFF) < CUTOFF).nonzero().T
    offsets = positions[dst] - positions[src]
    distances = offsets.norm(dim=1, keepdim=True)
    pushes = 2 / CUTOFF * (1 - distances / CUTOFF) * offsets / distances
    return (
        positions,
        src.contiguous(),
        dst.contiguous(),
        oarlock.segment_reduce(pushes, dst, size=ATOMS),
    )


def make_step(model: Energy, *data: Tensor) -> Step:
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    return stepper(optimiser, lambda: F.mse_loss(model(*data[:-1]), data[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = Energy()
    train(model, make_step(model, *make_data()), options.steps)


if __name__ == "__main__":
    main()
