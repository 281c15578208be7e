"""Reductions over axes, slices, padding and the matrix product."""

import math
from typing import Any

import torch
from torch import Tensor

from oarlock._torch.portable.rows import (
    along_rows,
    arange,
    axes_in,
    doubling_distances,
    take,
    widened,
)
from oarlock._types import Attributes

_OPEN_END = (1 << 63) - 1


def _product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _any(flags: Tensor, axes: list[int]) -> Tensor:
    return flags.long().sum(axes, keepdim=True) > 0


def _arg_extreme(x: Tensor, axes: list[int], reduce: str) -> Tensor:
    """`axes` is one axis, or all of them."""
    terms, axis = (x, axes[0]) if len(axes) == 1 else (x.flatten(), 0)
    index = getattr(terms, reduce)(axis, keepdim=True)
    if x.is_floating_point():
        is_nan = terms.isnan()
        index = torch.where(_any(is_nan, [axis]), is_nan.int().argmax(axis, keepdim=True), index)
    return index if len(axes) == 1 else index.reshape([1] * x.dim())


def _reduced(x: Tensor, axes: list[int], reduce: str, dtype: torch.dtype) -> Tensor:
    """With keepdims. NaN is restored by hand, since ONNX Runtime's max and min ignore it."""
    if dtype == torch.bool:  # `any` and `all` are the max and min of bool
        return _any(x.bool(), axes) if reduce == "max" else ~_any(~x.bool(), axes)
    if reduce in ("argmax", "argmin"):
        return _arg_extreme(widened(x, x.dtype), axes, reduce)
    x = widened(x, dtype, reduce)
    if reduce == "prod":
        return _product(x, axes)
    if reduce in ("sum", "mean"):
        total = x.sum(axes, keepdim=True)
        return total if reduce == "sum" else total / math.prod(x.shape[axis] for axis in axes)
    if reduce == "logsumexp":  # where all terms are -inf, ATen's gradient would be NaN
        is_masked = ~_any(x != -math.inf, axes)
        result = x.masked_fill(is_masked, 0).logsumexp(axes, keepdim=True)
        result = result.masked_fill(is_masked, -math.inf)
        result = result.masked_fill(_any(x == math.inf, axes), math.inf)
    else:
        result = getattr(x, f"a{reduce}")(axes, keepdim=True)
    return result.masked_fill(_any(x.isnan(), axes), math.nan) if x.is_floating_point() else result


def reduce(attrs: Attributes, _: None, x: Tensor) -> Tensor:
    axes, keepdims, dtype = (
        axes_in(attrs["axes"], x),
        attrs["keepdims"],
        getattr(torch, attrs["dtype"]),
    )
    if not axes:  # to ATen, no axes means all of them
        x, axes, keepdims = x[None], [0], False
    result = _reduced(x, axes, attrs["reduce"], dtype).to(dtype)
    return result if keepdims else _drop_axes(result, axes)


def term_count(attrs: Attributes, _: None, like: Tensor) -> Tensor:
    count = math.prod(like.shape[axis] for axis in axes_in(attrs["axes"], like))
    return like.new_full((), count, dtype=torch.int64).clamp(min=1)


def sum_like(attrs: Attributes, _: None, x: Tensor, like: Tensor) -> Tensor:
    dtype = getattr(torch, attrs["dtype"]) if attrs["dtype"] else like.dtype
    return widened(x, dtype).sum_to_size(like.shape).to(dtype)


def prod_gradient(attrs: Attributes, _: None, x: Tensor, upstream: Tensor) -> Tensor:
    """The product of the other factors. A zero cannot be divided out, so zeros are counted."""
    axes = axes_in(attrs["axes"], x)
    if not axes:
        return upstream
    is_zero, wide = x == 0, widened(x, x.dtype, "prod")
    plain, zeros = wide.masked_fill(is_zero, 1), wide.masked_fill(~is_zero, 0)
    others = is_zero.long().sum(axes, keepdim=True) - is_zero.long()
    # One other zero stays a factor, which makes the next derivative right too.
    factor = (zeros.sum(axes, keepdim=True) - zeros).masked_fill(others != 1, 0)
    factor = factor.masked_fill(others == 0, 1)
    return (_product(plain, axes) / plain * factor * upstream).to(x.dtype)


def scan(attrs: Attributes, _: None, factors: Tensor, terms: Tensor | None) -> Tensor:
    """y[0] = first and y[i + 1] = factors[i] * y[i] + terms[i], in log(n) steps (Hillis-Steele)."""
    axes = axes_in(attrs["axes"], factors)
    front = list(range(len(axes)))
    moved = factors.movedim(axes, front) if axes else factors

    def as_rows(x: Tensor) -> Tensor:
        x = x.movedim(axes, front).flatten(0, len(axes) - 1) if axes else x[None]
        return x.flip(0) if attrs["reverse"] else x

    # Row i stands for the function y -> scales[i] * y + sums[i], of all the steps so far.
    scales = as_rows(factors)
    sums = torch.zeros_like(scales) if terms is None else as_rows(terms)
    positions = arange(scales.shape[0], scales)
    for distance in doubling_distances(scales.shape[0]):
        earlier = (positions - distance).clamp(min=-1)
        is_done = along_rows(earlier < 0, scales.dim())
        if terms is not None:
            sums = torch.where(is_done, sums, scales * take(sums, earlier) + sums)
        scales = scales * take(scales, earlier).masked_fill(is_done, 1)
    result = take(sums if attrs["first"] == 0 else scales * attrs["first"] + sums, positions - 1)
    result = result.masked_fill(along_rows(positions == 0, result.dim()), attrs["first"])
    result = (result.flip(0) if attrs["reverse"] else result).reshape(moved.shape)
    return result.movedim(front, axes) if axes else result


def _drop_axes(x: Tensor, axes: list[int]) -> Tensor:
    """Unlike `squeeze`, this fails unless those axes have size 1."""
    return x.reshape([size for i, size in enumerate(x.shape) if i not in axes]) if axes else x


def _forward_bounds(attrs: Attributes) -> tuple[list[int], list[tuple[Any, ...]]]:
    """ATen's steps are positive, so this gives axes to flip and `(axis, start, end, step)` after.

    Flipping takes position `i` to `-1 - i`, whether `i` counts from the start or from the end.
    """
    flipped, bounds = [], []
    for axis, each in enumerate(zip(attrs["starts"], attrs["ends"], attrs["steps"], strict=True)):
        start, end, step = each
        if step < 0:
            flipped.append(axis)
            start, end, step = -1 - start, -1 - end, -step
        is_fixed = isinstance(start, int) and isinstance(end, int)
        if not (is_fixed and (start, end, step) == (0, _OPEN_END, 1)):
            bounds.append((axis, start, end, step))
    return flipped, bounds


def _flip(x: Tensor, axes: list[int]) -> Tensor:
    return x.flip(axes) if axes else x


def _slice_axis(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    if isinstance(start, Tensor) or isinstance(end, Tensor):  # only this form is traced
        return x[(*[slice(None)] * axis, slice(start, end, step))]
    return torch.ops.aten.slice(x, axis, start, end, step)


def slice_view(attrs: Attributes, _: None, x: Tensor) -> Tensor:
    flipped, bounds = _forward_bounds(attrs)
    x = _flip(x, flipped)
    for each in bounds:
        x = _slice_axis(x, *each)
    return _drop_axes(x, axes_in(attrs["dropped_axes"], x))


def slice_assign(attrs: Attributes, _: None, x: Tensor, value: Tensor) -> Tensor:
    def assigned(whole: Tensor, bounds: list[tuple[Any, ...]]) -> Tensor:
        if not bounds:
            return value.expand_as(whole)
        return whole.slice_scatter(assigned(_slice_axis(whole, *bounds[0]), bounds[1:]), *bounds[0])

    for axis in range(x.dim()):
        value = value.unsqueeze(axis) if attrs["dropped_axes"] >> axis & 1 else value
    flipped, bounds = _forward_bounds(attrs)
    return _flip(assigned(_flip(x, flipped), bounds), flipped)


def pad(attrs: Attributes, _: None, x: Tensor) -> Tensor:
    pairs = list(zip(attrs["before"], attrs["after"], strict=True))
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    return torch.constant_pad_nd(x, amounts, attrs["value"]) if amounts else x


def addmm(attrs: Attributes, _: None, input: Tensor | None, x: Tensor, y: Tensor) -> Tensor:
    alpha, beta = attrs["alpha"], attrs["beta"]
    has_input = input is not None and beta != 0
    # With an alpha of 0, ATen would not read the product, and so lose a NaN.
    if has_input and alpha != 0 and x.dim() == y.dim() == 2:
        return torch.addmm(input, x, y, beta=beta, alpha=alpha)  # type: ignore[arg-type]
    product = x @ y
    if count := attrs.get("summed_axes"):
        product = product.sum(list(range(count)))
    product = product if alpha == 1 else product * alpha
    return product + input * beta if has_input else product
