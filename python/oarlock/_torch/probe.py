"""Asks the `torch.func` transforms whether any of them is differentiating a tensor.

A tensor tells only of the innermost transform, but each of them runs a custom function's hooks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Probe(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, report: Callable[[], None]) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.report = inputs[1]

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        ctx.report()
        return tangent


def is_differentiated(x: Tensor) -> bool:
    tangents = []
    result = _Probe.apply(x, lambda: tangents.append(True))
    while not (tangents or result.requires_grad):
        inner = torch.func.debug_unwrap(result, recurse=False)
        if inner is result:
            return False
        result = inner
    return True
