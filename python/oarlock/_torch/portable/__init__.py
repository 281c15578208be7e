"""The operators written with plain ATen ones, for programs that must run without Oarlock.

They stand in for the kernels in `run_decompositions`, and so in `torch.onnx.export`, in AOTInductor
and under `torch.jit.trace`. The native module has already checked and normalised each call, so a
function here takes a step's attributes, its plan and its inputs. Gradients are ATen's own.
An operator whose record has a `definition` needs nothing here.

A size may be a symbol or, under `torch.jit.trace`, a 0-d tensor, so nothing here branches on one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._torch import private
from oarlock._torch.portable import dense, elementwise, grouped, indexing, runs
from oarlock._torch.portable.views import as_view

__all__ = ["as_view", "covers", "is_wanted", "run"]

_REDUCTIONS = ["sum", "mean", "prod", "max", "min", "logsumexp", "all", "any", "argmax", "argmin"]
_STEPS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["gather", "gather_nd", "take_along_axis"], indexing.gather),
    **dict.fromkeys(["scatter", "scatter_nd", "put_along_axis"], indexing.scatter),
    **dict.fromkeys(_REDUCTIONS, dense.reduce),
    "slice": dense.take_slice,
    "slice_assign": dense.assign_slice,
    "pad": dense.pad,
    "addmm": dense.addmm,
    "segment_reduce": grouped.segment_reduce,
    "segment_softmax": grouped.segment_softmax,
    "segment_cumsum": grouped.segment_cumsum,
    "aggregate": grouped.aggregate,
    "edge_dot": grouped.edge_dot,
    "segment_addmm": runs.segment_addmm,
    # A model that calls `torch.autograd.grad` has the steps of gradient programs as well.
    **elementwise.STEPS,
    "slice_view": dense.take_slice,
    "sum_like": dense.sum_like,
    "term_count": dense.term_count,
    "prod_gradient": dense.prod_gradient,
    "scan": dense.scan,
    "update_counts": indexing.update_counts,
    "is_last_writer": indexing.is_last_writer,
    "last_writers": indexing.last_writers,
    "segment_softmax_gradient": grouped.segment_softmax_gradient,
    "edge_winners": grouped.edge_winners,
    "destination_shares": grouped.destination_shares,
    "segment_outer": runs.segment_outer,
    "run_sums": runs.run_sums,
    "run_spread": runs.run_spread,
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
    """Whether the program that is being recorded is one of those."""
    if private.is_jit_tracing():
        return True
    return private.is_recording_aten() and (
        torch.compiler.is_exporting() or private.is_compiling_ahead_of_time()
    )


def covers(name: str) -> bool:
    return name in _STEPS


def run(name: str, how: dict[str, Any], plan: Any, inputs: Sequence[Any]) -> Tensor:
    result = _STEPS[name](how, plan, *inputs)
    if name in _UNROUNDED:
        result = result.to(getattr(torch, how["dtype"]))
    # As from a kernel, the result is dense and shares no memory with an input.
    return result.clone(memory_format=torch.contiguous_format)
