"""A cache of the plans of an `edge_index`. Each layer keeps alive the edges of its last call.

Edges are recognised by their values. A tensor's identity and version would miss writes through
`.data` or NumPy.
"""

import functools
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

import oarlock
from oarlock import _native
from oarlock._adapter import NUMPY
from oarlock._torch import TORCH


def _wrap(built: _native.Graph) -> oarlock.Graph:
    """With NumPy's adapter, since PyTorch's would keep a second copy of the ids for tracing."""
    return object.__new__(oarlock.Graph)._set_native(built, NUMPY)


def _stream_of(edge_index: Tensor) -> Any:
    return torch.cuda.current_stream(edge_index.device) if edge_index.is_cuda else None


#: Cached tensors outlive the call, and inference tensors cannot be saved for a backward pass.
_outside_inference_mode = torch.inference_mode(False)


class Edges:
    """One `edge_index` and its plans. On a GPU it is valid only on the stream that made it."""

    @_outside_inference_mode
    def __init__(self, edge_index: Tensor, num_src: int, num_dst: int) -> None:
        self.sizes = num_src, num_dst
        self.count = edge_index.shape[1]
        self._device_and_stream = edge_index.device, _stream_of(edge_index)
        least, most = map(int, torch.aminmax(edge_index)) if self.count > 0 else (0, 0)
        fits = least >= -(2**31) and max(most, num_src + self.count) < 2**31
        self.ends = edge_index.new_empty((2, self.count), dtype=torch.int32 if fits else torch.long)
        self.ends.copy_(edge_index)
        self._gcn_weights: dict[Any, Tensor] = {}

    def matches(self, edge_index: Tensor, num_src: int, num_dst: int) -> bool:
        if (self.count, *self.sizes) != (edge_index.shape[1], num_src, num_dst):
            return False
        if self._device_and_stream != (edge_index.device, _stream_of(edge_index)):
            return False
        step = self.count // 16 + 1
        # Comparing a sample rejects most mismatches early. On a GPU it would only add a sync.
        if edge_index.is_cpu and not torch.equal(self.ends[:, ::step], edge_index[:, ::step]):
            return False
        return _native.same_integers(self.ends, edge_index)

    def _build(self, ends: Tensor) -> oarlock.Graph:
        return _wrap(_native.make_graph(ends[0], ends[1], *self.sizes, "raise"))

    @functools.cached_property
    def graph(self) -> oarlock.Graph:
        return self._build(self.ends)

    def _looped_ends(self) -> Tensor:
        """As PyTorch Geometric orders them: the other edges, then a loop at each node."""
        src, dst = self.ends
        # A self-loop at a node that does not exist is kept, so that it raises.
        is_other = (src != dst) | (src < 0) | (src >= min(self.sizes))
        others = self.ends if is_other.all() else oarlock.gather(self.ends, _nonzero(is_other), 1)
        nodes = torch.arange(min(self.sizes), dtype=others.dtype, device=others.device)
        return torch.cat([others, nodes.expand(2, -1)], dim=1)

    @functools.cached_property
    @_outside_inference_mode
    def _looped(self) -> tuple[oarlock.Graph, Tensor]:
        built, order = self._build(self._looped_ends())._plan.sorted(TORCH)
        return _wrap(built), order.to(self.ends.dtype)

    @property
    def looped_graph(self) -> oarlock.Graph:
        """With one self-loop at each node, in destination order."""
        return self._looped[0]

    def in_looped_order(self, values: Tensor) -> Tensor:
        """Permutes per-edge values from the order of `_looped_ends` to that of `looped_graph`."""
        return oarlock.gather(values, self._looped[1], out_of_range="defer")

    @functools.cached_property
    @_outside_inference_mode
    def _origins(self) -> Tensor:
        """For each edge of `looped_graph`, its position in `edge_index`, or `count` if added."""
        is_loop = self.ends[0] == self.ends[1]
        given_loops = _nonzero(is_loop)
        loops = given_loops.new_full((min(self.sizes),), self.count)
        loops = oarlock.scatter(loops, self.ends[0][given_loops], given_loops)
        return self.in_looped_order(torch.cat([_nonzero(~is_loop), loops])).to(self.ends.dtype)

    def looped_weights(self, weights: Tensor, fill: float) -> Tensor:
        padded = oarlock.pad(weights, [(0, 1)], fill)
        return oarlock.gather(padded, self._origins, out_of_range="defer")

    def gcn_weights(self, loops: bool, dtype: torch.dtype) -> Tensor:
        """`normalized` for weights of 1."""
        if (loops, dtype) not in self._gcn_weights:
            with torch.inference_mode(False):
                graph = self.looped_graph if loops else self.graph
                ones = self.ends.new_ones((), dtype=dtype).expand(graph.num_edges)
                self._gcn_weights[loops, dtype] = normalized(ones, graph)
        return self._gcn_weights[loops, dtype]


def _nonzero(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def normalized(weights: Tensor, graph: oarlock.Graph) -> Tensor:
    """Divided by the square roots of both ends' weighted degrees."""
    scales = oarlock.segment_reduce(weights, graph.dst).pow(-0.5)
    scales = scales.masked_fill(scales == torch.inf, 0)
    return oarlock.gather(scales, graph.src).mul_(weights).mul_(oarlock.gather(scales, graph.dst))


_last_edges: weakref.WeakKeyDictionary[torch.nn.Module, Edges] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def edges_for(layer: torch.nn.Module, edge_index: Tensor, num_src: int, num_dst: int) -> Edges:
    """The layers of a model mostly see the same edges, and then share their plans."""
    with _lock:
        known = dict.fromkeys(_last_edges.values())
    edges = next((each for each in known if each.matches(edge_index, num_src, num_dst)), None)
    edges = edges or Edges(edge_index, num_src, num_dst)
    with _lock:
        _last_edges[layer] = edges
    return edges
