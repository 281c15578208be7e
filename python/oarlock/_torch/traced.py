"""The native module's functions as calls of `torch.ops.oarlock`, for a tracer to follow."""

import types
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._constants import require_constant
from oarlock._plans import Groups
from oarlock._torch import functions, plans, private
from oarlock._torch.schemas import OPERATORS, SPELLINGS
from oarlock._torch.traced_plans import as_integers

_NUMBERS = ("number", "real")


def with_out(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """`out=` for a result that had to be computed apart."""
    if out is None:
        return result
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise ValueError(f"{name}: out cannot be used while a gradient is being recorded")
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out is {out.dtype}, but the result is {result.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but the result has {result.shape}")
    return out.copy_(result)


@private.disable_dynamo  # type: ignore[untyped-decorator]
def _untraced(name: str, *arguments: Any) -> Any:
    return getattr(_native, name)(*arguments)


def _default(kind: str, given: dict[str, Any]) -> Any:
    """For an option that is None, what an eager call would work out from the other arguments."""
    if kind == "group_count" and not isinstance(given["index"], Groups):
        return plans.group_count(as_integers(given["index"]))
    out = given.get("out")
    if kind == "dtype" and out is not None and given.get("reduce") in ("sum", "prod"):
        return torch.int32 if out.dtype == given["data"].dtype == torch.int32 else None
    return None


def _tracer(function: functions.Function) -> Any:
    operator = OPERATORS[function.name]

    def trace(*arguments: Any) -> Any:
        has_tensor_for_number = False
        for name, kind, value in zip(function.names, function.kinds, arguments, strict=False):
            if kind in _NUMBERS or (
                kind in ("operand", "weight") and not isinstance(value, Tensor)
            ):
                require_constant(function.name, name, value)
                has_tensor_for_number = has_tensor_for_number or isinstance(value, Tensor)
        # A graph cannot read a number from a tensor.
        if has_tensor_for_number or function.needs_sparse_gradient(arguments):
            return _untraced(function.name, *arguments)
        cast = function.autocast(arguments)
        given = function.by_kind(cast)
        fields: list[Any] = []
        for kind, is_optional, value in zip(
            function.kinds, function.is_optional, cast, strict=False
        ):
            if value is None and is_optional:
                fields.append(_default(kind, given))
            else:
                fields.extend(SPELLINGS[kind].pack(value, given))
        return with_out(function.name, operator(*fields), given.get("out"))

    return trace


def _embedding_bag_grad(*arguments: Any) -> Any:
    """The number of its rows depends on the data."""
    return _untraced("embedding_bag_grad", *arguments)


FUNCTIONS = types.SimpleNamespace(
    embedding_bag_grad=_embedding_bag_grad,
    **{name: _tracer(function) for name, function in functions.FUNCTIONS.items()},
)
