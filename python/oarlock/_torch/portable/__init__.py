"""The operators written with plain ATen ones, for programs that must run without Oarlock.

They stand in for the kernels in `run_decompositions`, and so in `torch.onnx.export`, in AOTInductor
and under `torch.jit.trace`. The native module has already checked and normalised each call, so a
function here takes a step's attributes, its plan and its inputs. Gradients are ATen's own.
An operator whose record has a `definition` needs nothing here. The steps of gradient programs are
here too, for models that call `torch.autograd.grad`.

A size may be a symbol or, under `torch.jit.trace`, a 0-d tensor, so nothing here branches on one.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._torch import private
from oarlock._torch.portable import dense, elementwise, grouped, indexing, runs
from oarlock._torch.portable.views import as_view
from oarlock._types import Attributes

__all__ = ["as_view", "covers", "is_wanted", "run"]

_REDUCTIONS = ["sum", "mean", "prod", "max", "min", "logsumexp", "all", "any", "argmax", "argmin"]
_STEPS: dict[str, Callable[..., Tensor]] = {
    # Each public function of these modules is named after its operator.
    **{
        name: function
        for module in (dense, grouped, indexing, runs)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    },
    **dict.fromkeys(["gather_nd", "take_along_axis"], indexing.gather),
    **dict.fromkeys(["scatter_nd", "put_along_axis"], indexing.scatter),
    **dict.fromkeys(_REDUCTIONS, dense.reduce),
    "slice": dense.slice_view,
    **elementwise.STEPS,
}
#: These leave their result in the type that they accumulate in.
_UNROUNDED = {
    "segment_reduce",
    "segment_softmax",
    "segment_cumsum",
    "segment_softmax_gradient",
    "aggregate",
    "edge_dot",
}


def is_wanted() -> bool:
    """Whether the program that is being recorded must run without Oarlock."""
    if private.is_jit_tracing():
        return True
    return private.is_recording_aten() and (
        torch.compiler.is_exporting() or private.is_compiling_ahead_of_time()
    )


def covers(name: str) -> bool:
    return name in _STEPS


def run(name: str, attrs: Attributes, plan: Any, inputs: Sequence[Any]) -> Tensor:
    result = _STEPS[name](attrs, plan, *inputs)
    if name in _UNROUNDED:
        result = result.to(getattr(torch, attrs["dtype"]))
    # As from a kernel, the result is dense and shares no memory with an input.
    return result.clone(memory_format=torch.contiguous_format)
