"""`vmap`: applies an operator's batching rule, or else runs it on one member after another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Results = tuple[Tensor, ...]


def _bits(mask: int) -> list[int]:
    return [i for i in range(mask.bit_length()) if mask >> i & 1]


def at_once(
    step: Any, inputs: Sequence[Any], is_batched: Sequence[bool], size: int
) -> Results | None:
    """Inputs and results have their batch axis first. src/dispatch/batch.h defines the views."""
    kinds = [
        None if x is None else (x.shape[1:] if has else x.shape, x.dtype)
        for x, has in zip(inputs, is_batched, strict=True)
    ]
    if (rule := step.ask(step.record.batch, kinds, tuple(is_batched))) is None:
        return None
    attributes, views, output_axis, dropped_axes = rule

    def viewed(x: Any, has: bool, is_expanded: bool, batch_axis: int, new_axes: int) -> Any:
        if x is None:
            return None
        if has or is_expanded:
            x = (x if has else x.expand(size, *x.shape)).movedim(0, batch_axis)
        for axis in _bits(new_axes):
            x = x.unsqueeze(axis)
        return x

    results = step.with_attributes(attributes)(
        *(viewed(x, has, *view) for x, has, view in zip(inputs, is_batched, views, strict=True))
    )
    return tuple(x.movedim(output_axis, 0).squeeze(tuple(_bits(dropped_axes))) for x in results)


def one_by_one(
    function: Callable[..., Results], inputs: Sequence[Any], is_batched: Sequence[bool], size: int
) -> Results:
    def member(k: int) -> list[Any]:
        # With no members, one of zeros gives the shapes.
        return [
            x if not has else x[k] if size > 0 else x.new_zeros(x.shape[1:])
            for x, has in zip(inputs, is_batched, strict=True)
        ]

    results = [function(*member(k)) for k in range(max(size, 1))]
    return tuple(torch.stack(parts)[:size] for parts in zip(*results, strict=True))
