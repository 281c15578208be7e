"""Drop-ins for PyTorch's embedding modules, with its parameters and `state_dict`.

Importing this also registers `torch.ops.oarlock`, which a saved program needs before it loads.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]
from torch.nn import functional

import oarlock
from oarlock._torch.private import is_exporting
from oarlock._torch.routing import can_read_values, without_negatives

__all__ = ["Embedding", "EmbeddingBag"]

#: These modules have not beaten PyTorch's on a GPU at any measured size. `bench/gpu.py` lowers
#: this.
_LEAST_IDS_ON_A_GPU = math.inf


def _is_supported(module: "Embedding | EmbeddingBag", input: Tensor) -> bool:
    return (
        (input.is_cpu or (input.is_cuda and input.numel() >= _LEAST_IDS_ON_A_GPU))
        and not input.is_nested
        and input.dtype in (torch.int32, torch.int64)
        and not module.scale_grad_by_freq
        and not is_tracing()  # TorchScript is for running without Python, and so without Oarlock
    )


def _renorm(module: "Embedding | EmbeddingBag", input: Tensor) -> None:
    if module.max_norm is not None:
        torch.embedding_renorm_(
            module.weight.detach(), input.contiguous(), module.max_norm, module.norm_type
        )


def _embed(module: "Embedding", input: Tensor) -> Tensor:
    ids = without_negatives(input, module.num_embeddings, "Embedding: input")
    _renorm(module, ids)
    rows = oarlock.gather(module.weight, ids, sparse_grad=module.sparse)
    if module.padding_idx is None or not rows.requires_grad:
        return rows
    return torch.where((ids.contiguous() == module.padding_idx).unsqueeze(-1), rows.detach(), rows)


def _is_well_formed(
    module: "EmbeddingBag", input: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> bool:
    return (
        (input.dim() == 2 if offsets is None else input.dim() == offsets.dim() == 1)
        and (weights is None or (module.mode == "sum" and weights.shape == input.shape))
        and module.mode in ("sum", "mean", "max")
    )


def _pool(module: "EmbeddingBag", ids: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    table, padding = module.weight, module.padding_idx
    mode: Any = module.mode
    if module.max_norm is not None:
        ids = without_negatives(ids, module.num_embeddings, "EmbeddingBag: input")
        _renorm(module, ids)
        trained = table if mode == "max" else weights
        if trained is not None and trained.requires_grad and torch.is_grad_enabled():
            # The backward pass reads the rows, which the next call may renormalise in place first.
            # So the bags are made from a copy.
            rows = oarlock.gather(table, ids, sparse_grad=module.sparse)
            positions = torch.arange(ids.shape[0], device=ids.device)
            if padding is not None:
                positions = positions.masked_fill(ids == padding, -1)
            return oarlock.embedding_bag(
                rows, positions, offsets, mode, weights, out_of_range="skip"
            )
    return oarlock.embedding_bag(table, ids, offsets, mode, weights, padding, module.sparse)


def _embed_bags(
    module: "EmbeddingBag", input: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> Tensor:
    ids, has_extra_bag = input.flatten(), False
    if offsets is None:
        offsets = torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
    elif module.include_last_offset and can_read_values(offsets) and offsets.numel() > 0:
        ids = ids[: max(0, int(offsets[-1]))]  # PyTorch lets the last bag end early
    else:
        offsets = torch.cat([offsets, offsets.new_full((1,), ids.shape[0])])
        has_extra_bag = module.include_last_offset  # it absorbs any ids past the last offset
    weights = None if weights is None else weights.flatten()[: ids.shape[0]]
    bags = _pool(module, ids, offsets, weights)
    return bags[:-1] if has_extra_bag else bags


# TorchScript skips a branch under a bare `if not is_scripting()`, and cannot call `super()`.


class Embedding(torch.nn.Embedding):
    """`torch.nn.Embedding`, with a repeatable gradient whose sparse form is coalesced."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():  # noqa: SIM102
            # `run_decompositions` drops the `detach` that keeps gradient from the padding row.
            if _is_supported(self, input) and (self.padding_idx is None or not is_exporting()):
                return _embed(self, input)
        return functional.embedding(
            input,
            self.weight,
            padding_idx=self.padding_idx,
            max_norm=self.max_norm,
            norm_type=self.norm_type,
            scale_grad_by_freq=self.scale_grad_by_freq,
            sparse=self.sparse,
        )


class EmbeddingBag(torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`, likewise. With "max", tied rows share the gradient."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = per_sample_weights
        if not is_scripting():  # noqa: SIM102
            if _is_supported(self, input) and _is_well_formed(self, input, offsets, weights):
                return _embed_bags(self, input, offsets, weights)
        if offsets is not None and self.include_last_offset and (is_scripting() or is_tracing()):
            # The last bag may end early, but some of PyTorch's kernels would read on.
            input = input[: offsets[-1]]
            weights = None if weights is None else weights[: offsets[-1]]
        return functional.embedding_bag(  # which also raises PyTorch's errors
            input,
            self.weight,
            offsets,
            max_norm=self.max_norm,
            norm_type=self.norm_type,
            scale_grad_by_freq=self.scale_grad_by_freq,
            mode=self.mode,
            sparse=self.sparse and self.mode != "max",  # PyTorch refuses the two together
            per_sample_weights=weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
