"""The operators that build plans inside a graph. Each gives int64 ids that cache the plan."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock import _native
from oarlock._torch import plans, portable
from oarlock._torch.portable import planning
from oarlock._torch.steps import LIBRARY, OUTSIDE_CUDA_GRAPHS


def _plan_operator(kernel: Callable[..., Any]) -> Any:
    """Defines the public operator, and an internal one that runs `kernel`, which it returns.

    Exported programs hold the public one. It is a composite, since PyTorch decomposes only those.
    """
    name = kernel.__name__
    native = torch.library.custom_op(
        f"oarlock::native_{name}", kernel, mutates_args=(), tags=OUTSIDE_CUDA_GRAPHS
    )

    def composite(*arguments: Any) -> Any:
        return (getattr(planning, name) if portable.is_wanted() else native)(*arguments)

    schema = torch.library.infer_schema(kernel, mutates_args=(), op_name=name)
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, composite, "CompositeImplicitAutograd")
    return native


@_plan_operator
def group_ids(ids: Tensor, size: int, out_of_range: str) -> Tensor:
    return plans.ids_with_plan(_native.make_groups(ids, size, out_of_range), wide=True)


@_plan_operator
def offset_ids(offsets: Tensor, count: int) -> Tensor:
    built = _native.groups_from_offsets(offsets)
    if built.num_positions != count:
        raise ValueError(f"offsets must end at {count}, but they end at {built.num_positions}")
    return plans.ids_with_plan(built, wide=True)


@_plan_operator
def edge_ids(
    src: Tensor, dst: Tensor, num_src: int, num_dst: int, out_of_range: str
) -> tuple[Tensor, Tensor]:
    return plans.ends_with_plan(
        _native.make_graph(src, dst, num_src, num_dst, out_of_range), wide=True
    )


@_plan_operator
def bag_ids(
    ids: Tensor, offsets: Tensor, height: int, padding_index: int | None, out_of_range: str
) -> tuple[Tensor, Tensor]:
    built = _native.make_bags(ids, offsets, height, padding_index, out_of_range)
    return plans.ends_with_plan(built, wide=True)


@_plan_operator
def run_ids(offsets: Tensor, rows: int) -> Tensor:
    """Rows past the last offset get -1."""
    built = _native.groups_from_offsets(offsets)
    if built.num_positions > rows:
        raise ValueError(
            f"segment_addmm: offsets end at {built.num_positions}, but x has {rows} rows"
        )
    return torch.nn.functional.pad(
        built.ids(plans.adapter()), (0, rows - built.num_positions), value=-1
    )


@_plan_operator
def group_part(ids: Tensor, size: int, skips: bool, name: str) -> Tensor:
    return getattr(plans.native_groups(ids, size, skips), name)(plans.adapter())


@_plan_operator
def ordered_offsets(ids: Tensor, size: int) -> Tensor:
    """For a `Groups` that is given as offsets."""
    built = plans.native_groups(ids, size, True)
    if (built.order(plans.adapter()).diff() != 1).any():
        raise ValueError(_native.NOT_IN_ORDER)
    return built.offsets(plans.adapter())


def _ids(like: Tensor, count: Any) -> Tensor:
    return like.new_empty(count, dtype=torch.int64)


group_ids.register_fake(lambda ids, *_: _ids(ids, ids.shape))
offset_ids.register_fake(_ids)
run_ids.register_fake(_ids)
ordered_offsets.register_fake(lambda ids, size: _ids(ids, size + 1))
bag_ids.register_fake(lambda ids, *_: (_ids(ids, ids.shape), _ids(ids, ids.shape)))
edge_ids.register_fake(lambda src, dst, *_: (_ids(src, src.shape), _ids(dst, src.shape)))
group_part.register_fake(
    lambda ids, size, _, name: _ids(ids, {"offsets": size + 1, "counts": size}.get(name, ids.shape))
)
