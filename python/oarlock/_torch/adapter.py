"""Routes calls on PyTorch tensors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.jit import is_tracing  # type: ignore[attr-defined]

from oarlock import _native
from oarlock._adapter import DELEGATED, DIRECT, RECORDED, Adapter, dtype_name
from oarlock._plans import Graph, Groups
from oarlock._programs import without_gradient
from oarlock._torch import plans, profiling, sparse, symbols
from oarlock._torch.routing import is_only_watched, route
from oarlock._torch.steps import Inputs, Step, run_program


class OarlockAutograd(torch.autograd.Function):
    """Attaches the gradient to a result that has been computed. It costs far less than a `Step`.

    Users see its name, in profiles and in `grad_fn`.
    """

    @staticmethod
    def forward(
        ctx: Any, call: _native.Recorded, plan: Any, results: tuple[Tensor], *inputs: Any
    ) -> Tensor:
        wanted = ctx.needs_input_grad
        needed = call.prepare(wanted[3] | wanted[4] << 1 | wanted[5] << 2)
        ctx.call = call
        ctx.plan = plan
        if profiler._is_profiler_enabled:
            ctx.operator = profiling.running.get()
        ctx.save_for_backward(
            inputs[0] if needed & 1 else None,
            inputs[1] if needed & 2 else None,
            inputs[2] if needed & 4 else None,
            results[0] if needed & 8 else None,
        )
        return results[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if profiler._is_profiler_enabled:
            name = f"{getattr(ctx, 'operator', None) or 'operator'}_backward"
            return None, None, None, *profiling.named(name, _gradients, ctx, upstream)
        return None, None, None, *_gradients(ctx, upstream)


def _gradients(ctx: Any, upstream: Tensor) -> Sequence[Tensor | None]:
    saved = ctx.saved_tensors
    is_in_memory = torch._C._has_storage(upstream) and not upstream._is_zerotensor()
    way = route(upstream, *saved) if is_in_memory else DELEGATED
    is_sparse = ctx.call.sparse_grad and ctx.needs_input_grad[3]
    if is_sparse:
        sparse.keep_coalesced(ctx)
        if way == DELEGATED and is_in_memory and is_only_watched(upstream, *saved):
            way = RECORDED if torch.is_grad_enabled() else DIRECT
    if way == DIRECT:
        return ctx.call.backward(False, upstream, *saved)
    kinds = [(shape, getattr(torch, dtype)) for shape, dtype in ctx.call.input_kinds()]
    program, plan = ctx.call.program(), _public_plan(ctx.plan)
    if way == DELEGATED or not is_sparse:
        return run_program(program, saved, kinds, upstream, plan)
    others = run_program(without_gradient(program, 0), saved, kinds, upstream, plan)[1:]
    return sparse.Gradient.apply(ctx.call, upstream, *saved), *others


def _public_plan(plan: Any) -> Any:
    """An operator that built a plan of its own has recorded only the native part."""
    if isinstance(plan, _native.Graph):
        return object.__new__(Graph)._hold(plan, TORCH)
    return Groups._around(plan, TORCH) if isinstance(plan, _native.Groups) else plan


def group_count(ids: Tensor) -> Any:
    """`torch.jit.trace` can follow a size only as a tensor."""
    if is_tracing():
        return torch.cat([ids.long() + 1, ids.new_zeros(1, dtype=torch.int64)]).max()
    return plans.group_count(ids)


def write_out(name: str, out: Tensor, result: Tensor) -> Tensor:
    """`out=` for a result that had to be computed apart."""
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise ValueError(f"{name}: out cannot be used while a gradient is being recorded")
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out is {out.dtype}, but the result is {result.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but the result has {result.shape}")
    return out.copy_(result)


class _TorchAdapter(Adapter):
    array_type = Tensor
    is_always_writable = True
    openmp_library = str(Path(torch._C.__file__))

    def __init__(self) -> None:
        super().__init__(torch.utils.dlpack.from_dlpack)
        self.route = route
        self.record = OarlockAutograd.apply
        self.thread_count = torch.get_num_threads
        self.allows_tf32 = lambda: torch.backends.cuda.matmul.fp32_precision == "tf32"

    def exportable(self, array: Tensor) -> Tensor:
        return array.detach()

    def unwrapped(self, array: Tensor) -> Tensor:
        return plans.unwrapped(array)

    def mark_written(self, array: Tensor) -> None:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            return  # it has no version
        torch.autograd.graph.increment_version(array)

    def adopt_plan(self, plan: Any) -> None:
        plans.adopt(plan)

    def describe(self, x: Tensor) -> tuple[str, list[int]]:
        """Before a call is delegated, all that matters of a size is whether it is 1."""
        return dtype_name(x.dtype), [size if type(size) is int else 2 for size in x.shape]

    def sparse_gradient(self, parts: tuple[Tensor, Tensor, int]) -> Tensor:
        rows, values, height = parts
        return torch.sparse_coo_tensor(
            rows[None],
            values,
            (height, *values.shape[1:]),
            is_coalesced=True,
            check_invariants=False,
        )

    def widen_unsigned(self, index: Tensor) -> Tensor:
        wide = index.to(torch.int64)
        return wide.masked_fill(wide < 0, torch.iinfo(torch.int64).max)

    def group_count(self, ids: Tensor | Groups) -> int:
        return symbols.stand_in(ids.size if isinstance(ids, Groups) else group_count(ids))

    def delegate(
        self, call: tuple[str, dict[str, Any]], plan: Any, inputs: Inputs, out: Tensor | None
    ) -> Tensor:
        name, attributes = call
        result = Step(name, symbols.restore(attributes, symbols.in_use()), plan)(*inputs)
        return result if out is None else write_out(name, out, result)


TORCH = _TorchAdapter()
