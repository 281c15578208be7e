"""Builds plans, and reads their parts, inside a graph. `torch.compile` traces this file."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from oarlock._plans import Graph, Groups
from oarlock._torch import plan_operators, private
from oarlock._torch.plans import (
    group_count,
    groups_of,
    ids_with_plan,
    native_graph,
    native_groups,
    tensor_of,
)
from oarlock._torch.portable import planning

__all__ = ["ids_with_plan", "native_graph", "native_groups", "plan_operators", "tensor_of"]


def _planners() -> Any:
    """Under `torch.jit.trace` sizes are tensors, which an operator would take for constants."""
    return planning if private.is_jit_tracing() else torch.ops.oarlock


def as_integers(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not torch.compiler.is_dynamo_compiling() and isinstance(value, np.ndarray):
        value = value.astype(value.dtype.newbyteorder("="), order="C")  # as PyTorch needs it
    values = torch.tensor(value, device="cpu")
    return values.long() if values.numel() == 0 else values


def init_groups(groups: Groups, ids: Any, size: Any, out_of_range: str) -> None:
    ids = as_integers(ids)
    size = group_count(ids) if size is None else size
    groups_of(_planners().group_ids(ids, size, out_of_range), size, out_of_range == "skip", groups)


def groups_from_offsets(offsets: Any, count: Any = None) -> Groups:
    offsets = as_integers(offsets)
    if count is None and private.is_jit_tracing():
        count = offsets[-1]
    elif count is None:
        count = offsets[-1].item()
        private.assume(count >= 0)
    return groups_of(_planners().offset_ids(offsets, count), offsets.shape[0] - 1, False)


def init_graph(
    graph: Graph, src: Any, dst: Any, num_src: Any, num_dst: Any, out_of_range: str
) -> None:
    num_dst = num_src if num_dst is None else num_dst
    src, dst = _planners().edge_ids(
        as_integers(src), as_integers(dst), num_src, num_dst, out_of_range
    )
    graph._src = groups_of(src, num_src, out_of_range == "skip")
    graph._dst = groups_of(dst, num_dst, out_of_range == "skip")


def group_part(groups: Groups, name: str) -> Tensor:
    return _planners().group_part(tensor_of(groups), groups.size, groups._skips, name)


def runs_of(offsets: Any, rows: Any) -> Groups:
    """The plan of `segment_addmm`."""
    offsets = as_integers(offsets)
    return groups_of(_planners().run_ids(offsets, rows), offsets.shape[0] - 1, True)


def bags_of(ids: Any, offsets: Any, height: Any, padding_index: Any, out_of_range: str) -> Graph:
    """The plan of `embedding_bag`."""
    if isinstance(ids, Groups):
        ids, out_of_range = tensor_of(ids), "skip" if ids._skips else out_of_range
    if isinstance(offsets, Groups):
        offsets = _planners().ordered_offsets(tensor_of(offsets), offsets.size)
    offsets = as_integers(offsets)
    src, dst = _planners().bag_ids(as_integers(ids), offsets, height, padding_index, out_of_range)
    return Graph._between(groups_of(src, height, True), groups_of(dst, offsets.shape[0] - 1, True))
