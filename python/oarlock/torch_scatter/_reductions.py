"""torch_scatter's reductions over a grouping, whatever kind of index it came from."""

import torch
from torch import Tensor

import oarlock
from oarlock.torch_scatter._arguments import as_type, may_be_differentiated, widened
from oarlock.torch_scatter._groupings import Grouping, Reduce


def divided(total: Tensor, counts: Tensor, rounding: str) -> Tensor:
    """`rounding` is for integers: "floor" or "trunc"."""
    counts = counts.clamp(min=1)
    if total.is_floating_point():
        # A count need not fit in 16 bits.
        counts = counts.to(torch.promote_types(total.dtype, torch.float32))
        return total / counts
    return torch.div(total, counts, rounding_mode=rounding)


def first_extremes(grouping: Grouping, src: Tensor, reduce: Reduce) -> tuple[Tensor, Tensor]:
    """Values and positions. An empty group's position is past the end, so its value is 0."""
    winners = grouping.winners(widened(src.detach()), reduce)
    return oarlock.take_along_axis(src, winners, grouping.axis, out_of_range="skip"), winners


def reduced(grouping: Grouping, src: Tensor, reduce: Reduce, rounding: str) -> Tensor:
    if reduce in ("max", "min") and may_be_differentiated(src):
        return first_extremes(grouping, src, reduce)[0]  # Oarlock's gradient is split among ties
    if reduce == "mean" and not src.is_floating_point():
        total = grouping.reduce(src.long(), "sum")
        return divided(total, grouping.counts(src), rounding).to(src.dtype)
    return as_type(grouping.reduce(widened(src), reduce), src.dtype)
