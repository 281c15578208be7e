"""Turns a workload into a call through each of the interfaces that users have."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import paddle
import torch
from torch import Tensor

from oarlock.paddle_ops import run_op
from workload import Workload

Call = Callable[[], Any]

#: Below this, one more layer would cost Paddle more than its copy.
_COSTLY_COPY_BYTES = 1 << 20
_CPP_CALLS = Path(__file__).parents[1] / "build" / "bench" / "libcpp_calls.so"


def torch_call(function: Any, work: Workload, upstream: Any, inputs: Any = None) -> Call:
    inputs = inputs or work.inputs
    if not work.gradients:
        return functools.partial(function, *inputs)
    inputs = [x.detach().requires_grad_(i in work.gradients) for i, x in enumerate(inputs)]
    wanted = [inputs[i] for i in work.gradients]
    return lambda: [
        x.coalesce() if x.is_sparse else x
        for x in torch.autograd.grad(function(*inputs), wanted, upstream)
    ]


def numpy_call(function: Any, work: Workload) -> Call | None:
    if work.gradients or any(x.dtype == torch.bfloat16 for x in work.inputs):
        return None
    return functools.partial(function, *(x.numpy() for x in work.inputs))


@functools.cache
def _next_layer() -> Any:
    """Hands back an upstream, as in a model. Paddle would copy one that the caller gives it."""

    class NextLayer(paddle.autograd.PyLayer):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, result: Any, upstream: Callable[[], Any]) -> Any:
            ctx.upstream = upstream
            return paddle.zeros([])

        @staticmethod
        def backward(ctx: Any, _: Any) -> Any:
            return ctx.upstream()

    return NextLayer.apply


def paddle_call(function: Any, work: Workload, upstream: Any) -> Call:
    inputs = [paddle.from_dlpack(x) for x in work.inputs]
    if not work.gradients:
        return functools.partial(function, *inputs)
    wanted, flowing = [inputs[i] for i in work.gradients], paddle.from_dlpack(upstream)
    for x in wanted:
        x.stop_gradient = False
    if upstream.nbytes < _COSTLY_COPY_BYTES:
        return lambda: paddle.grad(function(*inputs), wanted, flowing)
    return lambda: paddle.grad(_next_layer()(function(*inputs), lambda: flowing), wanted)


def compiled(function: Any) -> Any:
    return torch.compile(function, dynamic=False)


def _run_op_call(work: Workload, upstream: Any) -> Call | None:
    if work.run_op is None:
        return None
    name, slots, attributes = work.run_op
    inputs = dict(zip(slots, work.inputs, strict=True))
    if not work.gradients:
        return lambda: run_op(name, inputs, attributes)["Out"]
    backward, flowing = f"{name}_grad", inputs | {"Out@GRAD": upstream}
    wanted = [f"{slots[i]}@GRAD" for i in work.gradients]

    def both() -> list[Tensor]:
        run_op(name, inputs, attributes)
        gradients = run_op(backward, flowing, attributes, wanted)
        return [gradients[slot] for slot in wanted]

    return both


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def _arrays(tensors: Sequence[Tensor]) -> Any:
    types = (torch.int64, torch.float32, torch.bool)
    return (_Array * len(tensors))(
        *(
            (x.data_ptr(), types.index(x.dtype), x.dim(), (ctypes.c_int64 * x.dim())(*x.shape))
            for x in tensors
        )
    )


class CppCall:
    """A job of `cpp_calls.cpp`. Calling it gives its results, and `repeat` is what is timed."""

    def __init__(self, work: Workload, upstream: Any) -> None:
        self._library = library = ctypes.CDLL(str(_CPP_CALLS))
        library.create.restype = ctypes.c_void_p
        self._job = job = ctypes.c_void_p(library.create(work.cpp.encode()))
        weakref.finalize(self, library.destroy, job)
        for i, x in enumerate(work.inputs):
            library.add_input(job, _arrays([x]), i in work.gradients)
        if work.gradients:
            library.set_upstream(job, _arrays([upstream]))
        if work.plan:
            size, *ids = work.plan
            arrays = [_arrays([each]) for each in ids] + [None]
            library.set_plan(job, ctypes.c_int64(size), *arrays[:2])
        self._results_like = [work.inputs[i] for i in work.gradients] or [work.ours(*work.inputs)]

    def __call__(self) -> list[Tensor]:
        results = [torch.empty_like(x) for x in self._results_like]
        self._library.fetch(self._job, _arrays(results))
        return results

    def repeat(self, count: int) -> None:
        self._library.repeat(self._job, ctypes.c_int64(count))


#: Each gives None where it cannot spell the workload.
INTERFACES: dict[str, Callable[[Workload, Any], Call | None]] = {
    "PyTorch": lambda work, upstream: torch_call(work.ours, work, upstream),
    "compiled": lambda work, upstream: torch_call(compiled(work.ours), work, upstream),
    "C++": CppCall,
    "NumPy": lambda work, _: numpy_call(work.ours, work),
    "Paddle": lambda work, upstream: paddle_call(work.ours, work, upstream),
    "torch_scatter": lambda work, upstream: (
        work.drop_in and torch_call(work.drop_in, work, upstream)
    ),
    "run_op": _run_op_call,
}
