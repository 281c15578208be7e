"""Gradients of calls that have gone straight to the kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._adapter import DELEGATED, DIRECT, RECORDED
from oarlock._programs import without_first_gradient
from oarlock._torch import plans, profiling, sparse
from oarlock._torch.private import has_storage, is_zero_tensor, may_be_profiling
from oarlock._torch.routing import has_only_passive_modes, route
from oarlock._torch.steps import run_program


class OarlockAutograd(torch.autograd.Function):
    """Attaches the gradient to results that have been computed. It costs far less than a `Step`.

    Users see its name, in profiles and in `grad_fn`.
    """

    @staticmethod
    def forward(
        ctx: Any, call: _native.Recorded, plan: Any, results: tuple[Tensor, ...], *inputs: Any
    ) -> Any:
        ctx.call = call
        ctx.plan = plan
        if may_be_profiling():
            ctx.operator = profiling.running.get()
        ctx.save_for_backward(*call.prepare(ctx.needs_input_grad[3:], inputs + results))
        if len(results) == 1:
            return results[0]
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> Any:
        if may_be_profiling():
            name = f"{getattr(ctx, 'operator', None) or 'operator'}_backward"
            return None, None, None, *profiling.named(name, _gradients, ctx, *upstreams)
        return None, None, None, *_gradients(ctx, *upstreams)


def _gradients(ctx: Any, *upstreams: Tensor) -> Sequence[Tensor | None]:
    saved = ctx.saved_tensors
    tensors = saved + upstreams
    is_in_memory = True
    for upstream in upstreams:
        if upstream is not None:
            is_in_memory = is_in_memory and has_storage(upstream) and not is_zero_tensor(upstream)
    way = route(*tensors) if is_in_memory else DELEGATED
    is_sparse = ctx.call.sparse_grad and ctx.needs_input_grad[3]
    if is_sparse:
        sparse.keep_coalesced(ctx)
        if way == DELEGATED and is_in_memory and has_only_passive_modes(*tensors):
            way = RECORDED if torch.is_grad_enabled() else DIRECT
    if way == DIRECT:
        return ctx.call.backward(False, tensors)
    kinds = [(shape, getattr(torch, dtype)) for shape, dtype in ctx.call.kinds()]
    program, plan = ctx.call.program(), plans.public_plan(ctx.plan)
    if way == DELEGATED or not is_sparse:
        return run_program(program, saved, kinds, upstreams, plan)
    others = run_program(without_first_gradient(program), saved, kinds, upstreams, plan)[1:]
    return sparse.Gradient.apply(ctx.call, *tensors), *others
