"""Softmax, logsumexp and std by an index. 16-bit floats are computed in float32."""

import math

import torch
from torch import Tensor

import oarlock
from oarlock.torch_scatter._arguments import as_type, axis_of, may_be_differentiated, output_size
from oarlock.torch_scatter._groupings import Slices, grouping_of

# torch_scatter adds this to a variance's divisor; it is kept so that results agree.
_DIVISOR_OFFSET = 1e-6


def _require_float(name: str, src: Tensor) -> None:
    if not src.is_floating_point():
        raise ValueError(f"{name}: src must have a floating point type, but it is {src.dtype}")


def _at_least_float32(src: Tensor) -> Tensor:
    return as_type(src, torch.promote_types(src.dtype, torch.float32))


def softmax(src: Tensor, index: Tensor, dim: int, dim_size: int | None, log: bool) -> Tensor:
    _require_float("scatter_log_softmax" if log else "scatter_softmax", src)
    axis = axis_of(src, dim)
    grouping = grouping_of(src, index, axis, output_size(src, axis, None, dim_size), is_reused=log)
    if isinstance(grouping, Slices) and not log:
        return oarlock.segment_softmax(src, grouping.ids, grouping.size, axis)
    values = _at_least_float32(src)
    top = grouping.reduce(values.detach(), "max")
    # A group that is all -inf is shifted by 0 and divided by 1, which keeps NaN out.
    is_masked = top == -math.inf
    # Working in place on what `spread` makes saves a full-size temporary at each step.
    shifted = grouping.spread(top.masked_fill(is_masked, 0).neg_()).add_(values)
    weights = shifted.exp() if log else shifted.exp_()
    total = grouping.reduce(weights, "sum") + is_masked
    if log:
        result = shifted.sub_(grouping.spread(total.log()))
    elif may_be_differentiated(src):
        result = weights * grouping.spread(total.reciprocal())
    else:
        result = weights.mul_(grouping.spread(total.reciprocal()))
    return as_type(result, src.dtype)


def logsumexp(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    _require_float("scatter_logsumexp", src)
    axis = axis_of(src, dim)
    grouping = grouping_of(src, index, axis, output_size(src, axis, out, dim_size))
    if out is None:
        return grouping.logsumexp(src, 0.0)
    result = grouping.logsumexp(src, -math.inf)
    adds_nothing = result == -math.inf  # the gradient of `logaddexp` is NaN between two of these
    joined = torch.logaddexp(out.clone(), result.masked_fill(adds_nothing, 0))
    return out.copy_(torch.where(adds_nothing, out, joined))


def std(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool
) -> Tensor:
    if not src.is_floating_point():
        src = src.to(torch.get_default_dtype())
    axis = axis_of(src, dim)
    grouping = grouping_of(src, index, axis, output_size(src, axis, out, dim_size), is_reused=True)
    values = _at_least_float32(src)
    deviations = grouping.spread(grouping.reduce(values, "mean")).sub_(values)
    squares = deviations.square() if may_be_differentiated(src) else deviations.square_()
    total = grouping.reduce(squares, "sum")
    if out is not None:
        total = total + out
    divisor = (grouping.counts(src) - int(unbiased)).clamp(min=1).to(total.dtype)
    variance = total / (divisor + _DIVISOR_OFFSET)
    is_zero = variance == 0  # masked, since the gradient of sqrt at 0 would give NaN
    result = variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return as_type(result, src.dtype) if out is None else out.copy_(result)
