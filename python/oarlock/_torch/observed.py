"""Eager calls that cannot simply go to the kernels: something watches or transforms them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from oarlock import _native
from oarlock._adapter import DELEGATED, RECORDED
from oarlock._constants import require_constant
from oarlock._plans import Groups
from oarlock._torch import private, profiling, symbols, traced_plans
from oarlock._torch.functions import FUNCTIONS
from oarlock._torch.routing import route

#: The parameters that a model may compute from a tensor's shape.
_SIZES = ("group_count", "starts", "ends", "paddings")
_ARRAYS = ("data", "operand", "weight", "index", "coordinates", "offsets", "out")


def call(name: str, arguments: Sequence[Any]) -> Any:
    """The native module hands a call over here."""
    function = FUNCTIONS[name]
    arguments = function.autocast(arguments)
    if function.needs_sparse_gradient(arguments):
        with private.without_modes():
            return profiling.named(name, _native.operators[name].call, RECORDED, *arguments)
    return profiling.named(name, run, name, *arguments)


def run(name: str, *arguments: Any) -> Any:
    """Calls the public C++ function. If the tensors cannot be read, that ends in a `Step`."""
    record = _native.operators[name]
    pairs = list(zip((*FUNCTIONS[name].kinds, "out"), arguments, strict=False))
    way = route(*(x for kind, x in pairs if kind in _ARRAYS and isinstance(x, Tensor)))
    if way != DELEGATED:
        return record.call(way, *arguments)
    # Two operators build a plan of their arguments, which must then happen inside the graph.
    if name == "embedding_bag":
        return _pool_bags(*arguments)
    if name == "segment_addmm" and not isinstance(arguments[3], Groups):
        runs = traced_plans.runs_of(arguments[3], arguments[1].shape[0])
        return record.call(way, *arguments[:3], runs, *arguments[4:])
    with symbols.collecting():
        return record.call(
            way, *(symbols.stand_in(x) if kind in _SIZES else x for kind, x in pairs)
        )


def _pool_bags(table: Tensor, ids: Any, offsets: Any, *options: Any) -> Tensor:
    reduce, weight, padding_index, _, out_of_range, out = options
    if not isinstance(weight, Tensor):
        require_constant("embedding_bag", "weight", weight)
    graph = traced_plans.bags_of(ids, offsets, table.shape[0], padding_index, out_of_range)
    return run("aggregate", table, graph, reduce, weight, "mul", None, out)
