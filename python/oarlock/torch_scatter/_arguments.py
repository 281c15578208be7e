"""Checks arguments, and brings them to the form that Oarlock's operators are fastest on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._torch import private

_NARROW_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16)


def axis_of(src: Tensor, dim: int) -> int:
    rank = src.dim()
    if not -rank <= dim < rank:
        raise IndexError(f"torch_scatter: dim is {dim}, but src has {rank} dimensions")
    return dim % rank


def resized(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def compact(index: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    """The smallest index that is equivalent to `index` broadcast to `shape`.

    That is 1-d if it varies along `axis` alone. Otherwise it has the rank of `shape`, with size 1
    on the axes along which it repeats.
    """
    given = index.shape
    if len(given) == 1 and given[0] == shape[axis]:
        return index
    leading = axis if len(given) == 1 else 0
    sizes = [*[1] * leading, *given, *[1] * (len(shape) - len(given) - leading)]
    if len(sizes) > len(shape) or any(
        own != 1 and own != full for own, full in zip(sizes, shape, strict=True)
    ):
        raise ValueError(
            f"torch_scatter: an index of shape {list(given)} does not broadcast to {list(shape)}"
        )
    index = index.view(sizes)
    is_shared = True
    for other, size in enumerate(sizes):
        if other == axis or size == 1:
            continue
        if size > 1 and index.stride(other) == 0:
            index = index.narrow(other, 0, 1)
        else:
            is_shared = False
    if is_shared:
        return index.view(sizes[axis]).expand(shape[axis])
    return index.expand(resized(index.shape, axis, shape[axis]))


def check_out(out: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> None:
    if out.dtype != dtype:
        raise TypeError(f"torch_scatter: out is {out.dtype}, but the result is {dtype}")
    if list(out.shape) != list(shape):
        raise ValueError(
            f"torch_scatter: out has shape {list(out.shape)}, but the result has {list(shape)}"
        )


def output_size(src: Tensor, axis: int, out: Tensor | None, dim_size: Any) -> int | None:
    """The number of groups, if the caller gave it. `out` overrules `dim_size`."""
    if out is None:
        return int(dim_size) if isinstance(dim_size, Tensor) else dim_size
    size = out.shape[axis] if axis < out.dim() else 0
    check_out(out, src.dtype, resized(src.shape, axis, size))
    return size


def widened(src: Tensor) -> Tensor:
    """`src` in a type that grouped reductions take."""
    return src.int() if src.dtype in _NARROW_INTEGERS else src


def as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # a needless `to` is not free


def may_be_differentiated(tensor: Tensor) -> bool:
    return (
        (tensor.requires_grad and torch.is_grad_enabled())
        or private.forward_level() >= 0
        or private.is_transforming()
        or torch.compiler.is_exporting()
    )
