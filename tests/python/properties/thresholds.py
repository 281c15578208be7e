"""Sizes on both sides of each threshold in `backends/cpu` that random sizes would seldom cross."""

MIB = 1 << 20
#: What a row leaves open is random.
_PLAIN = {
    "outer": (),
    "inner": (),
    "dtype": "float32",
    "layout": "dense",
    "values": "normal",
    "pattern": "uniform",
    "out_of_range": "raise",
    "broadcasts": False,
    "by offsets": False,
    "finds size": False,
    "planned": False,
    "widens": False,
    "batched": False,
    "reduce": "sum",
    "alpha": -1.5,
}


def _around(what, name, key, limit, make=lambda size: size, **fixed):
    """The sizes straddle `limit` whether or not the threshold includes it."""
    for size in (limit - 1, limit + 1):
        yield f"{what}: {name} {size}", name, _PLAIN | fixed | {key: make(size)}


def _one(size):
    return (size,)


def _streamed_stores():
    """Outputs of 24 MiB. An odd width leaves the rows unaligned."""
    rows, wide = 24 * MIB // (8 * 1001) + 1, {"inner": (1001,), "dtype": "float64"}

    def around(name, key, make=lambda size: size, **fixed):
        return _around("streamed", f"result/{name}", key, rows, make, **(wide | fixed))

    def matrix(size):
        return size, 1001

    yield from around("gather", "positions", _one, extent=50)
    half = {"extent": rows // 2, **wide}
    yield from _around("beside a table", "result/gather", "positions", rows // 2, _one, **half)
    yield from around("scatter", "extent", positions=(1000,), reduce="assign")
    yield from around("segment_reduce", "extent", count=800)
    yield from around("aggregate", "extent", count=900, sources=40)
    yield from around("slice", "shape", matrix, slice=slice(None, None, -1))
    yield from around("pad", "shape", lambda size: (size - 1, 998), paddings=[[1, 0], [1, 2]])
    yield from around("sum", "shape", lambda size: (2, size, 1001), axis=0)
    yield from around("edge_dot", "count", sources=9, extent=9, inner=(1001, 1))


def _long_groups():
    """A group is cut into pieces from 65,536 elements, and into at most 64."""
    for reduce in ("sum", "prod", "max", "argmin", "logsumexp"):
        values = {"prod": "factors", "argmin": "ties"}.get(reduce, "normal")
        yield from _around(
            "pieces", f"result/{reduce}", "shape", 65536, _one, values=values, axis=None
        )
        grouped = {
            "reduce": reduce,
            "values": values,
            "pattern": "one",
            "inner": (16,),
            "extent": 3,
        }
        yield from _around(
            f"pieces of a {reduce}", "result/segment_reduce", "count", 4096, **grouped
        )
    yield from _around("most pieces", "result/mean", "shape", 64 * 65536, _one, axis=None)
    yield from _around("slices", "result/sum", "shape", 64, lambda n: (n, 4100, 17), axis=1)
    pooled = {"pattern": "one", "inner": (4, 4), "extent": 2, "sources": 9, "weight": "broadcast"}
    yield from _around("pieces", "gradient/aggregate", "count", 4096, **pooled)


def _uniform_spans():
    """Many short rows are reduced a batch at a time."""
    for name, dtype, values in (
        ("sum", "float32", "normal"),
        ("sum", "bfloat16", "normal"),
        ("prod", "float64", "factors"),
        ("min", "int64", "ties"),
        ("argmax", "float32", "ties"),
        ("logsumexp", "float32", "masked"),
        ("any", "bool", "normal"),
    ):
        kind = {"dtype": dtype, "values": values, "axis": 1}
        for what, limit, make in (
            ("few", 32, lambda n: (n, 21)),
            ("short", 4, lambda n: (1100, n)),
            ("overread", 8, lambda n: (523, n)),
            ("long", 128, lambda n: (45, n)),
        ):
            yield from _around(
                f"{what} {dtype} spans", f"result/{name}", "shape", limit, make, **kind
            )
        for length in (64, 256, 1536):
            yield from _around(
                f"merged {dtype}", f"result/{name}", "shape", length, lambda n: (70, n, 3), **kind
            )


def _small_types_and_repeats():
    for name, dtype in (("max", "int8"), ("min", "int16"), ("any", "uint8"), ("sum", "int16")):
        for axis in (0, 1):
            kind = {"dtype": dtype, "axis": axis}
            yield from _around(
                f"{dtype} along {axis}", f"result/{name}", "shape", 17, lambda n: (n, 4200), **kind
            )
    for name in ("sum", "mean", "prod", "max", "argmin", "logsumexp"):
        kind = {"layout": "broadcast", "values": "factors"}
        yield from _around("repeats", f"result/{name}", "shape", 64, lambda n: (8, n, 8), **kind)


def _buckets():
    """From 65,536 updates to a table of 4 MiB, or of 2 MiB with an index for each column."""
    many = {"positions": (70_000,)}
    for reduce, dtype, width, more in (
        ("sum", "float32", 1, {}),
        ("sum", "float32", 1, {"pattern": "skewed", "out_of_range": "skip"}),
        ("assign", "int32", 1, {"pattern": "skewed"}),
        ("max", "float32", 1, {"pattern": "one"}),
        ("mean", "float32", 4, {}),
        ("sum", "bfloat16", 8, {"out_of_range": "skip"}),
    ):
        kind = {"reduce": reduce, "dtype": dtype, "inner": (width,), **many, **more}
        yield from _around(f"buckets {kind}", "result/scatter", "extent", MIB // width, **kind)
    big = {"extent": MIB + 9, "outer": (2,)}
    yield from _around("fewest in buckets", "result/scatter", "positions", 65536, _one, **big)
    for reduce, skips in (("sum", "raise"), ("min", "skip"), ("mean", "raise")):
        columns = {"inner": (70,), "count": 1000, "reduce": reduce, "out_of_range": skips}
        yield from _around(f"{reduce} buckets", "result/put_along_axis", "extent", 8192, **columns)


def _sorting():
    def around(what, key, limit, **fixed):
        return _around(what, "groups", key, limit, pickled=False, **fixed)

    yield from around("two chunks", "count", 16384, extent=100)
    yield from around("two chunks in order", "count", 16384, extent=9000, pattern="sorted")
    yield from around("one pass by bits", "extent", 1 << 14, count=140_000)
    yield from around("one pass by count", "count", 131072, extent=100_000, out_of_range="skip")
    yield from around("one pass with few ids", "extent", 1 << 17, count=50_000)
    yield from around("more groups than ids", "extent", 80_000, count=20_000)
    for bits in (18, 19, 20):
        yield from around("buckets", "extent", 1 << bits, count=70_000, pattern="skewed")
    for bits in (11, 22, 33):
        yield from _around("digits", "distinct_ids", "extent", 1 << bits, count=300)
    yield from _around("comparison sort", "distinct_ids", "count", 64, extent=10**6)
    yield from _around("sparse buckets", "distinct_ids", "count", 16384, extent=1 << 30)


def _scatters():
    def around(what, key, limit, make=lambda size: size, **fixed):
        return _around(what, "result/scatter", key, limit, make, **fixed)

    yield from around("several tables", "positions", 65536, _one, extent=100)
    yield from around("cached table", "extent", 4096, positions=(20_000,), inner=(8,))
    yield from around("table pays", "positions", 20_000, _one, extent=10_000, reduce="mean")
    yield from around("big table", "extent", MIB // 8, positions=(300_000,))
    yield from around("big elements", "extent", MIB // 4, positions=(100_000,), reduce="max")
    yield from around("costly panels", "extent", MIB // 2, positions=(9000,), inner=(2,))
    yield from around("largest table", "extent", MIB // 8, positions=(270_000,), inner=(8,))
    yield from around("sparse", "extent", 8002, positions=(2000,), inner=(12,))
    yield from around("long rows", "extent", 1000, positions=(500,), inner=(33,))
    yield from around(
        "last writers", "positions", 128, _one, extent=300, inner=(9,), reduce="assign"
    )
    yield from _around("batches", "result/put_along_axis", "extent", 8192, outer=(20,), count=3)
    yield from around("overwritten", "positions", 49152, _one, extent=500, reduce="assign")
    yield from around("cheap table", "extent", 32 * 40, positions=(40,), dtype="float16")
    yield from around("long columns", "positions", 32768, _one, outer=(3,), extent=9000)
    yield from around("columns", "positions", 6 * 700, _one, outer=(9,), extent=700)
    yield from around("short groups", "extent", 2000, positions=(4000,), dtype="bfloat16")
    for extent, inner in ((200_000, ()), (9000, (3,)), (90, (2,))):
        in_order = {"extent": extent, "inner": inner, "pattern": "sorted", "wraps": False}
        for reduce in ("sum", "min"):
            yield from around(
                f"{reduce} in {extent} ordered", "positions", 16384, _one, reduce=reduce, **in_order
            )
    transposed = {"positions": (5000,), "inner": (40,), "layout": "permuted", "reduce": "mean"}
    yield from around("packed updates", "extent", MIB // 160 + 1, **transposed)
    columns = {"outer": (3,), "inner": (2100,), "count": 30}
    yield from _around("wide panels", "result/put_along_axis", "extent", 256, **columns)
    yield from _around(
        "short columns", "result/put_along_axis", "count", 128, extent=9, inner=(70,)
    )


def _gathers():
    yield from _around(
        "cached columns", "result/gather", "extent", 48 << 10, positions=(50_000,), outer=(5,)
    )
    yield from _around("prefetched", "result/gather", "extent", 6 * MIB // 4, positions=(500,))
    yield from _around("big elements", "result/gather", "extent", MIB // 4, positions=(9000,))
    yield from _around("panels", "result/gather", "inner", 32768, _one, extent=3, positions=(4,))
    strips = {"extent": 1024, "count": 130}
    for wraps in (False, True):
        yield from _around(
            f"strips, {wraps=}",
            "result/take_along_axis",
            "inner",
            1024,
            _one,
            wraps=wraps,
            **strips,
        )


def _gradients_in_blocks():
    """From 2^19 elements."""
    once = {"twice": False, "values": "ties"}
    for name, values in (("max", "ties"), ("logsumexp", "masked"), ("prod", "factors")):
        for axis, make in (
            (1, lambda n: (n, 512)),
            (0, lambda n: (8, 64, n)),
            (1, lambda n: (2, 16, 16 * n)),
        ):
            yield from _around(
                f"blocks of {len(make(0))} axes beside {axis}",
                f"gradient/{name}",
                "shape",
                1024,
                make,
                axis=axis,
                values=values,
            )
    for reduce in ("assign", "mean", "max"):
        slices = {"extent": 8, "count": 64, "reduce": reduce, **once}
        yield from _around(
            f"{reduce} blocks", "gradient/put_along_axis", "outer", 8192, _one, **slices
        )
    for values in ("factors", "ties"):
        product = {"extent": 900, "reduce": "prod", "twice": False, "values": values}
        yield from _around(
            f"shortcut of {values}", "gradient/scatter", "positions", 4096, _one, **product
        )
    slices = {"extent": 50, "reduce": "min", **once}
    yield from _around(
        "blocks", "gradient/scatter", "outer", 512, _one, positions=(1024,), **slices
    )
    yield from _around(
        "blocks", "gradient/segment_reduce", "outer", 512, _one, count=1024, **slices
    )


def _edges():
    cached = {"inner": (32,), "count": 5000, "extent": 300}
    yield from _around("cached rows", "result/aggregate", "sources", 4096, **cached)
    few = {"count": 40, "extent": 5, "sources": 6}
    yield from _around("spans", "result/edge_dot", "inner", 2048, lambda n: (2, n), **few)
    few |= {"reduce": "max", "values": "ties"}
    for weight, panel in ((None, 2048), ("broadcast", 256)):
        yield from _around(
            "winners", "gradient/aggregate", "inner", panel, _one, weight=weight, **few
        )


def _softmaxes():
    in_order = {"by offsets": True, "inner": (4,), "values": "masked"}
    for name in ("result/segment_softmax", "gradient/segment_softmax"):
        yield from _around("chunks", name, "count", 2048 - 50, extent=50, **in_order)
        yield from _around(
            "one long run", name, "count", 16384, extent=3, pattern="one", **in_order
        )
        yield from _around("many chunks", name, "count", 40_000, extent=900, **in_order)
        yield from _around("distinct ids", name, "extent", 4004, count=1000)


def _products():
    for dtype in ("float32", "float64"):
        yield from _around(f"{dtype} BLAS", "result/addmm", "k", 384, m=520, n=530, dtype=dtype)
    yield from _around("BLAS tiles", "result/addmm", "m", 512, k=390, n=520)
    yield from _around("BLAS transposed", "gradient/addmm", "m", 512, k=515, n=520)
    for dtype in ("float32", "bfloat16"):
        yield from _around(f"{dtype} splits", "result/addmm", "k", 2048, m=20, n=33, dtype=dtype)
        yield from _around(f"{dtype} blocks", "result/addmm", "n", 256, m=200, k=260, dtype=dtype)
    yield from _around("most splits", "result/addmm", "k", 32768, m=9, n=9)
    for dtype, m in (("float32", 1), ("bfloat16", 3), ("float64", 2)):
        yield from _around(f"{dtype} strips", "gradient/addmm", "k", 60, m=m, n=1100, dtype=dtype)
    transposed = {"k": 260, "n": 150, "layout": "permuted"}
    yield from _around("few rows", "result/addmm", "m", 16, **transposed)
    runs = {"m": 1200, "n": 520, "extent": 2, "end": 1200}
    yield from _around("BLAS", "result/segment_addmm", "k", 384, **runs)


def _variances_and_running_sums():
    for limit in (16, 2048, 65536):
        yield from _around(
            "spans", "result/var", "shape", limit, lambda n: (3, n), axis=1, values="far"
        )
    yield from _around("columns", "result/std", "shape", 512, lambda n: (300, n), axis=0)
    yield from _around("blocks", "gradient/std", "shape", 1024, lambda n: (600, n), axis=1)
    for limit in (8, 512):
        yield from _around(
            "width",
            "result/segment_reduce",
            "inner",
            limit,
            _one,
            reduce="var",
            count=300,
            extent=7,
        )
    for count, extent in ((65536, 3), (1 << 19, 1 << 18)):
        yield from _around(
            "variance", "result/segment_reduce", "extent", extent, reduce="var", count=count
        )
    for limit in (8, 256):
        yield from _around(
            "width", "result/segment_cumsum", "inner", limit, _one, count=700, extent=9
        )
    yield from _around("chunks", "result/segment_cumsum", "count", 131072, extent=3)
    yield from _around("few ids", "result/segment_cumsum", "extent", 400, count=100)
    stacks = {"batched": True, "batch": (5,), "m": 128, "n": 128}
    yield from _around("serial members", "gradient/addmm", "k", 128, **stacks)


def loosened(fixed):
    """A row's sizes, with whatever it did not ask for left to chance."""
    kept = {"outer", "inner"}
    return {k: v for k, v in fixed.items() if k in kept or k not in _PLAIN or v != _PLAIN[k]}


THRESHOLDS = [
    row
    for rows in (
        _streamed_stores,
        _long_groups,
        _uniform_spans,
        _small_types_and_repeats,
        _buckets,
        _sorting,
        _scatters,
        _gathers,
        _gradients_in_blocks,
        _edges,
        _softmaxes,
        _products,
        _variances_and_running_sums,
    )
    for row in rows()
]
