"""The adapter for Paddle's dynamic mode."""

from typing import Any

import paddle

from oarlock import _native
from oarlock._adapter import DIRECT, RECORDED, Adapter
from oarlock._programs import interpret
from oarlock._types import Attributes


class _Recorded(paddle.autograd.PyLayer):  # type: ignore[misc]
    """Attaches the gradient to a result that has been computed."""

    @staticmethod
    def forward(ctx: Any, call: _native.Recorded, plan: Any, give_result: Any, *inputs: Any) -> Any:
        result = give_result()
        ctx.call, ctx.plan = call, getattr(plan, "_plan", plan)
        ctx.wanted = [None if x is None else not x.stop_gradient for x in inputs]
        needed = call.prepare(sum(1 << i for i, wanted in enumerate(ctx.wanted) if wanted))
        # Paddle does not check that saved tensors are unchanged, so their versions are kept.
        saved = {i: x for i, x in enumerate((*inputs, result)) if needed >> i & 1}
        ctx.versions = {i: x.inplace_version for i, x in saved.items()}
        ctx.save_for_backward(*saved.values())
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        saved = dict(zip(ctx.versions, ctx.saved_tensor() or (), strict=True))
        if any(x.inplace_version != ctx.versions[i] for i, x in saved.items()):
            raise RuntimeError("oarlock: a tensor that a gradient needs was modified in place")
        tensors = [saved.get(i) for i in range(4)]

        def zeros(i: int) -> Any:
            return paddle.zeros(*ctx.call.input_kinds()[i])

        if paddle.is_grad_enabled():  # the backward pass is itself being recorded
            gradients = interpret(ctx.call.program(), tensors, upstream, ctx.plan, zeros, _run_step)
        else:
            gradients = list(ctx.call.backward(True, upstream, *tensors))
        return tuple(
            zeros(i) if wanted and gradients[i] is None else gradients[i]
            for i, wanted in enumerate(ctx.wanted)
            if wanted is not None
        )


def _run_step(name: str, attributes: Attributes, plan: Any, inputs: list[Any]) -> Any:
    record = any(x is not None and not x.stop_gradient for x in inputs)
    return _native.run(name, attributes, plan, record, *inputs)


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

    def record(self, call: _native.Recorded, plan: Any, results: tuple[Any], *inputs: Any) -> Any:
        return _Recorded.apply(call, plan, lambda: results[0], *inputs)


PADDLE = _PaddleAdapter()
