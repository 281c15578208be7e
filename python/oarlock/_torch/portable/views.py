"""Steps that only make a view or a constant. A library operator may not return a view, so these are
always PyTorch's own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._types import Attributes


def _has_shape(x: Tensor, shape: Sequence[Any]) -> bool:
    """False also where a size that depends on data makes it unknown."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it is slow to import

    return x.dim() == len(shape) and all(
        guard_or_false(a == b) for a, b in zip(x.shape, shape, strict=True)
    )


def as_view(name: str, attrs: Attributes, x: Any, like: Any = None, *_: Any) -> Tensor | None:
    """None for any other step."""
    if name == "constant":
        return torch.full((), attrs["value"], dtype=getattr(torch, attrs["dtype"]), device=x.device)
    if name == "permute":
        return x.permute(attrs["dims"])
    if name == "spread" and not attrs["keepdims"]:
        x = x[tuple(None if attrs["axes"] >> i & 1 else slice(None) for i in range(like.dim()))]
    if name in ("spread", "broadcast_to"):
        return x.expand(like.shape)
    if name == "reshape":
        return x.reshape(like.shape)
    if name == "sum_like" and _has_shape(x, like.shape):
        return x.to(getattr(torch, attrs["dtype"]) if attrs["dtype"] else like.dtype)
    return None
