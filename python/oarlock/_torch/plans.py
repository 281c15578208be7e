"""Plans as tensors and sizes, which is all that a traced graph can hold.

So that a graph does not sort its ids again at each call, the native plan is cached as an attribute
of the storage of its ids tensor. It is used only while that tensor still has the plan's ids, and is
otherwise rebuilt, so a compiler may copy or reuse the tensor as it likes.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._adapter import LOADERS
from oarlock._plans import Graph, Groups
from oarlock._torch import private

# While tracing, only a plan's kind matters to the native module.
_NO_GROUPS = _native.make_groups([], 0, "raise")
_NO_GROUPS_THAT_SKIP = _native.make_groups([], 0, "skip")
_NO_GRAPH = _native.make_graph([], [], 0, 0, "raise")


@functools.cache
def adapter() -> Any:
    return LOADERS["torch"]()


def unwrapped(x: Tensor) -> Tensor:
    while (inner := private.unwrap_if_dead(x)) is not x:
        x = inner
    return x


def _is_real(ids: Tensor) -> bool:
    return type(ids) is Tensor and private.has_storage(ids)


def _cache_of(ids: Tensor) -> dict[str, Any]:
    return vars(ids.untyped_storage())


def ids_with_plan(built: _native.Groups, wide: bool = False) -> Tensor:
    if torch.is_inference_mode_enabled():  # a later backward pass could not save its tensors
        with torch.inference_mode(False):
            return ids_with_plan(built, wide)
    ids = built.ids(adapter()) if wide else built.narrow_ids(adapter())
    _cache_of(ids)["oarlock_groups"] = built
    return ids


def _attach_graph(built: _native.Graph, src: Tensor, dst: Tensor) -> None:
    _cache_of(src)["oarlock_graph"] = built.reversed()
    _cache_of(dst)["oarlock_graph"] = built


def ends_with_plan(built: _native.Graph, wide: bool = False) -> tuple[Tensor, Tensor]:
    src, dst = ids_with_plan(built.src, wide), ids_with_plan(built.dst, wide)
    _attach_graph(built, src, dst)
    return src, dst


def adopt(plan: Groups | Graph) -> None:
    if isinstance(plan, Groups):
        plan._torch_ids = ids_with_plan(plan._plan)
    else:
        plan.src._torch_ids, plan.dst._torch_ids = ends_with_plan(plan._plan)


def _fits(built: _native.Groups, ids: Tensor, size: int) -> bool:
    return built.size == size and built.has_ids(ids)


def native_groups(ids: Tensor, size: int, skips: bool) -> _native.Groups:
    ids = unwrapped(ids)
    if not _is_real(ids):
        return _NO_GROUPS_THAT_SKIP if skips else _NO_GROUPS
    built = _cache_of(ids).get("oarlock_groups")
    if built is None or not _fits(built, ids, size):
        built = _native.make_groups(ids, size, "skip" if skips else "raise")
        _cache_of(ids)["oarlock_groups"] = built
    return built


def native_graph(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> _native.Graph:
    src, dst = unwrapped(src), unwrapped(dst)
    if not (_is_real(src) and _is_real(dst)):
        return _NO_GRAPH
    built = _cache_of(dst).get("oarlock_graph")
    if built is None or not (_fits(built.src, src, num_src) and _fits(built.dst, dst, num_dst)):
        # Its ends were checked when it was first built, and skipped ones became -1.
        built = _native.make_graph(src, dst, num_src, num_dst, "skip")
        _attach_graph(built, src, dst)
    return built


def groups_of(ids: Tensor, size: int, skips: bool, groups: Groups | None = None) -> Groups:
    """A plan with no native part."""
    if groups is None:
        groups = object.__new__(Groups)
    groups._torch_ids, groups._size, groups._skips = ids, size, skips
    return groups


def tensor_of(groups: Groups) -> Tensor:
    return groups._torch_ids if groups._built is None else groups._torch_ids_input


def public_plan(plan: Any) -> Any:
    """An operator that built a plan of its own has recorded only the native part."""
    if isinstance(plan, _native.Graph):
        return object.__new__(Graph)._set_native(plan, adapter())
    return Groups._from_native(plan, adapter()) if isinstance(plan, _native.Groups) else plan


def group_count(ids: Tensor) -> Any:
    """One more than the largest id, and at least 0. While tracing, it is a symbol."""
    largest = torch.cat([ids.long() + 1, ids.new_zeros(1, dtype=torch.int64)]).max()
    if private.is_jit_tracing():  # which can follow a size only as a tensor
        return largest
    count = largest.item()
    private.assume(count >= 0)
    return count


def _flatten_groups(groups: Groups) -> tuple[list[Tensor], bool]:
    ids = tensor_of(groups)
    # As the extent of an empty tensor, the size can be declared dynamic like any other.
    if groups._extent is None:
        groups._extent = ids.new_empty((groups.size, 0))
    return [ids, groups._extent], groups._skips


def _unflatten_groups(leaves: Any, skips: bool) -> Groups:
    ids, extent = leaves
    groups = groups_of(ids, extent.shape[0] if isinstance(extent, Tensor) else 0, skips)
    groups._extent = extent
    return groups


def _register(kind: type, names: tuple[str, str], flatten: Any, unflatten: Any) -> None:
    def flatten_with_keys(plan: Any) -> Any:
        leaves, context = flatten(plan)
        return list(zip(map(private.AttributeKey, names), leaves, strict=True)), context

    if private.register_container is None or private.AttributeKey is None:
        return
    private.register_container(
        kind,
        flatten,
        unflatten,
        serialized_type_name=f"oarlock.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )


_register(Groups, ("_torch_ids", "_extent"), _flatten_groups, _unflatten_groups)
_register(
    Graph,
    ("_src", "_dst"),
    lambda graph: ([graph.src, graph.dst], None),
    lambda sides, _: Graph._between(*sides),
)
