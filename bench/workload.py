"""What a benchmark case is, and the random data that cases are made of."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

DATA = Path(os.environ.get("OARLOCK_DATA", Path(__file__).parents[2] / "shared" / "data"))
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "f64": torch.float64}
DTYPES |= {"i32": torch.int32, "i64": torch.int64}

FUSED_FAMILIES = ("aggregate", "edge_dot", "softmax", "embedding_bag", "segment_addmm")

Spellings = dict[str, Callable[..., Any]]


@dataclasses.dataclass
class Workload:
    """Each function takes `inputs`, as arrays of its own framework."""

    inputs: tuple[Tensor, ...]
    ours: Callable[..., Any]
    #: The first is the reference, run in float64, and is also timed under `torch.compile`.
    torch: Spellings
    numpy: Spellings = dataclasses.field(default_factory=dict)
    paddle: Spellings = dataclasses.field(default_factory=dict)
    #: These take the module `torch_scatter` first.
    torch_scatter: Spellings = dataclasses.field(default_factory=dict)
    #: The inputs to differentiate. If there are any, forward and backward are timed together.
    gradients: tuple[int, ...] = ()
    #: What must be read. The result, and any upstream and gradients, are added to it.
    bytes_read: int | None = None
    #: Whether the gradient is a broadcast, which nobody needs to write out.
    gradient_is_view: bool = False
    operations: int = 0
    in_place: bool = False
    #: False where `torch.compile` would take many minutes.
    compiles: bool = True
    #: For the other interfaces: the name in `cpp_calls.cpp`; the size and ids of the plan in
    #: `ours`; the type, slots and attributes for `run_op`; and the call of the drop-in.
    cpp: str = ""
    plan: tuple[Any, ...] = ()
    run_op: tuple[str, tuple[str, ...], dict[str, Any]] | None = None
    drop_in: Callable[..., Any] | None = None


@dataclasses.dataclass
class Case:
    family: str
    name: str
    build: Callable[[], Workload]
    interfaces: tuple[str, ...] = ("PyTorch",)


def case(family: str, build: Callable[..., Workload], *sizes: Any, **options: Any) -> Case:
    words = [build.__name__.strip("_"), *(str(size).replace(" ", "") for size in sizes)]
    words += [
        key if value is True else str(value).replace(" ", "") for key, value in options.items()
    ]
    return Case(family, " ".join(words), functools.partial(build, *sizes, **options))


def values(shape: tuple[int, ...], dtype: str = "f32", transposed: bool = False) -> Tensor:
    if transposed:
        return values(shape[::-1], dtype).permute(*reversed(range(len(shape))))
    if dtype.startswith("i"):
        return torch.randint(-1000, 1000, shape, dtype=DTYPES[dtype])
    return torch.rand(shape).sub_(0.5).to(DTYPES[dtype])


def indices(count: int, rows: int, pattern: str = "uniform", int32: bool = False) -> Tensor:
    if pattern == "zipf":
        ranks = (torch.rand(count, dtype=torch.float64) * np.log(rows + 1)).exp().long() - 1
        index = torch.randperm(rows)[ranks.clamp_(0, rows - 1)]
    elif pattern == "equal":
        index = torch.full((count,), rows // 2)
    elif pattern == "permutation":
        index = torch.randperm(rows)[:count]
    elif pattern == "words":
        index = torch.from_numpy(np.load(DATA / "war_and_peace.npz")["ids"]).long()
    else:
        index = torch.randint(rows, (count,))
    if pattern == "sorted":
        index = index.sort().values
    return index.int() if int32 else index


def edges(count: int, nodes: int, pattern: str) -> tuple[Tensor, Tensor]:
    if pattern == "github":
        graph = np.load(DATA / "github_graph.npz")
        return torch.from_numpy(graph["src"]).long(), torch.from_numpy(graph["dst"]).long()
    return indices(count, nodes), indices(count, nodes, pattern)


def spread(index: Tensor, shape: Any, axis: int = 0) -> Tensor:
    view = [1] * len(shape)
    view[axis] = -1
    return index.long().view(view).expand(shape)


def sum_by(ids: Tensor, terms: Tensor, size: int) -> Tensor:
    return terms.new_zeros(size, *terms.shape[1:]).scatter_add_(0, spread(ids, terms.shape), terms)


def reduce_by(ids: Tensor, terms: Tensor, size: int, how: str) -> Tensor:
    start = terms.new_zeros(size, *terms.shape[1:])
    return start.scatter_reduce(0, spread(ids, terms.shape), terms, how, include_self=False)


class TwoMatrices(torch.autograd.Function):
    """PyTorch's own backward pass transposes a sparse matrix on every call."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, multiply: Any, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.multiply, ctx.transposed = multiply, transposed
        return multiply(matrix, x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return ctx.multiply(ctx.transposed, upstream), None, None, None


def _as_bags(matrix: Tensor, x: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(
        matrix.col_indices(),
        x,
        matrix.crow_indices(),
        mode="sum",
        per_sample_weights=matrix.values(),
        include_last_offset=True,
    )


SPARSE_PRODUCTS: Spellings = {
    "csr": lambda matrix, x: torch.sparse.mm(matrix, x, "sum"),
    "csr @": torch.matmul,
    "embedding_bag": _as_bags,
}


def csr(rows: Tensor, columns: Tensor, weights: Tensor, shape: tuple[int, int]) -> Tensor:
    order = rows.argsort(stable=True)
    offsets = torch.bincount(rows + 1, minlength=shape[0] + 1).cumsum(0)
    return torch.sparse_csr_tensor(
        offsets.int(), columns[order].int(), weights[order], shape, check_invariants=False
    )
