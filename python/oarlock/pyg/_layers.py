"""Each layer is the stock one with another `forward`. Pickles name these classes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import nn as stock
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import oarlock
from oarlock._adapter import DELEGATED
from oarlock._torch.private import may_have_hooks
from oarlock._torch.routing import route
from oarlock.pyg._edges import edges_for, normalized

_REDUCES = {
    stock.SumAggregation: "sum",
    stock.MeanAggregation: "mean",
    stock.MaxAggregation: "max",
    stock.MinAggregation: "min",
}
#: The fused path has not won on a GPU at any measured size. The benchmark lowers this.
_LEAST_EDGES_ON_A_GPU = math.inf
_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{stage}_forward{when}_hooks" for stage in _STAGES for when in ("", "_pre")]


def _has_hooks(module: Any) -> bool:
    return may_have_hooks(module) or "forward" in vars(module)


def _is_plain(linear: Any) -> bool:
    """Whether `addmm` may replace a call of this layer. An uninitialised lazy one has a hook."""
    return type(linear) is stock.Linear and not _has_hooks(linear)


def _linear(linear: Any, x: Tensor) -> Tensor:
    return oarlock.addmm(linear.bias, x, linear.weight.T) if _is_plain(linear) else linear(x)


def _aggregates_first(linear: Any, x: Tensor) -> bool:
    """A sum and a linear map commute, so aggregate at the width that reads less, with backward."""
    out_width, in_width = linear.weight.shape
    is_training = torch.is_grad_enabled()
    return in_width * (1 + (is_training and x.requires_grad)) <= out_width * (1 + is_training)


def _plus(result: Tensor, addend: Tensor | None, reduce: str = "sum") -> Tensor:
    """In place, unless the gradient of the reduction needs its result."""
    if addend is None:
        return result
    return result.add_(addend) if reduce in ("sum", "mean") else result + addend


def _pair(x: Any) -> tuple[Any, Any]:
    return (x[0], x[1]) if isinstance(x, tuple | list) else (x, x)


def _suits_device(edge_index: Tensor) -> bool:
    if edge_index.is_cuda and edge_index.shape[1] >= _LEAST_EDGES_ON_A_GPU:
        # Looking the edges up in the cache waits for the device, which stream capture forbids.
        return not (torch.is_autocast_enabled("cuda") or torch.cuda.is_current_stream_capturing())
    return edge_index.is_cpu and not torch.is_autocast_enabled("cpu")


class _Fused:
    aggr_module: Any

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """The stock class has its generated methods already."""

    @property
    def _reduce(self) -> Any:
        return _REDUCES.get(type(self.aggr_module))

    def _sizes(self: Any, x: Any, edge_index: Any, size: Any = None) -> tuple[int, int] | None:
        """The numbers of sources and destinations, or None if the call needs the stock path."""
        if torch.compiler.is_compiling():
            return None
        x_src, x_dst = _pair(x)
        is_supported = (
            type(edge_index) is Tensor
            and edge_index.layout == torch.strided
            and edge_index.dtype in (torch.int32, torch.int64)
            and edge_index.dim() == 2
            and edge_index.shape[0] == 2
            and _suits_device(edge_index)
            and all(
                isinstance(each, Tensor)
                and each.layout == torch.strided
                and each.dim() == 2
                and each.device == edge_index.device
                and each.is_floating_point()
                for each in ([x_src] if x_dst is None else [x_src, x_dst])
            )
            and route(x_src, x_dst) != DELEGATED
            and self._reduce is not None
            and not _has_hooks(self.aggr_module)
            and self.flow == "source_to_target"
            and self.node_dim in (0, -2)
            and not self.explain
            and not any(getattr(self, hooks) for hooks in _HOOKS)
        )
        if not is_supported:
            return None
        given_src, given_dst = size or (None, None)
        num_src = x_src.shape[0]
        num_dst = (num_src if given_dst is None else given_dst) if x_dst is None else x_dst.shape[0]
        agrees = given_src in (None, num_src) and given_dst in (None, num_dst)
        return (num_src, num_dst) if agrees else None


class GCNConv(_Fused, stock.GCNConv):  # type: ignore[misc]
    _cached_edge_index: Any

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        sizes = self._sizes(x, edge_index) if isinstance(x, Tensor) else None
        if sizes is None or not (
            edge_weight is None or _is_edge_weight(edge_weight, edge_index, x)
        ):
            return super().forward(x, edge_index, edge_weight)
        if self.normalize and self.cached and self._cached_edge_index is None:
            self._cached_edge_index = gcn_norm(
                edge_index, edge_weight, sizes[0], self.improved, self.add_self_loops, dtype=x.dtype
            )
        normalizes = self.normalize and self._cached_edge_index is None
        if self.normalize and not normalizes:  # the stock layer then ignores the edges given
            edge_index, edge_weight = self._cached_edge_index
        edges = edges_for(self, edge_index, *sizes)
        loops = normalizes and self.add_self_loops
        graph = edges.looped_graph if loops else edges.graph
        if normalizes and edge_weight is None:
            edge_weight = edges.gcn_weights(loops, torch.promote_types(x.dtype, torch.float32))
        elif normalizes and edge_weight is not None:
            if loops:
                edge_weight = edges.looped_weights(edge_weight, 2 if self.improved else 1)
            edge_weight = normalized(edge_weight, graph)

        reduce = self._reduce
        if reduce in ("sum", "mean") and _is_plain(self.lin) and _aggregates_first(self.lin, x):
            pooled = oarlock.aggregate(x, graph, reduce, edge_weight)
            return oarlock.addmm(self.bias, pooled, self.lin.weight.T)
        pooled = oarlock.aggregate(_linear(self.lin, x), graph, reduce, edge_weight)
        return _plus(pooled, self.bias, reduce)


def _is_edge_weight(weight: Tensor, edge_index: Tensor, x: Tensor) -> bool:
    return (weight.shape, weight.dtype, weight.device) == (edge_index.shape[1:], x.dtype, x.device)


class SAGEConv(_Fused, stock.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        sizes = self._sizes(x, edge_index, size)
        if sizes is None:
            return super().forward(x, edge_index, size)
        x_src, x_dst = _pair(x)
        if self.project:
            x_src = _linear(self.lin, x_src).relu()
        graph, reduce, left = edges_for(self, edge_index, *sizes).graph, self._reduce, self.lin_l
        right = self.lin_r if self.root_weight and x_dst is not None else None

        if not (_is_plain(left) and (right is None or _is_plain(right))):
            out = left(oarlock.aggregate(x_src, graph, reduce))
            out = out if right is None else out + right(x_dst)
        else:
            out = left.bias if right is None else oarlock.addmm(left.bias, x_dst, right.weight.T)
            if reduce in ("max", "min") or _aggregates_first(left, x_src):
                out = oarlock.addmm(out, oarlock.aggregate(x_src, graph, reduce), left.weight.T)
            else:
                projected = oarlock.addmm(None, x_src, left.weight.T)
                out = _plus(oarlock.aggregate(projected, graph, reduce), out)
        return F.normalize(out, dim=-1) if self.normalize else out


class GINConv(_Fused, stock.GINConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        sizes = self._sizes(x, edge_index, size)
        if sizes is None:
            return super().forward(x, edge_index, size)
        x_src, x_dst = _pair(x)
        out = oarlock.aggregate(x_src, edges_for(self, edge_index, *sizes).graph, self._reduce)
        if x_dst is not None:
            is_alike = x_dst.shape == out.shape and x_dst.dtype == self.eps.dtype == out.dtype
            add = out.addcmul_ if is_alike and self._reduce in ("sum", "mean") else out.addcmul
            out = add(x_dst, 1 + self.eps)
        return self.nn(out)


class GATConv(_Fused, stock.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        sizes = self._sizes(x, edge_index, size)
        x_src, x_dst = _pair(x)
        if (
            sizes is None
            or x_dst is None
            or edge_attr is not None
            or return_attention_weights is not None
        ):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        edges = edges_for(self, edge_index, *sizes)
        graph = edges.looped_graph if self.add_self_loops else edges.graph

        if self.lin is not None and x_src is x_dst:
            h_src = h_dst = _linear(self.lin, x_src)
        else:
            h_src = _linear(self.lin_src if self.lin is None else self.lin, x_src)
            h_dst = _linear(self.lin_dst if self.lin is None else self.lin, x_dst)
        logits = oarlock.gather(_scores(h_src, self.att_src), graph.src)
        logits += oarlock.gather(_scores(h_dst, self.att_dst), graph.dst)
        logits = F.leaky_relu(logits, self.negative_slope, inplace=self.negative_slope >= 0)
        attention = oarlock.segment_softmax(logits, graph.dst)
        if self.training and self.dropout > 0:
            # Drawn in the stock order, so that a seed drops the same edges.
            kept = F.dropout(torch.ones_like(attention), self.dropout, inplace=True)
            attention = attention * (edges.in_looped_order(kept) if self.add_self_loops else kept)

        heads = h_src.unflatten(1, (self.heads, self.out_channels))
        out = oarlock.aggregate(heads, graph, self._reduce, attention.unsqueeze(-1))
        shape = heads.shape[1:] if self.concat else (self.out_channels,)
        out, reduce = (out, self._reduce) if self.concat else (out.mean(1), "sum")
        if getattr(self, "res", None) is not None:
            out = _plus(out, _linear(self.res, x_dst).unflatten(1, shape), reduce)
        return _plus(out, None if self.bias is None else self.bias.view(shape), reduce).flatten(1)


def _scores(features: Tensor, vectors: Tensor) -> Tensor:
    """Each head's features times its vector, as a product with a block-diagonal matrix."""
    heads = vectors.shape[1]
    blocks = (
        vectors[0, :, :, None]
        * torch.eye(heads, dtype=vectors.dtype, device=vectors.device)[:, None, :]
    )
    return oarlock.addmm(None, features, blocks.flatten(0, 1))
