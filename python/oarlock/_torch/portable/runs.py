"""Products over runs of rows, as one batched product of tiles."""

from typing import Any

import torch
from torch import Tensor

from oarlock._plans import Groups
from oarlock._torch.plans import tensor_of
from oarlock._torch.portable import planning, rows
from oarlock._types import Attributes


def _lengths(runs: Groups) -> Tensor:
    offsets = planning.ordered_offsets(tensor_of(runs), runs.size)
    return offsets[1:] - offsets[:-1]


def _run_of_each_row(runs: Groups, count: Any) -> Tensor:
    return planning.ids_between(planning.offsets_of(_lengths(runs)), count)


class _Tiles:
    """Each tile has rows of one run, and is padded with zeros.

    A tile is a little longer than the mean run, so twice as many tiles as runs are always enough.
    A matrix for each row would take far more memory, and every matrix for every row far more time.
    """

    def __init__(self, runs: Groups, count: Any) -> None:
        lengths = _lengths(runs)
        offsets = planning.offsets_of(lengths)
        self.count = 2 * runs.size
        self.height = count // runs.size + 2  # tracers would specialise on a height of 1
        tile_offsets = planning.offsets_of((lengths + (self.height - 1)) // self.height)
        self.run_of_tile = planning.ids_between(tile_offsets, self.count)
        self.run_of_row = planning.ids_between(offsets, count)
        positions = rows.arange(count, lengths)
        moves = rows.take(tile_offsets * self.height - offsets, self.run_of_row)
        self._slot_of_row = (positions + moves).masked_fill(self.run_of_row < 0, -1)
        self._row_of_slot = (
            rows.scatter(positions + 1, self._slot_of_row, self.count * self.height) - 1
        )

    def pack(self, x: Tensor) -> Tensor:
        return rows.take(x, self._row_of_slot).reshape(self.count, self.height, x.shape[1])

    def unpack(self, tiles: Tensor) -> Tensor:
        return rows.take(tiles.flatten(0, 1), self._slot_of_row)


def segment_addmm(_: Any, runs: Groups, input: Tensor | None, x: Tensor, y: Tensor) -> Tensor:
    if rows.is_known_zero(runs.size):
        return x.new_zeros((x.shape[0], y.shape[2]))
    tiles = _Tiles(runs, x.shape[0])
    result = tiles.unpack(torch.bmm(tiles.pack(x), rows.take(y, tiles.run_of_tile)))
    if input is None:
        return result
    return result + rows.take(input.expand(y.shape[0], y.shape[2]), tiles.run_of_row)


def segment_outer(_: Any, runs: Groups, __: None, x: Tensor, y: Tensor) -> Tensor:
    if rows.is_known_zero(runs.size):
        return x.new_zeros((0, x.shape[1], y.shape[1]))
    tiles = _Tiles(runs, x.shape[0])
    products = rows.widened(torch.bmm(tiles.pack(x).transpose(1, 2), tiles.pack(y)), x.dtype)
    return rows.scatter(products, tiles.run_of_tile, runs.size).to(x.dtype)


def run_sums(attrs: Attributes, runs: Groups, x: Tensor) -> Tensor:
    dtype = getattr(torch, attrs["dtype"])
    sums = rows.scatter(rows.widened(x, dtype), _run_of_each_row(runs, x.shape[0]), runs.size)
    return sums.to(dtype)


def run_spread(_: Any, runs: Groups, x: Tensor, like: Tensor) -> Tensor:
    return rows.take(x, _run_of_each_row(runs, like.shape[0])).to(like.dtype)
