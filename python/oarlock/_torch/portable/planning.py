"""The operators that build plans. Here a plan is only its checked ids."""

from typing import Any

import torch
from torch import Tensor

from oarlock._native import NOT_IN_ORDER
from oarlock._torch.portable import rows


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def ids_between(offsets: Tensor, count: Any) -> Tensor:
    """Offsets `[0, 2, 2, 3]` give the ids `[0, 0, 2, -1]` for four positions."""
    ends = offsets[1:]
    ids = rows.counts(rows.checked(ends, count, skip=True), count).cumsum(0)
    return ids.masked_fill(ids >= ends.shape[0], -1)


def _checked_ids_between(offsets: Tensor, count: Any, may_end_early: bool) -> Tensor:
    offsets = offsets.long()
    last = offsets[-1:]
    is_bad = [offsets[:1] != 0, offsets[1:] < offsets[:-1]]
    is_bad.append(last > count if may_end_early else last != count)
    message = "oarlock: offsets must start at 0, never fall, and fit the number of positions"
    return ids_between(rows.assert_none(offsets, torch.cat(is_bad), message), count)


def _edges(src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    is_absent = (src < 0) | (dst < 0)
    return src.masked_fill(is_absent, -1), dst.masked_fill(is_absent, -1)


def group_ids(ids: Tensor, size: Any, out_of_range: str) -> Tensor:
    return rows.checked(ids, size, out_of_range == "skip")


def offset_ids(offsets: Tensor, count: Any) -> Tensor:
    return _checked_ids_between(offsets, count, may_end_early=False)


def run_ids(offsets: Tensor, count: Any) -> Tensor:
    return _checked_ids_between(offsets, count, may_end_early=True)


def edge_ids(
    src: Tensor, dst: Tensor, num_src: Any, num_dst: Any, out_of_range: str
) -> tuple[Tensor, Tensor]:
    return _edges(group_ids(src, num_src, out_of_range), group_ids(dst, num_dst, out_of_range))


def bag_ids(
    ids: Tensor, offsets: Tensor, height: Any, padding_index: int | None, out_of_range: str
) -> tuple[Tensor, Tensor]:
    src = group_ids(ids, height, out_of_range)
    if padding_index is not None:
        padding = padding_index + height if padding_index < 0 else padding_index
        src = src.masked_fill(src == padding, -1)
    return _edges(src, offset_ids(offsets, ids.shape[0]))


def ordered_offsets(ids: Tensor, size: Any) -> Tensor:
    ids = rows.checked(ids, size, skip=True)
    keys = torch.where(ids < 0, ids + (size + 1), ids)  # skipped ids sort last
    return rows.assert_none(offsets_of(rows.counts(ids, size)), keys[1:] < keys[:-1], NOT_IN_ORDER)


def group_part(ids: Tensor, size: Any, skips: bool, name: str) -> Tensor:
    ids = rows.checked(ids, size, skips)
    if name == "ids":
        return ids
    if name in ("counts", "offsets"):
        counts = rows.counts(ids, size)
        return counts if name == "counts" else offsets_of(counts)
    # No two keys are equal, so any sort is stable.
    positions = rows.arange(ids.shape[0], ids)
    order = (torch.where(ids < 0, ids + (size + 1), ids) * ids.shape[0] + positions).argsort()
    return order if name == "order" else torch.zeros_like(order).scatter(0, order, positions)
