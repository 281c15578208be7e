"""The elementwise steps of gradient programs, whose operands may differ in type."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock._adapter import dtype_name
from oarlock._native import promotion_ranks
from oarlock._torch.portable import rows
from oarlock._types import Attributes


def _map(function: Callable[..., Tensor], attrs: Attributes, _: None, *inputs: Any) -> Tensor:
    present = [x for x in inputs if x is not None]
    common = max((x.dtype for x in present), key=lambda dtype: promotion_ranks[dtype_name(dtype)])
    dtype = getattr(torch, attrs["dtype"]) if attrs.get("dtype") else common
    wide = common if dtype == torch.bool else torch.promote_types(common, dtype)
    return function(*(rows.widened(x.to(wide), wide) for x in present)).to(dtype)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "equal": torch.eq,
    "same": rows.same,
    "greater": torch.gt,
    "maximum_count": torch.maximum,
    "where": lambda a, b, condition: torch.where(condition != 0, a, b),
    "cast": lambda x: x,
    "first_order_only": lambda x: x,
}
STEPS = {name: functools.partial(_map, function) for name, function in _FUNCTIONS.items()}
