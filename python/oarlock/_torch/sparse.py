"""Sparse gradients on their way through autograd."""

from typing import Any

import torch
from torch import Tensor

from oarlock import _native


class Gradient(torch.autograd.Function):
    """The table's gradient in a backward pass that is itself recorded."""

    @staticmethod
    def forward(ctx: Any, call: _native.Recorded, *tensors: Any) -> Tensor:
        return call.backward(False, *tensors)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        raise ValueError("grad: a sparse gradient has the first order only")


def keep_coalesced(node: Any) -> None:
    """PyTorch drops the flag as it stores `table.grad`, so this sets it again when the pass ends.

    `node` is the backward node of a call whose first tensor is the table.
    """
    table = getattr(node.next_functions[0][0], "variable", None)

    def mark() -> None:
        gradient = table.grad  # type: ignore[union-attr]
        if gradient is not None and gradient.is_sparse and not gradient.is_coalesced():
            indices = gradient._indices()
            rows = (indices.numpy() if indices.is_cpu else indices)[0]  # NumPy's calls cost less
            if (rows[1:] > rows[:-1]).all():  # other operators may have added rows, in any order
                gradient._coalesced_(True)

    if table is not None:
        torch.autograd.Variable._execution_engine.queue_callback(mark)
