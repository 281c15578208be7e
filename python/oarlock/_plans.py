"""Plans: indices that are checked and grouped once.

A plan that PyTorch traces has no native part, only its ids as a tensor. `_torch.plans` finds or
rebuilds the native part from that tensor when a kernel needs it.
"""

import pickle
import sys
from typing import Any, TypeAlias

from oarlock import _native
from oarlock._adapter import NUMPY, Adapter, is_tensor_of
from oarlock._device_array import adapter_on
from oarlock._engine import are_traced, is_tracing, traced_plans
from oarlock._types import Integers, OutOfRange

_TORCH_LAYOUTS = ("torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc")


def _adapter_of(*arrays: Integers) -> Adapter:
    adapters = filter(None, map(_native.adapter_of, arrays))
    return next((adapter for adapter in adapters if adapter is not NUMPY), NUMPY)


class _ByValue:
    """Pickles as its array does under plain `pickle`, whichever pickler it meets."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.array),)


def _for_pickle(array: Any) -> Any:
    """PyTorch sends a tensor to a starting process as a file descriptor of shared memory.

    That closes with the tensor, so with this temporary one it would be gone before the start.
    """
    context = sys.modules.get("multiprocessing.context")
    is_spawning = context is not None and context.get_spawning_popen() is not None
    return _ByValue(array) if is_spawning else array


def _sparse_indices(matrix: Any) -> tuple[str, Any, Any]:
    """ "csr" or "csc" with the offsets and the indices, or "coo" with the rows and the columns."""
    layout = str(matrix.layout) if is_tensor_of("torch", matrix) else None
    if not (hasattr(matrix, "tocoo") or layout in _TORCH_LAYOUTS):
        raise TypeError(
            "Graph.from_sparse: matrix must be a SciPy sparse matrix, or a PyTorch tensor in COO, "
            f"CSR or CSC layout, but it is a {layout or type(matrix).__name__}"
        )
    if matrix.ndim != 2 or (layout is not None and matrix.dense_dim() != 0):
        raise ValueError(
            f"Graph.from_sparse: matrix needs just 2 sparse axes, not {list(matrix.shape)}"
        )
    if layout == "torch.sparse_csr":
        return "csr", matrix.crow_indices(), matrix.col_indices()
    if layout == "torch.sparse_csc":
        return "csc", matrix.ccol_indices(), matrix.row_indices()
    if layout is not None:
        rows, columns = matrix.detach().coalesce().indices()
        return "coo", rows, columns
    if matrix.format in ("csr", "csc"):
        return matrix.format, matrix.indptr, matrix.indices[: matrix.nnz]
    entries = matrix.tocoo()
    return "coo", entries.row, entries.col


class Groups:
    """Positions grouped by id. It is accepted wherever 1-d ids or a 1-d index are.

    It is immutable and owns a copy of its ids. The arrays that it gives out are int64 copies, of
    the framework that its ids came from.

    >>> groups = oarlock.Groups([2, 0, 2], size=3)
    >>> groups.order, groups.offsets
    (array([1, 0, 2]), array([0, 1, 1, 3]))
    >>> oarlock.segment_reduce(np.array([1, 10, 100]), groups)
    array([ 10,   0, 101])
    """

    _adapter: Adapter = NUMPY
    _size: int
    _skips: bool
    _built: _native.Groups | None = None
    _torch_ids: Any = None
    _extent: Any = None
    #: `_torch_ids`, made on first need if the plan was built from another framework's arrays.
    _torch_ids_input: Any = _native.torch_ids_property

    def __init__(
        self, ids: Integers, size: int | None = None, out_of_range: OutOfRange = "raise"
    ) -> None:
        """`ids` is `[n]`, in `[0, size)`. The default `size` is one more than the largest."""
        if are_traced(ids):
            traced_plans().init_groups(self, ids, size, out_of_range)
        else:
            self._set_native(_native.make_groups(ids, size, out_of_range), _adapter_of(ids))
            self._adapter.adopt_plan(self)

    @classmethod
    def from_offsets(cls, offsets: Integers) -> "Groups":
        """Group `g` has the positions from `offsets[g]` up to `offsets[g + 1]`.

        `offsets` is `[size + 1]`.

        >>> oarlock.Groups.from_offsets([0, 2, 2, 3]).counts
        array([2, 0, 1])
        """
        if are_traced(offsets):
            return traced_plans().groups_from_offsets(offsets)
        return cls._from_native(_native.groups_from_offsets(offsets), _adapter_of(offsets))

    def _set_native(self, built: _native.Groups, adapter: Adapter) -> "Groups":
        self._built, self._adapter, self._size, self._skips = (
            built,
            adapter,
            built.size,
            built.skips,
        )
        return self

    @classmethod
    def _from_native(cls, built: _native.Groups, adapter: Adapter) -> "Groups":
        groups = object.__new__(cls)._set_native(built, adapter)
        adapter.adopt_plan(groups)
        return groups

    @property
    def _plan(self) -> _native.Groups:
        if self._built is not None:
            return self._built
        return traced_plans().native_groups(self._torch_ids, self._size, self._skips)

    def _make_torch_ids(self) -> Any:
        self._torch_ids = traced_plans().ids_with_plan(self._plan)
        return self._torch_ids

    def _part(self, name: str) -> Any:
        if self._built is None or is_tracing():
            return traced_plans().group_part(self, name)
        return getattr(self._built, name)(self._adapter)

    @property
    def size(self) -> int:
        """The number of groups."""
        return self._size

    @property
    def num_positions(self) -> int:
        """The number of ids, skipped ones included."""
        if self._built is None:
            return self._torch_ids.shape[0]
        return self._torch_ids_input.shape[0] if is_tracing() else self._built.num_positions

    @property
    def device(self) -> str:
        return self._plan.device

    @property
    def ids(self) -> Any:
        """The group of each position; -1 where it was skipped."""
        return self._part("ids")

    @property
    def order(self) -> Any:
        """The positions, stably sorted by group; skipped ones come last."""
        return self._part("order")

    @property
    def position(self) -> Any:
        """The inverse of `order`."""
        return self._part("position")

    @property
    def offsets(self) -> Any:
        """Where each group starts in `order`, and where the last one ends."""
        return self._part("offsets")

    @property
    def counts(self) -> Any:
        return self._part("counts")

    def to(self, device: Any) -> "Groups":
        if str(device) == self.device:
            return self
        return self._from_native(self._plan.to(str(device)), adapter_on(device, self._adapter))

    def prepare_backward(self) -> None:
        """Builds now what a backward pass would build on first need."""
        if not is_tracing():
            self._plan.prepare_backward(self._adapter)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._plan.from_offsets:
            return Groups.from_offsets, (_for_pickle(self.offsets),)
        return Groups, (_for_pickle(self.ids), self.size, "skip" if self._skips else "raise")

    def __repr__(self) -> str:
        return f"<Groups of {self.num_positions} positions in {self.size} groups>"


#: Wherever a 1-d index, ids or offsets are taken, so is a `Groups`.
Ids: TypeAlias = Integers | Groups


class Graph:
    """A plan for the edges `src[e] -> dst[e]`. Like `Groups`, it is immutable.

    >>> graph = oarlock.Graph([0, 1, 1], [2, 2, 0], num_src=3)
    >>> graph.dst.counts, graph.reversed().dst.counts
    (array([1, 0, 2]), array([1, 2, 0]))
    """

    _src: Groups
    _dst: Groups
    _built: _native.Graph | None = None

    def __init__(
        self,
        src: Integers,
        dst: Integers,
        num_src: int,
        num_dst: int | None = None,
        out_of_range: OutOfRange = "raise",
    ) -> None:
        """`src` and `dst` are `[E]`. The default `num_dst` is `num_src`.

        With "skip", an edge with a bad end is absent.
        """
        if are_traced(src, dst):
            traced_plans().init_graph(self, src, dst, num_src, num_dst, out_of_range)
        else:
            built = _native.make_graph(src, dst, num_src, num_dst, out_of_range)
            self._set_native(built, _adapter_of(src, dst))

    @classmethod
    def from_csr(
        cls, offsets: Integers, src: Integers, num_src: int, out_of_range: OutOfRange = "raise"
    ) -> "Graph":
        """Destination `d` has the edges from `offsets[d]` up to `offsets[d + 1]`.

        `offsets` is `[num_dst + 1]`, and `src` is `[E]`.
        """
        if are_traced(offsets, src):
            # `len` of a tensor would fix a dynamic size.
            count = src.shape[0] if hasattr(src, "shape") else len(src)  # type: ignore[arg-type]
            rows = traced_plans().groups_from_offsets(offsets, count)
            return Graph(src, rows._torch_ids, num_src, rows.size, out_of_range)
        built = _native.graph_from_csr(offsets, src, num_src, out_of_range)
        return object.__new__(cls)._set_native(built, _adapter_of(offsets, src))

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Any,
        num_src: int,
        num_dst: int | None = None,
        out_of_range: OutOfRange = "raise",
    ) -> "Graph":
        """`edge_index` is `[2, E]`: the sources, then the destinations, as in PyTorch Geometric.

        >>> oarlock.Graph.from_edge_index([[0, 1], [2, 2]], 3)
        <Graph of 2 edges from 3 nodes to 3>
        """
        is_list = isinstance(edge_index, (list, tuple))
        shape = [len(edge_index), "E"] if is_list else list(getattr(edge_index, "shape", ()))
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"Graph.from_edge_index: edge_index must be [2, E], but it is {shape}")
        return cls(edge_index[0], edge_index[1], num_src, num_dst, out_of_range)

    @classmethod
    def from_sparse(cls, matrix: Any) -> "Graph":
        """The graph of a PyTorch or SciPy sparse matrix of `[num_dst, num_src]`.

        Each stored entry is an edge from its column to its row, so that
        `aggregate(x, graph, weight=values)` is `matrix @ x`. For CSR, CSC and SciPy's COO, `values`
        is `matrix.values()` or `matrix.data`. For PyTorch's COO it is `matrix.coalesce().values()`,
        and for SciPy's other formats `matrix.tocoo().data`.
        """
        layout, first, second = _sparse_indices(matrix)
        num_dst, num_src = matrix.shape
        if layout == "csr":
            return cls.from_csr(first, second, num_src)
        if layout == "csc":
            return cls.from_csr(first, second, num_dst).reversed()
        return cls(second, first, num_src, num_dst)

    def _set_native(self, built: _native.Graph, adapter: Adapter) -> "Graph":
        self._built = built
        self._src = object.__new__(Groups)._set_native(built.src, adapter)
        self._dst = object.__new__(Groups)._set_native(built.dst, adapter)
        adapter.adopt_plan(self)
        return self

    @classmethod
    def _between(cls, src: Groups, dst: Groups) -> "Graph":
        graph = object.__new__(cls)
        graph._src, graph._dst = src, dst
        return graph

    @property
    def _plan(self) -> _native.Graph:
        if self._built is not None:
            return self._built
        return traced_plans().native_graph(
            self._src._torch_ids, self._dst._torch_ids, self.num_src, self.num_dst
        )

    @property
    def src(self) -> Groups:
        """The edges grouped by source. It shares this plan's work."""
        return self._src

    @property
    def dst(self) -> Groups:
        """The edges grouped by destination. It shares this plan's work."""
        return self._dst

    @property
    def num_src(self) -> int:
        return self._src.size

    @property
    def num_dst(self) -> int:
        return self._dst.size

    @property
    def num_edges(self) -> int:
        return self._dst.num_positions

    @property
    def device(self) -> str:
        return self._dst.device

    def reversed(self) -> "Graph":
        """Every edge turned around. It shares this plan's work."""
        graph = self._between(self._dst, self._src)
        if not is_tracing() and self._built is not None:
            graph._built = self._built.reversed()
        return graph

    def sorted(self) -> tuple["Graph", Any]:
        """The graph in destination order, and for each of its edges the number that it has here."""
        if is_tracing() or self._built is None:
            order = self._dst.order
            src, dst = (traced_plans().tensor_of(ends)[order] for ends in (self._src, self._dst))
            return Graph(src, dst, *self._sizes_and_mode()), order
        built, order = self._built.sorted(self._dst._adapter)
        return object.__new__(Graph)._set_native(built, self._dst._adapter), order

    def to(self, device: Any) -> "Graph":
        if str(device) == self.device:
            return self
        adapter = adapter_on(device, self._dst._adapter)
        return object.__new__(Graph)._set_native(self._plan.to(str(device)), adapter)

    def prepare_backward(self) -> None:
        """Builds now what a backward pass would build on first need."""
        if not is_tracing():
            self._plan.prepare_backward(self._dst._adapter)

    def _sizes_and_mode(self) -> tuple[int, int, OutOfRange]:
        return self.num_src, self.num_dst, "skip" if self._dst._skips else "raise"

    def __reduce__(self) -> tuple[Any, ...]:
        ends = _for_pickle(self._src.ids), _for_pickle(self._dst.ids)
        return Graph, (*ends, *self._sizes_and_mode())

    def __repr__(self) -> str:
        return f"<Graph of {self.num_edges} edges from {self.num_src} nodes to {self.num_dst}>"
