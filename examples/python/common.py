"""What the examples share.

The models keep their calls of Oarlock in small methods and class attributes, so that
`bench/model_cases.py` can replace them with plain PyTorch and time the same model.
"""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import oarlock

DATA = Path(os.environ.get("OARLOCK_DATA", Path(__file__).parents[3] / "shared" / "data"))

#: One step of training. It returns the loss.
Step = Callable[[], Tensor]


class Linear(torch.nn.Linear):
    """Its bits do not depend on the number of threads."""

    def forward(self, x: Tensor) -> Tensor:
        return oarlock.addmm(self.bias, x, self.weight.T)


def stepper(optimiser: torch.optim.Optimizer, compute_loss: Step) -> Step:
    def step() -> Tensor:
        optimiser.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def checksum(model: torch.nn.Module) -> str:
    parts = (parameter.detach().numpy().tobytes() for parameter in model.parameters())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def train(model: torch.nn.Module, step: Step, steps: int) -> None:
    start = time.perf_counter()
    losses = [step().item() for _ in range(steps)]
    milliseconds = (time.perf_counter() - start) / steps * 1e3
    print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, {milliseconds:.1f} ms a step")
    print(f"checksum {checksum(model)}")
