"""Drop-ins for PyTorch's embedding modules, with its parameters and `state_dict`.

Importing this also registers `torch.ops.oarlock`, which a saved program needs before it loads.
"""

import math

import torch
from torch import Tensor

import oarlock
from oarlock._torch.checks import can_read_values, without_negatives

__all__ = ["Embedding", "EmbeddingBag"]

#: No size has yet been measured at which these modules win there. `bench/gpu.py` lifts this.
_LEAST_IDS_ON_A_GPU = math.inf


def _is_covered(module: "Embedding | EmbeddingBag", input: Tensor) -> bool:
    return (
        (input.is_cpu or (input.is_cuda and input.numel() >= _LEAST_IDS_ON_A_GPU))
        and not input.is_nested
        and input.dtype in (torch.int32, torch.int64)
        and not module.scale_grad_by_freq
    )


def _limit_norms(module: "Embedding | EmbeddingBag", input: Tensor) -> None:
    if module.max_norm is not None:
        torch.embedding_renorm_(
            module.weight.detach(), input.contiguous(), module.max_norm, module.norm_type
        )


class Embedding(torch.nn.Embedding):
    """`torch.nn.Embedding`, with a repeatable gradient whose sparse form is coalesced."""

    def forward(self, input: Tensor) -> Tensor:
        if not _is_covered(self, input):
            return super().forward(input)
        ids = without_negatives(input, self.num_embeddings, "Embedding: input")
        _limit_norms(self, ids)
        rows = oarlock.gather(self.weight, ids, sparse_grad=self.sparse)
        if self.padding_idx is None or not rows.requires_grad:
            return rows
        return torch.where(
            (ids.contiguous() == self.padding_idx).unsqueeze(-1), rows.detach(), rows
        )


class EmbeddingBag(torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`, likewise. With "max", tied rows share the gradient."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = per_sample_weights
        is_well_formed = (
            (input.dim() == 2 if offsets is None else input.dim() == offsets.dim() == 1)
            and (weights is None or (self.mode == "sum" and weights.shape == input.shape))
            and self.mode in ("sum", "mean", "max")
        )
        if not (_is_covered(self, input) and is_well_formed):
            return super().forward(input, offsets, weights)  # which also raises PyTorch's errors
        ids, has_spare_bag = input.flatten(), False
        if offsets is None:
            offsets = torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
        elif self.include_last_offset and can_read_values(offsets) and offsets.numel() > 0:
            ids = ids[: max(0, int(offsets[-1]))]  # PyTorch lets the last bag end early
        else:
            offsets = torch.cat([offsets, offsets.new_full((1,), ids.shape[0])])
            has_spare_bag = self.include_last_offset  # which takes the ids after such an end
        _limit_norms(self, ids)
        weights = None if weights is None else weights.flatten()[: ids.shape[0]]
        bags = oarlock.embedding_bag(
            self.weight,
            ids,
            offsets,
            self.mode,  # type: ignore[arg-type]
            weights,
            self.padding_idx,
            self.sparse,
        )
        return bags[:-1] if has_spare_bag else bags
