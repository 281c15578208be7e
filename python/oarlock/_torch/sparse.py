"""Sparse gradients on their way through autograd."""

from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._torch.private import after_backward, set_coalesced, sparse_indices


class Gradient(torch.autograd.Function):
    """The table's gradient in a backward pass that is itself recorded."""

    @staticmethod
    def forward(ctx: Any, call: _native.Recorded, *tensors: Any) -> Tensor:
        return call.backward(False, tensors)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        raise ValueError("grad: a sparse gradient has the first order only")


def keep_coalesced(node: Any) -> None:
    """PyTorch drops the flag as it stores `table.grad`, so this sets it again when the pass ends.

    `node` is the backward node of a call whose first tensor is the table.
    """
    table = getattr(node.next_functions[0][0], "variable", None)
    if table is None:
        return

    def mark() -> None:
        gradient = table.grad
        if gradient is not None and gradient.is_sparse and not gradient.is_coalesced():
            indices = sparse_indices(gradient)
            rows = (indices.numpy() if indices.is_cpu else indices)[0]  # NumPy's calls cost less
            if (rows[1:] > rows[:-1]).all():  # other operators may have added rows, in any order
                set_coalesced(gradient, True)

    def coalesce(_: Tensor) -> None:
        hook.remove()
        if table.grad.is_sparse:
            table.grad = table.grad.coalesce()

    if after_backward and sparse_indices and set_coalesced:
        after_backward(mark)
    else:
        hook = table.register_post_accumulate_grad_hook(coalesce)
