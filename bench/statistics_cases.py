"""Variances, counts, running sums and batched products, in every spelling that the peers have."""

from typing import Any

import numpy as np
import paddle
import torch
from torch import Tensor

import oarlock
from workload import Workload, indices, sum_by, values


def variance(shape: tuple[int, ...], axis: int | None, grad: bool = False) -> Workload:
    def two_passes(x: Tensor) -> Tensor:
        return (x - x.mean(axis, keepdim=True)).square().mean(axis)

    return Workload(
        (values(shape),),
        lambda x: oarlock.var(x, axis),
        {"var": lambda x: x.var(axis, correction=0), "two passes": two_passes},
        {"var": lambda x: np.var(x, axis)},
        {"var": lambda x: paddle.var(x, axis, unbiased=False)},
        gradients=(0,) if grad else (),
    )


def segment_variance(count: int, groups: int, width: int, grad: bool = False) -> Workload:
    def two_passes(x: Tensor, ids: Tensor) -> Tensor:
        counts = torch.bincount(ids, minlength=groups).clamp(min=1)[:, None]
        deviations = x - (sum_by(ids, x, groups) / counts).index_select(0, ids)
        return sum_by(ids, deviations.square(), groups) / counts

    return Workload(
        (values((count, width)), indices(count, groups)),
        lambda x, ids: oarlock.segment_reduce(x, ids, "var", groups),
        {"two passes": two_passes},
        gradients=(0,) if grad else (),
    )


def segment_count(count: int, groups: int) -> Workload:
    ids = indices(count, groups)
    return Workload(
        (ids,),
        lambda ids: oarlock.segment_reduce(ids, ids, "count", groups),
        {
            "bincount": lambda ids: torch.bincount(ids, minlength=groups),
            "scatter": lambda ids: sum_by(ids, ids.new_ones(()).expand(count), groups),
        },
        {"bincount": lambda ids: np.bincount(ids, minlength=groups)},
    )


def segment_cumsum(count: int, groups: int, width: int, pattern: str = "uniform") -> Workload:
    def in_order(x: Tensor, ids: Tensor) -> Tensor:
        """One cumsum, less its value before each group. In float32 that would lose the digits."""
        sums = torch.cat([x.new_zeros(1, width), x]).cumsum(0, dtype=torch.float64)
        counts = torch.bincount(ids, minlength=groups)
        return (sums[1:] - sums[counts.cumsum(0) - counts].index_select(0, ids)).to(x.dtype)

    def by_sorting(x: Tensor, ids: Tensor) -> Tensor:
        ids, order = ids.sort(stable=True)
        return torch.empty_like(x).index_copy_(0, order, in_order(x.index_select(0, order), ids))

    return Workload(
        (values((count, width)), indices(count, groups, pattern)),
        lambda x, ids: oarlock.segment_cumsum(x, ids, groups),
        {"cumsum": in_order if pattern == "sorted" else by_sorting},
    )


def batched_addmm(
    batch: int, m: int, k: int, n: int, vmap: bool = False, grad: bool = False
) -> Workload:
    def maybe_mapped(function: Any) -> Any:
        return torch.vmap(function, (None, 0, 0)) if vmap else function

    return Workload(
        (values((n,)), values((batch, m, k)), values((batch, k, n))),
        maybe_mapped(oarlock.addmm),
        {"baddbmm": maybe_mapped(torch.addmm) if vmap else torch.baddbmm},
        {} if vmap else {"matmul": lambda bias, x, y: np.add(product := x @ y, bias, out=product)},
        gradients=(0, 1, 2) if grad else (),
        operations=2 * batch * m * k * n * (3 if grad else 1),
    )
