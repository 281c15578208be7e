"""The random parts of a case: sizes, types, values, layouts and indices."""

import math
import random

import numpy as np
from ml_dtypes import bfloat16

FLOATS = [np.dtype(t) for t in (np.float64, np.float32, np.float16, bfloat16)]
ARITHMETIC = [*FLOATS, np.dtype(np.int32), np.dtype(np.int64)]
EVERY_TYPE = [*ARITHMETIC, *map(np.dtype, (np.bool_, np.int8, np.uint8, np.int16))]

_SMALL_SIZES = [0, *[1, 2, 3, 4, 5, 7] * 3]
#: Vector widths, and the lengths of the kernels' runs, blocks, panels and tiles.
_EDGE_SIZES = [8, 16, 32, 64, 128, 192, 256, 512, 1024, 2048, 4096, 8192]
_LAYOUTS = ["dense", "dense", "dense", "permuted", "stepped", "reversed", "broadcast", "misaligned"]
_SPECIAL_VALUES = [np.nan, np.inf, -np.inf, -0.0, 0.0]


class Draw:
    """Each named choice is random unless `fixed` has it. `room` bounds the product of the sizes."""

    def __init__(self, seed, room=1, **fixed):
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(self.random.getrandbits(64))
        self.room = room
        self.fixed = fixed
        self.chosen = []

    def _note(self, name, drawn):
        value = self.fixed.get(name, drawn)
        self.chosen.append((name, value))
        return value

    def choice(self, name, options):
        return self._note(name, self.random.choice(options))

    def chance(self, name, probability=0.5):
        return self._note(name, self.random.random() < probability)

    def _size(self):
        edges = [size for size in _EDGE_SIZES if size <= self.room]
        if edges and self.random.random() < 0.5:
            size = self.random.choice(edges) + self.random.choice([-1, 0, 1, 3])
        else:
            size = self.random.choice(_SMALL_SIZES)
        self.room //= max(size, 1)
        return size

    def size(self, name, least=0):
        return self._note(name, max(least, self._size()))

    def shape(self, name, ranks=(0, 0, 1, 1, 2), least=0):
        rank = self.random.choice(ranks)
        sizes = [self._size() if i < 4 else self.random.choice([1, 2]) for i in range(rank)]
        self.random.shuffle(sizes)
        return self._note(name, tuple(max(least, size) for size in sizes))

    def dtype(self, options):
        return np.dtype(self.choice("dtype", [*options, np.float64, np.float32]))

    def spelling(self, axis, rank):
        return axis - rank * self.random.randrange(2)

    def broadcasting_to(self, shape, may_drop_axes=True):
        if not self.chance("broadcasts", 0.25):
            return shape
        ones = tuple(self.random.choice([1, size]) for size in shape)
        return ones[self.random.randint(0, len(shape)) :] if may_drop_axes else ones

    def values(self, shape, dtype, kinds=("normal", "normal", "ties", "special"), subnormals=True):
        if self.fixed.get("finite"):  # masks stay, since their gradients are defined
            kinds = [kind for kind in kinds if kind != "special"]
        kind = self.choice("values", kinds) if len(kinds) > 1 else kinds[0]
        count = math.prod(shape)
        if dtype not in FLOATS:
            is_extreme = kind == "special" and dtype != np.bool_
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_extreme else (-3, 3)
            flat = self.numpy.integers(low, high, count, endpoint=True)
        elif kind == "ties":
            flat = self.numpy.integers(-3, 4, count) / 2
        elif kind == "far":  # their exponentials overflow or vanish
            flat = 30 * self.numpy.standard_normal(count) + self.random.choice([-9000, 9000])
        elif kind == "factors":  # a product of any length stays in range
            flat = np.exp(self.numpy.standard_normal(count) / math.sqrt(count + 1))
            flat *= self.numpy.choice([-1, 1], count)
        else:
            flat = self.numpy.standard_normal(count)
        if dtype in FLOATS and kind == "masked":
            flat[self.numpy.random(count) < 0.5] = -np.inf
        if dtype in FLOATS and kind in ("special", "factors") and count > 0:
            for _ in range(self.random.randrange(4)):
                odd = self.random.choice(
                    _SPECIAL_VALUES + [1e-40] * (subnormals and kind == "special")
                )
                flat[self.random.randrange(count)] = 0 if self.fixed.get("finite") else odd
        return self.laid_out(flat.astype(dtype).reshape(shape))

    def poisoned(self, values, absent, axis=0):
        """With NaN where nothing may be read."""
        if values.dtype not in FLOATS or not absent.any():
            return values
        values = values.copy()
        np.moveaxis(values, axis, 0)[absent] = np.nan
        return self.laid_out(values, may_repeat=False)

    def laid_out(self, array, may_repeat=True):
        """Other strides or another address. Only a broadcast changes the values."""
        layout = self.choice("layout", _LAYOUTS)
        if layout == "dense" or array.size == 0 or array.ndim == 0:
            return array
        axis = self.random.randrange(array.ndim)
        before = (slice(None),) * axis
        if layout == "broadcast":
            return np.broadcast_to(array[(*before, slice(1))], array.shape) if may_repeat else array
        if layout == "permuted":
            order = self.numpy.permutation(array.ndim)
            return array.transpose(order).copy().transpose(np.argsort(order))
        if layout == "reversed":
            return np.flip(np.flip(array, axis).copy(), axis)
        if layout == "stepped":
            wider = np.repeat(array, 2, axis)
            wider[(*before, slice(0, None, 2))] = 77
            return wider[(*before, slice(1, None, 2))]
        moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        moved[...] = array
        return moved

    def out_of_range(self, extent):
        return self.choice(
            "out_of_range", ["raise", "raise", "defer", "skip"] if extent else ["skip"]
        )

    def ids(self, shape, extent, out_of_range="raise", wraps=False):
        count, extent = math.prod(shape), max(extent, 1)
        pattern = self.choice(
            "pattern", ["uniform", "uniform", "sorted", "skewed", "one", "cyclic"]
        )
        flat = self.numpy.integers(0, extent, count)
        if pattern == "sorted":
            flat.sort()
        elif pattern == "skewed":
            flat = (self.numpy.random(count) ** 6 * extent).astype(np.int64)
        elif pattern == "one":
            flat[:] = self.random.randrange(extent)
        elif pattern == "cyclic":
            flat = np.arange(count)[::-1] % extent
        if out_of_range == "skip":
            is_bad = self.numpy.random(count) < self.random.choice([0, 0.2, 0.2, 1])
            flat[is_bad] = self.random.choice([-1, -2, extent, 2**31 - 1, -(2**31)])
        elif wraps and self.chance("wraps"):
            flat -= extent * self.numpy.integers(0, 2, count)
        return self.as_index(flat.reshape(shape))

    def as_index(self, array, may_repeat=True):
        dtype = self.choice("index type", [np.int32, np.int64])
        return self.laid_out(array.astype(dtype), may_repeat)

    def offsets(self, groups, end):
        """With no groups, `end` must be 0."""
        ids = self.ids((end,), groups)
        counts = np.bincount(ids, minlength=groups)
        return self.as_index(np.concatenate([[0], counts.cumsum()]), may_repeat=False)
