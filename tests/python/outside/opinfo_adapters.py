"""PyTorch's operators written with ours, under their names in OpInfo."""

import functools

import torch

import oarlock
import oarlock.torch

REDUCTIONS = {None: "assign", "add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def _lifted(adapter):
    """PyTorch lets a 0-d tensor have an axis 0. We do not, as NumPy does not."""

    def run(x, *arguments, **options):
        result = adapter(torch.atleast_1d(x), *arguments, **options)
        return result.reshape(()) if x.dim() == 0 else result

    return run


def _leading(x, shape, whole_axis=None):
    """PyTorch's index may be shorter than its operands, where ours broadcasts."""
    axes = [i for i in range(x.dim()) if whole_axis is None or i != whole_axis % x.dim()]
    return axes, [0] * len(axes), [shape[i] for i in axes]


def gather(x, dim, index):
    if index.numel() == 0:  # PyTorch then ignores its rank
        return oarlock.gather(x.flatten(), index)
    table, wide = torch.atleast_1d(x, index)
    part = oarlock.slice(table, *_leading(table, wide.shape, dim))
    return oarlock.take_along_axis(part, wide, dim).reshape(index.shape)


@_lifted
def scatter(x, dim, index, source, reduce=None, include_self=True):
    index, how = torch.atleast_1d(index), REDUCTIONS.get(reduce, reduce)
    if isinstance(source, torch.Tensor):
        source = torch.atleast_1d(source)
        source = oarlock.slice(source, *_leading(source, index.shape))
    region = _leading(x, index.shape, dim)
    part = oarlock.put_along_axis(oarlock.slice(x, *region), index, source, dim, how, include_self)
    return oarlock.slice_assign(x, part, *region)


@_lifted
def index_reduce(x, dim, index, source, reduce=None, include_self=True):
    return oarlock.scatter(x, index, source, dim, REDUCTIONS.get(reduce, reduce), include_self)


def index_add(x, dim, index, source, alpha=1):
    return index_reduce(x, dim, index, source * alpha, "add")


def index_put(x, indices, values, accumulate=False):
    (first, *_) = indices
    index = first.nonzero() if first.dtype == torch.bool else torch.stack(indices, -1)
    return oarlock.scatter_nd(x, index, values, "sum" if accumulate else "assign")


def take_along_dim(x, index, dim=None):
    if dim is None:
        return oarlock.take_along_axis(x.flatten(), index.flatten(), 0)
    return oarlock.take_along_axis(x, index, dim)


def slice_(x, dim=0, start=None, end=None, step=1):
    return oarlock.slice(x, [dim], [start], [end], [step])


def narrow(x, dim, start, length):
    start = int(start) + (x.shape[dim] if start < 0 else 0)
    return slice_(x, dim, start, start + length)


def select(x, dim, index):
    return oarlock.slice(x, [dim], [index], [index + 1 or None], decrease_axes=[dim])


def slice_scatter(x, source, dim, start, end, step):
    return oarlock.slice_assign(x, source, [dim], [start], [end], [step])


def constant_pad_nd(x, pad, value=0):
    """A negative amount crops, which here is the job of `slice`."""
    amounts = [(0, 0)] * (x.dim() - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    value = torch.tensor(value, dtype=torch.float64).to(x.dtype).item()
    padded = oarlock.pad(x, [(max(a, 0), max(b, 0)) for a, b in amounts], value)
    starts, ends = [max(-a, 0) for a, _ in amounts], [b if b < 0 else None for _, b in amounts]
    return oarlock.slice(padded, list(range(x.dim())), starts, ends)


def reduction(name, x, dim=None, keepdim=False, **options):
    """To PyTorch an empty list of axes is all of them, except in `all` and `any`."""
    is_whole = x.dim() == 0 or (dim == () and name not in ("all", "any"))
    return getattr(oarlock, name)(x, None if is_whole else dim, keepdim, **options)


@_lifted
def softmax(x, dim):
    return oarlock.segment_softmax(x, torch.zeros(x.shape[dim], dtype=torch.int64), 1, dim)


def segment_reduce(x, reduce, *, axis, initial, unsafe, lengths=None, offsets=None):
    """PyTorch has offsets for each leading position, and joins `initial` to every group."""
    if axis > 0:
        key, each = ("lengths", lengths) if offsets is None else ("offsets", offsets)
        options = {"axis": axis - 1, "initial": initial, "unsafe": unsafe}
        rows = zip(x, each, strict=True)
        return torch.stack([segment_reduce(a, reduce, **options, **{key: b}) for a, b in rows])
    if offsets is None:
        offsets = oarlock.pad(lengths.cumsum(0), [(1, 0)])
    groups = oarlock.Groups.from_offsets(offsets)
    x = slice_(x, end=groups.num_positions)  # its offsets may end early
    if reduce == "mean":
        counts = groups.counts.clamp(min=1).reshape(-1, *[1] * (x.dim() - 1))
        means = oarlock.segment_reduce(x, groups, "mean", dtype=torch.float64)
        return (means + initial / counts.double()).to(x.dtype)
    return oarlock.scatter(x.new_full((groups.size, *x.shape[1:]), initial), groups, x, 0, reduce)


def _module(kind, weight, **options):
    module = kind(*weight.shape, **options)
    del module.weight
    module.weight = weight
    return module


def embedding(weight, ids, **options):
    return _module(oarlock.torch.Embedding, weight, **options)(ids)


def embedding_bag(weight, ids, offsets=None, per_sample_weights=None, **options):
    return _module(oarlock.torch.EmbeddingBag, weight, **options)(ids, offsets, per_sample_weights)


_SAME_NAMES = ["sum", "mean", "prod", "logsumexp", "all", "any", "argmax", "argmin"]

ADAPTERS = {
    "index_select": _lifted(lambda x, dim, index: oarlock.gather(x, index, dim)),
    "take": lambda x, index: oarlock.gather(x.flatten(), index),
    "gather": gather,
    "take_along_dim": take_along_dim,
    "index_copy": index_reduce,
    "index_fill": index_reduce,
    "index_add": index_add,
    "index_reduce": index_reduce,
    "index_put": index_put,
    "scatter": scatter,
    "scatter_add": functools.partial(scatter, reduce="add"),
    "scatter_reduce": scatter,
    "slice": slice_,
    "narrow": narrow,
    "select": select,
    "slice_scatter": slice_scatter,
    "constant_pad_nd": constant_pad_nd,
    **{name: functools.partial(reduction, name) for name in _SAME_NAMES},
    "amax": functools.partial(reduction, "max"),
    "amin": functools.partial(reduction, "min"),
    "addmm": oarlock.addmm,
    "mm": functools.partial(oarlock.addmm, None),
    "softmax": softmax,
    "_segment_reduce": segment_reduce,
    "nn.functional.embedding": embedding,
    "nn.functional.embedding_bag": embedding_bag,
}
