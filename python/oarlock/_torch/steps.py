"""Any operator record as a differentiable PyTorch call, and programs made of such steps.

The programs come from the C++ rules. Running one through `Step` differentiates it in turn, which
gives higher orders, forward mode and traced backward passes with no rule written again.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
import torch.compiler.config
from torch import Tensor
from torch.autograd import forward_ad

from oarlock import _native
from oarlock._adapter import DIRECT, dtype_name
from oarlock._plans import Graph, Groups
from oarlock._programs import NO_SLOT, interpret, slots_read
from oarlock._torch import batching, flops, plans, portable, private, profiling, symbols
from oarlock._torch.routing import route
from oarlock._types import Attributes, Program

Inputs = Sequence[Any]
Results = tuple[Tensor, ...]
#: A shape and a type, or None for an input that is absent.
Kind = tuple[Sequence[Any], torch.dtype] | None

# Compilers cache graphs by the public operators, so without this an upgrade would find stale ones.
torch.compiler.config.cache_key_tag += f" oarlock {_native.__version__}"
#: These operators may wait for the GPU, and their results lack the deleter that PyTorch's CUDA
#: graph trees look for. With this tag, `torch.compile` captures the work around them.
OUTSIDE_CUDA_GRAPHS = (torch.Tag.cudagraph_unsafe,)
LIBRARY = torch.library.Library("oarlock", "FRAGMENT")
_parse = functools.lru_cache(maxsize=1024)(json.loads)
#: Set while `_Differentiable` computes, and so has already seen to the gradient.
_is_below_autograd = ContextVar("is_below_autograd", default=False)


def _skips(attributes: Attributes) -> bool:
    return attributes.get("out_of_range", "skip") == "skip"


def _kinds_of(tensors: Inputs) -> list[Kind]:
    return [None if x is None else (x.shape, x.dtype) for x in tensors]


def step_of(name: str, attributes: Attributes, values: list[Any], *plan_fields: Any) -> "Step":
    """From the fields of a step's operator."""
    ids, size, src, num_src = plan_fields
    plan: Any = None if ids is None else plans.groups_of(ids, size, _skips(attributes))
    if src is not None:
        plan = Graph._between(plans.groups_of(src, num_src, True), plan)
    return Step(name, symbols.restore(attributes, values), plan)


def _kernel(text: str, values: list[int], *fields: Any) -> Any:
    name, attributes = _parse(text)
    ids, size, src, num_src = fields[-4:]
    plan: _native.Groups | _native.Graph | None = None
    if src is not None:
        plan = plans.native_graph(src, ids, num_src, size)
    elif ids is not None:
        plan = plans.native_groups(ids, size, _skips(attributes))
    attributes = symbols.restore(attributes, values)
    run = _native.operators[name].run
    return _returned(profiling.named(name, run, attributes, plan, False, fields[:-4]))


def _returned(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _fake_kernel(text: str, values: list[Any], *fields: Any) -> Any:
    step = step_of(*_parse(text), values, *fields[-4:])
    model = next(x for x in fields if x is not None)
    outputs = step.ask(step.record.infer, _kinds_of(fields[:-4]))
    return _returned(
        [model.new_empty(shape, dtype=getattr(torch, kind)) for shape, kind in outputs]
    )


def _autograd_kernel(keys: Any, text: str, values: list[Any], *fields: Any) -> Any:
    """A recorded graph calls the operator itself, and would otherwise lose its gradient."""
    # Compiled code records for itself, and so comes this way.
    if route(*fields[:-3], fields[-2]) == DIRECT:
        return _kernel(text, values, *fields)
    if _is_below_autograd.get():
        below = keys.remove(keys.highestPriorityTypeId())
        return STEP_OPERATORS[_parse(text)[0]].redispatch(below, text, values, *fields)
    return _returned(step_of(*_parse(text), values, *fields[-4:])(*fields[:-4]))


def _count_flops(text: str, values: list[Any], *fields: Any, **_: Any) -> Any:
    step = step_of(*_parse(text), values, *fields[-4:])
    return 2 * step.ask(step.record.multiply_adds, _kinds_of(fields[:-4]))


@functools.cache
def _define_step(input_count: int, output_count: int) -> Any:
    """One operator serves every record of that arity. PyTorch's generic rules, such as those for
    batched gradients and negated views, cannot look inside a list of tensors.

    `text` is the JSON of the record's name and its attributes. The last four fields are the plan.
    """
    name = f"step_{input_count}_to_{output_count}"
    inputs = "".join(f"Tensor? input{i}, " for i in range(input_count))
    LIBRARY.define(
        f"{name}(str text, SymInt[] symbols, {inputs}Tensor? ids, SymInt size, Tensor? src, "
        f"SymInt num_src) -> ({', '.join(['Tensor'] * output_count)})",
        tags=OUTSIDE_CUDA_GRAPHS,
    )
    LIBRARY.impl(name, _kernel, "CompositeExplicitAutograd")
    LIBRARY.impl(name, _autograd_kernel, "Autograd", with_keyset=True)
    torch.library.register_fake(f"oarlock::{name}", _fake_kernel, lib=LIBRARY)
    return getattr(torch.ops.oarlock, name).default


STEP_OPERATORS = {
    name: _define_step(record.input_count, record.output_count)
    for name, record in _native.operators.items()
}
_teach_counters = flops.teacher({x.overloadpacket for x in STEP_OPERATORS.values()}, _count_flops)


@dataclasses.dataclass(eq=False)
class Step:
    """An operator with its attributes and its plan. Calling it gives a tuple of results."""

    name: str
    attributes: Attributes
    plan: Groups | Graph | None

    def __call__(self, *given: Any) -> Results:
        inputs = (*given, *[None] * (self.record.input_count - len(given)))
        if (view := portable.as_view(self.name, self.attributes, *inputs)) is not None:
            return (view,)
        if portable.is_wanted():
            self.ask(self.record.infer, _kinds_of(inputs), checks=True)  # no kernel will check them
            if portable.covers(self.name):
                return (portable.run(self.name, self.attributes, self.plan, inputs),)
            if program := self.ask(self.record.definition, kinds := _kinds_of(inputs)):
                absent = [None] * self.record.output_count
                return tuple(run_program(program, [*inputs, *absent], kinds, absent, self.plan))
        return _Differentiable.apply(self, *self._plan_tensors(), *inputs)

    @property
    def record(self) -> _native.Operator:
        return _native.operators[self.name]

    def with_attributes(self, attributes: Attributes) -> "Step":
        return Step(self.name, attributes, self.plan)

    def ask(
        self,
        method: Callable[..., Any],
        kinds: Sequence[Kind],
        *arguments: Any,
        checks: bool = False,
    ) -> Any:
        """Calls a method of the record that takes a `CallShapes`, whose sizes may be symbolic.

        With `checks`, sizes that disagree raise, unless some are symbolic.
        """
        sides = [side for side in self._sides() if side is not None]
        sizes = (
            [plans.tensor_of(sides[0]).shape[0], *(side.size for side in sides)] if sides else []
        )
        inputs = [kind and (list(kind[0]), dtype_name(kind[1])) for kind in kinds]
        with symbols.collecting() as values:
            fields = symbols.stand_in([self.attributes, inputs, sizes])
            shapes = (*fields, None if checks and not values else symbols.apply)
            return symbols.restore(method(shapes, *arguments), values)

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

    def compute(self, ids: Tensor | None, src: Tensor | None, inputs: Inputs) -> Results:
        size, num_src = (0 if side is None else side.size for side in self._sides())
        with symbols.collecting() as values:
            text = json.dumps([self.name, symbols.stand_in(self.attributes)])
        _teach_counters()
        token = _is_below_autograd.set(True)
        try:
            results = STEP_OPERATORS[self.name](text, values, *inputs, ids, size, src, num_src)
        finally:
            _is_below_autograd.reset(token)
        return (results,) if isinstance(results, Tensor) else tuple(results)

    def gradient_program(self, kinds: Sequence[Kind], wanted: Sequence[bool]) -> Program:
        return self.ask(self.record.gradient, kinds[: len(wanted)], tuple(wanted))


def run_program(
    program: Program, saved: Inputs, kinds: Sequence[Any], upstreams: Inputs, plan: Any
) -> list[Any]:
    upstreams = [x if x is None or x.layout == torch.strided else x.to_dense() for x in upstreams]
    device = next(x for x in (*upstreams, *saved) if x is not None).device
    for x, kind in zip(saved, kinds, strict=False):  # no version shows an assignment to `.data`
        if (
            x is not None
            and x.shape is not kind[0]
            and (list(x.shape), x.dtype) != (list(kind[0]), kind[1])
        ):
            raise ValueError(f"grad: a tensor that was saved is now {x.dtype}{list(x.shape)}")

    def zeros(shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return torch.zeros((), dtype=dtype, device=device).expand(shape)

    def run_step(name: str, attributes: Attributes, plan: Any, inputs: Inputs) -> Results:
        return Step(name, attributes, plan)(*inputs)

    return interpret(program, saved, upstreams, plan, kinds, zeros, run_step)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, ids: Any, src: Any, *inputs: Any) -> Results:
        return step.compute(ids, src, inputs)

    @staticmethod
    def setup_context(ctx: Any, arguments: Inputs, outputs: Results) -> None:
        ctx.step, ids, src, *inputs = arguments
        tensors = (*inputs, *outputs)
        ctx.kinds = _kinds_of(tensors)
        ctx.set_materialize_grads(len(outputs) == 1)
        ctx.save_for_forward(ids, src, *tensors)
        if any(x.is_floating_point() for x in outputs) and any(ctx.needs_input_grad):
            ctx.program = ctx.step.gradient_program(ctx.kinds, ctx.needs_input_grad[3:])
            read = slots_read(ctx.program)
            ctx.save_for_backward(
                ids, src, *(x if i in read else None for i, x in enumerate(tensors))
            )

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> Any:
        ids, src, *saved = ctx.saved_tensors
        plan = ctx.step.with_plan_tensors(ids, src).plan
        return None, None, None, *run_program(ctx.program, saved, ctx.kinds, upstreams, plan)

    @staticmethod
    def jvp(ctx: Any, *all_tangents: Any) -> Any:
        """The gradient program is linear in its upstream, and its transpose is the forward mode."""
        ids, src, *saved = ctx.saved_tensors
        tangents = all_tangents[3:]
        # The steps must not carry the tangents that are being computed here.
        saved = [x if x is None else forward_ad.unpack_dual(x).primal for x in saved]
        outputs = enumerate(saved[len(tangents) :])
        zeros = {k: torch.zeros_like(x) for k, x in outputs if x.is_floating_point()}
        places = range(len(saved) - len(tangents))
        step = ctx.step.with_plan_tensors(ids, src)
        program = step.gradient_program(ctx.kinds, [x is not None for x in tangents])
        reached = [i for i, slot in enumerate(program[1]) if slot != NO_SLOT]

        def gradients(upstreams: dict[int, Tensor]) -> list[Tensor | None]:
            given = [upstreams.get(k) for k in places]
            results = run_program(program, saved, ctx.kinds, given, step.plan)
            return [results[i] for i in reached]

        found = zeros
        if zeros and reached:
            # PyTorch turns forward mode off here, and an enclosing one would then get wrong zeros.
            with private.set_forward_mode(True):
                found = torch.func.vjp(gradients, zeros)[1]([tangents[i] for i in reached])[0]
        return tuple(found.get(k) for k in places)

    @staticmethod
    def vmap(info: Any, in_dims: Any, step: Step, *given: Any) -> tuple[Results, int]:
        is_batched = [dim is not None for dim in in_dims[1:]]
        tensors = [
            x if dim is None else x.movedim(dim, 0)
            for x, dim in zip(given, in_dims[1:], strict=True)
        ]

        def with_plan(ids: Any, src: Any, *inputs: Any) -> Results:
            return step.with_plan_tensors(ids, src)(*inputs)

        results = None
        if not any(is_batched[:2]):
            whole = step.with_plan_tensors(*tensors[:2])
            results = batching.at_once(whole, tensors[2:], is_batched[2:], info.batch_size)
        return results or batching.one_by_one(with_plan, tensors, is_batched, info.batch_size), 0
