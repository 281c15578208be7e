"""Entry points that TorchScript can compile.

It cannot compile Oarlock's Python, so scripted and traced programs call each kernel as an operator
of `torch.ops.oarlock_scatter`. Other calls skip the dispatcher, to save its overhead.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]

from oarlock.torch_scatter import _by_index, _by_offsets, _statistics

_LIBRARY = torch.library.Library("oarlock_scatter", "FRAGMENT")
_OUT = "Tensor(a!)? out"
_INDEXED = f"Tensor src, Tensor index, int dim, {_OUT}, SymInt? dim_size"
_RUNS = f"Tensor src, Tensor indptr, {_OUT}"


def _define(schema: str, kernel: Callable[..., Any]) -> None:
    _LIBRARY.impl(_LIBRARY.define(schema), kernel, "CompositeImplicitAutograd")


_define(f"reduce_by_index({_INDEXED}, str how, str rounding) -> Tensor(a!)", _by_index.reduce)
_define(f"extremes_by_index({_INDEXED}, str how) -> (Tensor(a!), Tensor)", _by_index.extremes)
_define(f"gather_by_index(Tensor src, Tensor index, {_OUT}) -> Tensor(a!)", _by_index.gather)
_define(f"reduce_by_offsets({_RUNS}, str how) -> Tensor(a!)", _by_offsets.reduce)
_define(f"extremes_by_offsets({_RUNS}, str how) -> (Tensor(a!), Tensor)", _by_offsets.extremes)
_define(f"gather_by_offsets({_RUNS}) -> Tensor(a!)", _by_offsets.gather)
_define(
    "softmax(Tensor src, Tensor index, int dim, SymInt? dim_size, bool log) -> Tensor",
    _statistics.softmax,
)
_define(f"logsumexp({_INDEXED}) -> Tensor(a!)", _statistics.logsumexp)
_define(f"std({_INDEXED}, bool unbiased) -> Tensor(a!)", _statistics.std)


def reduce_by_index(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    how: str,
    rounding: str,
) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.reduce_by_index(
            src, index, dim, out, dim_size, how, rounding
        )
    return _by_index.reduce(src, index, dim, out, dim_size, how, rounding)


def extremes_by_index(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.extremes_by_index(src, index, dim, out, dim_size, how)
    return _by_index.extremes(src, index, dim, out, dim_size, how)


def gather_by_index(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.gather_by_index(src, index, out)
    return _by_index.gather(src, index, out)


def reduce_by_offsets(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.reduce_by_offsets(src, indptr, out, how)
    return _by_offsets.reduce(src, indptr, out, how)


def extremes_by_offsets(
    src: Tensor, indptr: Tensor, out: Tensor | None, how: str
) -> tuple[Tensor, Tensor]:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.extremes_by_offsets(src, indptr, out, how)
    return _by_offsets.extremes(src, indptr, out, how)


def gather_by_offsets(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.gather_by_offsets(src, indptr, out)
    return _by_offsets.gather(src, indptr, out)


def softmax(src: Tensor, index: Tensor, dim: int, dim_size: int | None, log: bool) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.softmax(src, index, dim, dim_size, log)
    return _statistics.softmax(src, index, dim, dim_size, log)


def logsumexp(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.logsumexp(src, index, dim, out, dim_size)
    return _statistics.logsumexp(src, index, dim, out, dim_size)


def std(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool
) -> Tensor:
    if is_scripting() or is_tracing():
        return torch.ops.oarlock_scatter.std(src, index, dim, out, dim_size, unbiased)
    return _statistics.std(src, index, dim, out, dim_size, unbiased)


def reduction_named(reduce: str, allow_mul: bool) -> str:
    """Oarlock's name for one of torch_scatter's reductions."""
    if reduce == "add":
        return "sum"
    if reduce == "mul" and allow_mul:
        return "prod"
    if reduce not in ["sum", "mean", "min", "max"]:
        known = "sum, add, mul" if allow_mul else "sum, add"
        raise ValueError(f"torch_scatter: reduce must be {known}, mean, min or max, not '{reduce}'")
    return reduce
