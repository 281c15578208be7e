"""The adapter for Paddle's dynamic mode."""

import weakref
from typing import Any

import numpy as np
import paddle

from oarlock import _native
from oarlock._adapter import DIRECT, RECORDED, Adapter, dtype_name
from oarlock._programs import interpret
from oarlock._types import Attributes

_ANCHOR = paddle.from_dlpack(np.zeros(1, np.float32))


class _Anchor(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A dummy tensor that depends on every input, and passes no gradient on.

    `paddle.grad` prunes inputs without telling the layer, and then raises if it returns a gradient
    for one. In a list of inputs it checks only the first. So this goes first: it is never pruned
    while any of the others is kept.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        ctx.count = len(inputs)
        ctx.set_materialize_grads(False)
        return _ANCHOR.detach()

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        return (None,) * ctx.count


class _Recorded(paddle.autograd.PyLayer):  # type: ignore[misc]
    """Attaches the gradient to a result that has been computed."""

    @staticmethod
    def forward(ctx: Any, fill_context: Any, sources: list[Any]) -> Any:
        return fill_context(ctx)

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> Any:
        kinds = ctx.call.kinds()
        first_output = len(kinds) - len(upstreams)
        tensors: list[Any] = [None] * len(kinds)
        for i, x in zip(ctx.versions, ctx.saved_tensor() or (), strict=True):
            original, version = ctx.versions[i]
            if x is original():  # a hook may give back a copy
                _require_version(x, version)
            tensors[i] = x

        if paddle.is_grad_enabled():  # the backward pass is itself being recorded
            if tensors[first_output] is not None:
                tensors[first_output:] = _reattach(ctx, tensors[first_output:])
            gradients = interpret(
                ctx.call.program(), tensors, upstreams, ctx.plan, kinds, paddle.zeros, _run_step
            )
        else:
            gradients = list(ctx.call.backward(True, (*tensors, *upstreams)))
        wanted = [
            paddle.zeros(*kinds[i]) if gradients[i] is None else gradients[i] for i in ctx.wanted
        ]
        return ([None, *wanted] if len(wanted) > 1 else wanted,)


def _require_version(x: Any, version: int) -> None:
    """Paddle does not check that the tensors of a layer are unchanged."""
    if x.inplace_version != version:
        raise RuntimeError("oarlock: a tensor that a gradient needs was modified in place")


def _attach(
    call: _native.Recorded, plan: Any, results: Any, inputs: Any, wanted: list[int]
) -> tuple[Any, ...]:
    context: Any = None

    # Paddle would take tensors among the arguments for inputs, so they come in a closure.
    def fill_context(ctx: Any) -> Any:
        nonlocal context
        context = weakref.ref(ctx)
        ctx.call, ctx.plan, ctx.wanted = call, plan, wanted
        needed = call.prepare(tuple(i in wanted for i in range(len(inputs))), (*inputs, *results))
        saved = {i: x for i, x in enumerate(needed[: len(inputs)]) if x is not None}
        if any(x is not None for x in needed[len(inputs) :]):
            # A layer that held its own results would never be freed.
            saved.update(enumerate((x.detach() for x in results), len(inputs)))
            ctx.inputs, ctx.input_versions = inputs, [inputs[i].inplace_version for i in wanted]
        ctx.versions = {i: (weakref.ref(x), x.inplace_version) for i, x in saved.items()}
        ctx.save_for_backward(*saved.values())
        if len(results) == 1:
            return results[0]
        ctx.set_materialize_grads(False)
        return results

    sources = [inputs[i] for i in wanted]
    if len(sources) > 1:
        sources.insert(0, _Anchor.apply(*sources))
    attached = _Recorded.apply(fill_context, sources)
    attached = (attached,) if len(results) == 1 else tuple(attached)
    for result in attached:
        _forbid_second_backward(result, context)
    return attached


def _reattach(ctx: Any, results: list[Any]) -> tuple[Any, ...]:
    """Reconnects the detached results to the inputs, for gradients of a higher order."""
    for i, version in zip(ctx.wanted, ctx.input_versions, strict=True):
        _require_version(ctx.inputs[i], version)
    return _attach(ctx.call, ctx.plan, tuple(x.detach() for x in results), ctx.inputs, ctx.wanted)


def _forbid_second_backward(result: Any, context: Any) -> None:
    """`backward` frees a layer's context even with `retain_graph`, and Paddle then crashes."""

    def check(_: Any) -> None:
        if context() is None:
            raise RuntimeError(
                "oarlock: Paddle runs backward() through a call only once. "
                "Add the losses up, or use paddle.grad with retain_graph"
            )

    result.register_hook(check)


def _run_step(name: str, attributes: Attributes, plan: Any, inputs: list[Any]) -> Any:
    record = any(x is not None and not x.stop_gradient for x in inputs)
    operator = _native.operators[name]
    absent = [None] * (operator.input_count - len(inputs))
    return operator.run(attributes, plan, record, (*inputs, *absent))


class _PaddleAdapter(Adapter):
    array_type = paddle.Tensor
    is_always_writable = True

    def __init__(self) -> None:
        super().__init__(paddle.from_dlpack)
        self.route = self._route

    @staticmethod
    def _route(*tensors: Any) -> int:
        for x in tensors:
            if not x.stop_gradient and paddle.is_grad_enabled():
                return RECORDED
        return DIRECT

    def exportable(self, array: Any) -> Any:
        return array.detach()

    def mark_written(self, array: Any) -> None:
        array._bump_inplace_version()

    def needs_gradient(self, array: Any) -> bool:
        is_integer = dtype_name(array.dtype).startswith(("int", "uint", "bool"))
        return not (is_integer or array.stop_gradient) and paddle.is_grad_enabled()

    def record(self, call: _native.Recorded, plan: Any, results: Any, *inputs: Any) -> Any:
        wanted = [i for i, x in enumerate(inputs) if x is not None and not x.stop_gradient]
        if wanted:  # empty if only a plan's ids had stop_gradient=False
            results = _attach(call, getattr(plan, "_plan", plan), results, inputs, wanted)
        return results[0] if len(results) == 1 else results


PADDLE = _PaddleAdapter()
