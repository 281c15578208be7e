"""Internal operators as differentiable PyTorch calls, and gradient programs made of them.

The programs come from the C++ rules. Running one through `Step` records it in turn, which gives
higher orders, forward mode and traced backward passes with no rule written again.
"""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
import torch.compiler.config
from torch import Tensor
from torch.autograd import forward_ad

from oarlock import _native
from oarlock._adapter import DIRECT, dtype_name
from oarlock._plans import Graph, Groups
from oarlock._programs import NO_SLOT, interpret, slots_read
from oarlock._torch import batching, flops, plans, portable, profiling, shapes, symbols
from oarlock._torch.routing import route
from oarlock._types import Attributes, Program

Inputs = Sequence[Any]
Kind = tuple[Sequence[Any], torch.dtype]

# Programs that were saved after `run_decompositions` hold this operator, so its name, which is that
# of the release that defined it, and the meaning of its text must stay.
_STEP = "step_0_3_1"
# Compilers cache graphs by the public operators, so without this an upgrade would find stale ones.
torch.compiler.config.cache_key_tag += f" oarlock {_native.__version__}"
#: These operators may wait for the GPU, and their results lack the deleter that PyTorch's CUDA
#: graph trees look for. With this tag, `torch.compile` captures the work around them.
OUTSIDE_CUDA_GRAPHS = (torch.Tag.cudagraph_unsafe,)
LIBRARY = torch.library.Library("oarlock", "FRAGMENT")
LIBRARY.define(
    f"{_STEP}(str text, SymInt[] symbols, Tensor? a, Tensor? b, Tensor? c, "
    "Tensor? ids, SymInt size, Tensor? src, SymInt num_src) -> Tensor",
    tags=OUTSIDE_CUDA_GRAPHS,
)
_parse = functools.lru_cache(maxsize=1024)(json.loads)


def _kernel(text: str, values: list[int], *arguments: Any) -> Tensor:
    name, attributes = _parse(text)
    *inputs, ids, size, src, num_src = arguments
    plan: _native.Groups | _native.Graph | None = None
    if src is not None:
        plan = plans.native_graph(src, ids, num_src, size)
    elif ids is not None:
        plan = plans.native_groups(ids, size, attributes.get("skip", True))
    attributes = symbols.restore(attributes, values)
    return profiling.named(name, _native.run, name, attributes, plan, False, *inputs)


def _fake_kernel(text: str, values: list[Any], *arguments: Any) -> Tensor:
    name, attributes = _parse(text)
    *inputs, ids, size, _, _ = arguments
    return shapes.result_like(name, symbols.restore(attributes, values), inputs, ids, size)


def _recording_kernel(text: str, values: list[Any], *arguments: Any) -> Tensor:
    """A decomposed program calls the operator itself, and would otherwise lose its gradient."""
    a, b, c, ids, size, src, num_src = arguments
    if route(a, b, c, ids, src) == DIRECT:  # as in compiled code, which records for itself
        return _kernel(text, values, *arguments)
    name, attributes = _parse(text)
    plan: Any = None if ids is None else plans.groups_of(ids, size, attributes.get("skip", True))
    if src is not None:
        plan = Graph._between(plans.groups_of(src, num_src, True), plan)
    return Step(name, symbols.restore(attributes, values), plan)(a, b, c)


LIBRARY.impl(_STEP, _kernel, "CompositeExplicitAutograd")
LIBRARY.impl(_STEP, _recording_kernel, "Autograd")
torch.library.register_fake(f"oarlock::{_STEP}", _fake_kernel, lib=LIBRARY)
_step_operator = getattr(torch.ops.oarlock, _STEP).default


def _has_shape(x: Tensor, shape: Sequence[Any]) -> bool:
    """False also where a size that depends on data leaves it open."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it is slow to import

    return x.dim() == len(shape) and all(
        guard_or_false(a == b) for a, b in zip(x.shape, shape, strict=True)
    )


@dataclasses.dataclass(eq=False)
class Step:
    name: str
    attributes: dict[str, Any]
    plan: Groups | Graph | None

    def __call__(self, a: Any = None, b: Any = None, c: Any = None) -> Tensor:
        if (view := self._as_view(a, b)) is not None:
            return view
        if portable.is_wanted() and portable.covers(self.name):
            return portable.run(self.name, self.attributes, self.plan, (a, b, c))
        return _Differentiable.apply(self, a, b, c, *self._plan_tensors())

    def changed(self, **attributes: Any) -> "Step":
        return Step(self.name, self.attributes | attributes, self.plan)

    def _as_view(self, x: Tensor, like: Tensor) -> Tensor | None:
        """A library operator may not return a view, so these are PyTorch's own."""
        how = self.attributes
        if self.name == "constant":
            return torch.full((), how["value"], dtype=getattr(torch, how["dtype"]), device=x.device)
        if self.name == "permute":
            return x.permute(how["dims"])
        if self.name == "spread" and not how["keepdims"]:
            x = x[tuple(None if how["axes"] >> i & 1 else slice(None) for i in range(like.dim()))]
        if self.name in ("spread", "broadcast_to"):
            return x.expand(like.shape)
        if self.name == "sum_like" and _has_shape(x, like.shape):
            return x.to(getattr(torch, how["dtype"]) if how["dtype"] else like.dtype)
        return None

    def _sides(self) -> tuple[Groups | None, Groups | None]:
        return (self.plan.dst, self.plan.src) if isinstance(self.plan, Graph) else (self.plan, None)

    def _plan_tensors(self) -> list[Tensor | None]:
        if isinstance(self.plan, Graph) and self.plan.dst._torch_ids is None:
            plans.adopt(self.plan)  # it was built from another framework's arrays
        return [None if side is None else plans.tensor_of(side) for side in self._sides()]

    def with_plan_tensors(self, ids: Any, src: Any) -> "Step":
        """Transforms wrap and unwrap tensors, those of a plan among them."""
        groups, sources = self._sides()
        if groups is None:
            return self
        plan: Groups | Graph
        plan = groups = plans.groups_of(ids, groups.size, groups._skips)
        if sources is not None:
            plan = Graph._between(plans.groups_of(src, sources.size, sources._skips), groups)
        return Step(self.name, self.attributes, plan)

    def compute(self, inputs: Inputs, ids: Tensor | None, src: Tensor | None) -> Tensor:
        size, num_src = (0 if side is None else side.size for side in self._sides())
        with symbols.collecting() as values:
            text = json.dumps([self.name, symbols.stand_in(self.attributes)])
        flops.teach_counters(_step_operator)
        with torch._C._AutoDispatchBelowAutograd():
            return _step_operator(text, values, *inputs, ids, size, src, num_src)

    def gradient_program(self, kinds: Sequence[Kind | None], wanted: Sequence[bool]) -> Program:
        known = tuple(kind and (len(kind[0]), dtype_name(kind[1])) for kind in kinds)
        mask = sum(1 << i for i, flag in enumerate(wanted) if flag)
        with symbols.collecting() as values:
            program = _native.gradient_program(
                self.name, symbols.stand_in(self.attributes), known, mask
            )
        return symbols.restore(program, values)


def run_program(
    program: Program,
    saved: Inputs,
    kinds: Sequence[Any],
    upstream: Tensor,
    plan: Any,
) -> list[Tensor | None]:
    if upstream.layout != torch.strided:
        upstream = upstream.to_dense()
    for x, kind in zip(saved, kinds, strict=False):  # no version shows an assignment to `.data`
        if x is not None and (list(x.shape), x.dtype) != (list(kind[0]), kind[1]):
            raise ValueError(f"grad: a tensor that was saved is now {x.dtype}{list(x.shape)}")

    def zeros(i: int) -> Tensor:
        shape, dtype = kinds[i]
        return torch.zeros((), dtype=dtype, device=upstream.device).expand(shape)

    def run_step(name: str, attributes: Attributes, plan: Any, inputs: Inputs) -> Tensor:
        return Step(name, attributes, plan)(*inputs)

    return interpret(program, saved, upstream, plan, zeros, run_step)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, a: Any, b: Any, c: Any, ids: Any, src: Any) -> Tensor:
        return step.compute((a, b, c), ids, src)

    @staticmethod
    def setup_context(ctx: Any, inputs: Inputs, output: Tensor) -> None:
        step, a, b, c, ids, src = inputs
        tensors = (a, b, c, output)
        ctx.step = step
        ctx.kinds = [None if x is None else (x.shape, x.dtype) for x in tensors]
        ctx.save_for_forward(*tensors, ids, src)
        if output.is_floating_point() and any(ctx.needs_input_grad):
            ctx.program = step.gradient_program(ctx.kinds, ctx.needs_input_grad[1:4])
            read = slots_read(ctx.program)
            ctx.save_for_backward(
                *(x if i in read else None for i, x in enumerate(tensors)), ids, src
            )

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        *saved, ids, src = ctx.saved_tensors
        plan = ctx.step.with_plan_tensors(ids, src).plan
        return None, *run_program(ctx.program, saved, ctx.kinds, upstream, plan), None, None

    @staticmethod
    def jvp(ctx: Any, _: None, *all_tangents: Any) -> Any:
        """The gradient program is linear in its upstream, and its transpose is the forward mode."""
        *saved, ids, src = ctx.saved_tensors
        if not saved[-1].is_floating_point():
            return None
        # The steps must not carry the tangents that are being computed here.
        saved = [x if x is None else forward_ad.unpack_dual(x).primal for x in saved]
        tangents = all_tangents[:3]
        plan = ctx.step.with_plan_tensors(ids, src).plan
        program = ctx.step.gradient_program(ctx.kinds, [x is not None for x in tangents])
        reached = [i for i, slot in enumerate(program[1]) if slot != NO_SLOT]
        zeros = torch.zeros_like(saved[-1])
        if not reached:
            return zeros

        def gradients(upstream: Tensor) -> list[Tensor | None]:
            results = run_program(program, saved, ctx.kinds, upstream, plan)
            return [results[i] for i in reached]

        # PyTorch turns forward mode off here, and an enclosing one would then get wrong zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            return torch.func.vjp(gradients, zeros)[1]([tangents[i] for i in reached])[0]

    @staticmethod
    def vmap(info: Any, in_dims: Any, step: Step, *tensors: Any) -> tuple[Tensor, int]:
        *inputs, ids, src = tensors
        if in_dims[4] is not None or in_dims[5] is not None:

            def with_own_plan(a: Any, b: Any, c: Any, ids: Any, src: Any) -> Tensor:
                return step.with_plan_tensors(ids, src)(a, b, c)

            return batching.one_by_one(with_own_plan, tensors, in_dims[1:], info.batch_size), 0
        return batching.run(
            step.with_plan_tensors(ids, src), inputs, in_dims[1:4], info.batch_size
        ), 0
