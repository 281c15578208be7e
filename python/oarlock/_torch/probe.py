"""Finds out whether a tensor is being differentiated, even by an outer `torch.func` transform.

A tensor tells only of the innermost transform, but each of them runs a custom function's hooks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock._torch.private import is_transforming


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


def needs_gradient(x: Tensor) -> bool:
    if not (x.is_floating_point() or x.is_complex()):
        return False
    if x.requires_grad and torch.is_grad_enabled():
        return True
    if not is_transforming():
        return torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    if torch.compiler.is_dynamo_compiling():
        return True  # it cannot look inside a transform's wrapper
    tangents = []
    result = _Probe.apply(x, lambda: tangents.append(True))
    while not (tangents or result.requires_grad):
        inner = torch.func.debug_unwrap(result, recurse=False)
        if inner is result:
            return False
        result = inner
    return True
