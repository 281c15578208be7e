"""The public functions, as their C++ records describe them. `torch.compile` traces this file."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._torch import private
from oarlock._torch.routing import has_only_passive_modes

_WIDENED = ("data", "operand")


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    #: For each parameter, its name and what it takes: a value of `Takes` in dispatch/function.h.
    names: tuple[str, ...]
    kinds: tuple[str, ...]
    is_optional: tuple[bool, ...]
    output_count: int
    is_matrix_product: bool
    works_in_place: bool

    def by_kind(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The arguments by what they take, and `out`."""
        return dict(zip((*self.kinds, "out"), arguments, strict=False))

    def autocast(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Products run in autocast's type. Other tensors that must have one type get the widest."""
        given = self.by_kind(arguments)
        # `out` fixes the type of these.
        is_fixed = given.get("out") is not None and (self.is_matrix_product or self.works_in_place)
        if is_fixed or not private.may_autocast():
            return arguments
        pairs = list(zip(self.kinds, arguments, strict=False))
        dtype = None
        for kind, x in pairs:
            if kind in (*_WIDENED, "weight") and _follows_autocast(x):
                own = torch.get_autocast_dtype(x.device.type) if self.is_matrix_product else x.dtype
                dtype = own if dtype is None else torch.promote_types(dtype, own)
        # A weight may be wider than the data.
        cast_kinds = ("weight",) if "weight" in self.kinds else _WIDENED
        cast = [
            x.to(dtype) if kind in cast_kinds and _follows_autocast(x) else x for kind, x in pairs
        ]
        return [*cast, *arguments[len(cast) :]]

    def needs_sparse_gradient(self, arguments: Sequence[Any]) -> bool:
        """Whether the call must bypass tracers and modes, since a `Step` has only dense gradients.

        Exports and transforms settle for a dense one.
        """
        given = self.by_kind(arguments)
        is_learnt = isinstance(given["data"], Tensor) and given["data"].requires_grad
        if not (given.get("sparse_grad") and is_learnt and torch.is_grad_enabled()):
            return False
        if torch.compiler.is_dynamo_compiling():
            return not private.is_exporting()
        return has_only_passive_modes(*(x for x in arguments if isinstance(x, Tensor)))


def _follows_autocast(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and x.is_floating_point()
        and x.dtype != torch.float64
        and torch.is_autocast_enabled(x.device.type)
    )


FUNCTIONS = {
    name: Function(
        name,
        *zip(*record.parameters, strict=True),  # type: ignore[call-arg, arg-type]
        record.output_count,
        record.is_matrix_product,
        record.works_in_place,
    )
    for name, record in _native.operators.items()
    if record.parameters
}
