"""The public operators under `torch.ops.oarlock`, which compiled and exported programs hold.

A schema can hold only tensors and plain values, so some parameters become several fields: a
`Groups` is its ids and its size. Stored programs hold these schemas, so none may change.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock._plans import Graph, Groups
from oarlock._torch import observed
from oarlock._torch.functions import FUNCTIONS, Function
from oarlock._torch.plans import groups_of, tensor_of
from oarlock._torch.steps import LIBRARY
from oarlock._torch.traced_plans import as_integers

#: An operator whose fields or meaning have changed gets a new name, and `stored` keeps the old one.
_SECOND_VERSIONS = {"aggregate", "segment_addmm", "segment_reduce", "max", "min", "logsumexp"}
_SECOND_VERSIONS |= {"all", "any", "argmax", "argmin"}
_OPEN_END = (1 << 63) - 1
_PYTHON_TYPES = {int: torch.int64, float: torch.float64}

#: A call's arguments, by what they take.
Given = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a kind of parameter appears in a schema."""

    #: The fields. `{name}` is the parameter's name, and `{maybe}` is "?" if it is optional.
    fields: str
    #: From an argument that is not None to the fields' values. `torch.compile` traces it.
    pack: Callable[[Any, Given], Sequence[Any]] = lambda value, _: [value]
    #: The way back. It takes what it needs from the fields.
    unpack: Callable[[Iterator[Any]], Any] = next


def _pack_operand(value: Any, given: Given) -> Sequence[Any]:
    data = given["data"]
    if isinstance(value, Tensor):
        return [value]
    return [torch.tensor(value, dtype=data.dtype, device=data.device)]


def _pack_index(index: Any, _: Given) -> Sequence[Any]:
    return (
        [tensor_of(index), index.size] if isinstance(index, Groups) else [as_integers(index), None]
    )


def _unpack_index(fields: Iterator[Any], skips: bool = False) -> Any:
    ids, size = next(fields), next(fields)
    return ids if size is None else groups_of(ids, size, skips)


def _pack_graph(graph: Graph, _: Given) -> Sequence[Any]:
    return tensor_of(graph.src), tensor_of(graph.dst), graph.num_src, graph.num_dst


def graph_of(src: Tensor, dst: Tensor, num_src: Any, num_dst: Any) -> Graph:
    return Graph._between(groups_of(src, num_src, False), groups_of(dst, num_dst, False))


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, Sequence) else [value]


def _steps(value: Any) -> list[Any]:
    return [1 if step is None else step for step in _listed(value)]


def _closed(bounds: Any, given: Given, rising: int, falling: int) -> list[Any]:
    steps = _steps(given["steps"])
    return [
        bound if bound is not None else falling if i < len(steps) and steps[i] < 0 else rising
        for i, bound in enumerate([None] if bounds is None else _listed(bounds))
    ]


def _pack_dtype(dtype: Any, _: Given) -> Sequence[Any]:
    if isinstance(dtype, str):
        return [getattr(torch, dtype)]
    if isinstance(dtype, torch.dtype):
        return [dtype]
    return [_PYTHON_TYPES.get(dtype) or getattr(torch, dtype.__name__)]


def _pack_mode(out_of_range: str, given: Given) -> Sequence[Any]:
    index = given.get("index")
    return ["skip" if isinstance(index, Groups) and index._skips else out_of_range]


SPELLINGS = {
    "data": Spelling("Tensor {name}"),
    "operand": Spelling("Tensor{maybe} {name}", _pack_operand),
    "weight": Spelling("Tensor{maybe} {name}", _pack_operand),
    "index": Spelling("Tensor {name}, SymInt? groups", _pack_index, _unpack_index),
    "coordinates": Spelling("Tensor {name}", lambda index, _: [as_integers(index)]),
    "offsets": Spelling(
        "Tensor {name}, SymInt? {name}_groups",
        _pack_index,
        lambda fields: _unpack_index(fields, True),
    ),
    "graph": Spelling(
        "Tensor src, Tensor dst, SymInt num_src, SymInt num_dst",
        _pack_graph,
        lambda fields: graph_of(*(next(fields) for _ in range(4))),
    ),
    "flag": Spelling("bool {name}"),
    "integer": Spelling("int{maybe} {name}"),
    "group_count": Spelling("SymInt{maybe} {name}"),
    "real": Spelling("float{maybe} {name}"),
    "number": Spelling("Scalar{maybe} {name}"),
    "integers": Spelling("int[]{maybe} {name}", lambda value, _: [_listed(value)]),
    "starts": Spelling(
        "SymInt[] {name}", lambda value, given: [_closed(value, given, 0, _OPEN_END)]
    ),
    "ends": Spelling(
        "SymInt[] {name}", lambda value, given: [_closed(value, given, _OPEN_END, -_OPEN_END)]
    ),
    "steps": Spelling("int[] {name}", lambda value, _: [_steps(value)]),
    "paddings": Spelling(
        "SymInt[] before, SymInt[] after",
        lambda pairs, _: [[first for first, _ in pairs], [second for _, second in pairs]],
        lambda fields: list(zip(next(fields), next(fields), strict=True)),
    ),
    "dtype": Spelling("ScalarType{maybe} {name}", _pack_dtype),
    "reduce": Spelling("str {name}"),
    "combine": Spelling("str {name}"),
    "out_of_range": Spelling("str {name}", _pack_mode),
    "sparse_grad": Spelling("", lambda _, __: [], lambda _: False),
}


def _kernel(function: Function, *fields: Any) -> Any:
    remaining = iter(fields)
    arguments = [SPELLINGS[kind].unpack(remaining) for kind in function.kinds]
    given = function.by_kind(arguments)
    if isinstance(given.get("index"), Groups):
        given["index"]._skips = given["out_of_range"] == "skip"
    return observed.run(function.name, *arguments, None)


def define(name: str, signature: str, kernel: Callable[..., Any]) -> None:
    """A composite operator: PyTorch traces through its kernel, and so needs no other rule."""
    LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")


def _define_function(function: Function) -> Any:
    parameters = zip(function.names, function.kinds, function.is_optional, strict=True)
    fields = [
        SPELLINGS[kind].fields.format(name=name, maybe="?" * is_optional)
        for name, kind, is_optional in parameters
    ]
    results = ", ".join(["Tensor"] * function.output_count)
    name = f"{function.name}_v2" if function.name in _SECOND_VERSIONS else function.name
    signature = f"({', '.join(filter(None, fields))}) -> ({results})"
    define(name, signature, functools.partial(_kernel, function))
    return getattr(torch.ops.oarlock, name).default


OPERATORS = {name: _define_function(function) for name, function in FUNCTIONS.items()}
