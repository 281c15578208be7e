"""Cases of dense and grouped reductions, and of matrix products."""

import math

import numpy as np
import torch

import oarlock
from properties import oracles
from properties.case import Case, as_given
from properties.draw import ARITHMETIC, EVERY_TYPE, FLOATS
from properties.moving import ERRORS, maybe_planned, types_for, value_kinds


def _product(terms):
    """By halves. The derivatives of PyTorch's `prod` divide, and go wrong at tiny factors."""
    while len(terms) != 1:
        if len(terms) % 2 == 1 or len(terms) == 0:
            terms = torch.cat([terms, terms.new_ones(1, *terms.shape[1:])])
        else:
            terms = terms[::2] * terms[1::2]
    return terms[0]


def _dense_oracle(name, axes, keepdims, correction=0):
    def oracle(x):
        kept = [size for i, size in enumerate(x.shape) if i not in axes]
        terms = x.movedim(axes, tuple(range(len(axes))))
        terms = terms.reshape(math.prod(terms.shape[: len(axes)]), *kept)
        if name == "prod":
            result = _product(terms)
        else:
            fill = math.nan if name in ("mean", "var", "std") else None
            result = oracles.by_group(
                terms, np.zeros(len(terms), np.int64), 1, name, fill, correction
            )[0]
        ones = [1 if i in axes else size for i, size in enumerate(x.shape)]
        return result.reshape(ones if keepdims else kept)

    return oracle


def dense_reduction(name, draw):
    needs_terms = name.endswith(("max", "min"))
    shape = draw.shape("shape", (0, 1, 2, 2, 3, 3, 4, 8), least=int(needs_terms))
    rank, is_arg = len(shape), name.startswith("arg")
    some = draw.random.sample(range(rank), min(rank, 1) if is_arg else draw.random.randint(0, rank))
    some = [draw.spelling(axis, rank) for axis in some]
    axis = draw.choice(
        "axis", [None, *[some[0] if is_arg else tuple(some)] * 3] if rank else [None]
    )
    axes = tuple(range(rank)) if axis is None else tuple(int(a) % rank for a in np.ravel(axis))
    keepdims = draw.chance("keepdims")
    dtype = draw.dtype(FLOATS if name == "logsumexp" else EVERY_TYPE)
    options = {}
    result = np.int64 if is_arg else np.bool_ if name in ("all", "any") else dtype
    if name in ("sum", "mean", "prod") and dtype not in FLOATS:
        result = np.float64 if name == "mean" else np.int64
    elif name in ("sum", "mean", "prod") and draw.chance("widens", 0.2):
        result = options["dtype"] = "float64"
    operator, reference = getattr(oarlock, name), getattr(np, name, None)
    if name in ("var", "std"):
        result, reference = dtype if dtype in FLOATS else np.float64, None
        has_two = math.prod(shape[i] for i in axes) > 1
        options["correction"] = draw.choice("correction", [0, 1, 0.5] if has_two else [0])
    return Case(
        lambda x, **out: operator(x, axis, keepdims, **options, **out),
        _dense_oracle(name, axes, keepdims, options.get("correction", 0)),
        [draw.values(shape, dtype, value_kinds(name))],
        dtype=result,
        error=ERRORS.get(name, "nothing"),
        numpy=reference and (lambda x: reference(x, axis, keepdims=keepdims)),
        linear_in=([0],) if name == "sum" or (name == "mean" and 0 not in shape) else (),
    )


def _segments(draw):
    """The values' shape and axis, the ids resolved, and how the call is given them."""
    outer, inner = draw.shape("outer", (0, 0, 0, 1, 2)), draw.shape("inner")
    count, size = draw.size("count"), draw.size("extent")
    shape, mode = (*outer, count, *inner), draw.out_of_range(size)
    options = {"axis": draw.spelling(len(outer), len(shape))}
    if size > 0 and draw.chance("by offsets", 0.2):
        index = draw.offsets(size, count)
        ids = oracles.ids_of(index)
        return shape, len(outer), ids, size, index, _from_offsets, options
    index, plan = draw.ids((count,), size, mode), maybe_planned(draw, size, mode)
    ids = oracles.resolved(index, size, mode)
    if plan is as_given and mode != "skip" and draw.chance("finds size", 0.2):
        size = int(ids.max(initial=-1)) + 1
    elif plan is as_given:
        options |= {"size": size, "out_of_range": mode}
    return shape, len(outer), ids, size, index, plan, options


def _from_offsets(offsets):
    return (oarlock.Groups.from_offsets(offsets),)


def segment_reduce(draw):
    shape, axis, ids, size, index, plan, options = _segments(draw)
    reduce = draw.choice(
        "reduce",
        [
            "sum",
            "sum",
            "mean",
            "prod",
            "max",
            "min",
            "logsumexp",
            "argmax",
            "argmin",
            "var",
            "std",
            "count",
        ],
    )
    dtype, fill = draw.dtype(types_for(reduce)), draw.choice("fill", [None, None, 2])
    if reduce in ("sum", "mean", "prod") and dtype in FLOATS and draw.chance("widens", 0.2):
        options["dtype"] = "float64"
    correction, result = 0, options.get("dtype")
    if reduce in ("var", "std"):
        correction = options["correction"] = draw.choice("correction", [0, 1, 2.5])
        result = dtype if dtype in FLOATS else np.float64
    gives_int64 = reduce.startswith(("arg", "count")) or (
        reduce in ("sum", "prod") and dtype not in FLOATS
    )
    return Case(
        lambda values, ids, **out: oarlock.segment_reduce(
            values, ids, reduce, fill=fill, **options, **out
        ),
        lambda v: oracles.by_group(v.movedim(axis, 0), ids, size, reduce, fill, correction).movedim(
            0, axis
        ),
        [draw.poisoned(draw.values(shape, dtype, value_kinds(reduce)), ids < 0, axis)],
        [index],
        plan,
        dtype=np.int64 if gives_int64 else result,
        error=ERRORS.get(reduce, "nothing"),
        linear_in=([0],) if reduce in ("sum", "mean") else (),
        highest_order=1 if reduce == "prod" else 2,
    )


def segment_softmax(draw):
    shape, axis, ids, size, index, plan, options = _segments(draw)
    values = draw.values(shape, draw.dtype(FLOATS), value_kinds("logsumexp"))
    return Case(
        lambda values, ids, **out: oarlock.segment_softmax(values, ids, **options, **out),
        lambda v: oracles.softmax_by_group(v.movedim(axis, 0), ids, size).movedim(0, axis),
        [draw.poisoned(values, ids < 0, axis)],
        [index],
        plan,
        error="result",
    )


def segment_cumsum(draw):
    shape, axis, ids, _, index, plan, options = _segments(draw)
    dtype, reverse = draw.dtype(EVERY_TYPE), draw.chance("reverse", 0.3)

    def oracle(values):
        rows = values.movedim(axis, 0)
        if reverse:
            return oracles.cumsum_by_group(rows.flip(0), ids[::-1]).flip(0).movedim(0, axis)
        return oracles.cumsum_by_group(rows, ids).movedim(0, axis)

    return Case(
        lambda v, ids, **out: oarlock.segment_cumsum(v, ids, reverse=reverse, **options, **out),
        oracle,
        [draw.poisoned(draw.values(shape, dtype), ids < 0, axis)],
        [index],
        plan,
        dtype=dtype if dtype in FLOATS else np.int64,
        error="terms",
        linear_in=([0],),
    )


def graph(draw):
    """The ends with -1 for absent edges, the numbers of nodes, the indices and their plan."""
    edges, num_src, num_dst = draw.size("count"), draw.size("sources"), draw.size("extent")
    mode = draw.out_of_range(min(num_src, num_dst))
    form = draw.choice("graph", ["edges", "edges", "reversed", "csr"] if num_dst else ["edges"])
    src = draw.ids((edges,), num_src, mode)
    dst = draw.offsets(num_dst, edges) if form == "csr" else draw.ids((edges,), num_dst, mode)

    def plan(src, dst):
        if form == "csr":
            return (oarlock.Graph.from_csr(dst, src, num_src, mode),)
        if form == "reversed":
            return (oarlock.Graph(dst, src, num_dst, num_src, mode).reversed(),)
        return (oarlock.Graph(src, dst, num_src, num_dst, mode),)

    sources = oracles.resolved(src, num_src, mode)
    targets = oracles.ids_of(dst) if form == "csr" else oracles.resolved(dst, num_dst, mode)
    return sources, np.where(sources < 0, -1, targets), num_src, num_dst, [src, dst], plan


def _pooling(draw, height, src, dst, size, combine, fill):
    """What `aggregate` and `embedding_bag` share: the reduction, and the fields of a case."""
    reduce = draw.choice("reduce", ["sum", "sum", "mean", "max", "min"])
    inner, dtype = draw.shape("inner", (0, 1, 1, 2, 2, 3)), draw.dtype(types_for(reduce))
    weighing = draw.choice("weight", [None, "edge", "broadcast", "broadcast"])
    has_winners = reduce in ("max", "min")
    kinds = value_kinds(reduce)
    if has_winners and weighing:  # the oracle must see the same ties, and no integer wrap around
        kinds = ["ties", "normal", "special"] if dtype == np.float64 else ["ties"]
    values = [draw.values((height, *inner), dtype, kinds)]
    if weighing:
        shared = draw.choice("weight shape", [tuple(draw.random.choice([1, n]) for n in inner)])
        is_wider = dtype.itemsize == 2 and draw.chance("float32 weight")
        shape = (len(src), *(shared if weighing == "broadcast" else ()))
        weight = draw.values(shape, np.dtype(np.float32) if is_wider else dtype, kinds)
        values.append(draw.poisoned(weight, dst < 0))
    present = np.flatnonzero(dst >= 0)

    def oracle(x, weight=None):
        messages = x[torch.from_numpy(src[present])]
        if weight is not None:
            weight = weight[torch.from_numpy(present)]
            weight = oracles.per_row(weight, x) if weight.dim() == 1 else weight
            messages = getattr(torch, combine)(messages, weight)
        return oracles.by_group(messages, dst[present], size, reduce, fill)

    linear_in = ([0],) if not weighing else ([0], [1]) if combine == "mul" else ([0, 1],)
    return reduce, {
        "oracle": oracle,
        "values": values,
        "error": "terms" if not has_winners else "result" if weighing else "nothing",
        "linear_in": () if has_winners else linear_in,
    }


def aggregate(draw):
    src, dst, num_src, num_dst, indices, plan = graph(draw)
    combine, fill = draw.choice("combine", ["mul", "mul", "add"]), draw.choice("fill", [None, 2])
    reduce, fields = _pooling(draw, num_src, src, dst, num_dst, combine, fill)

    def run(x, *rest, **out):
        weight = rest[0] if len(rest) > 1 else None
        return oarlock.aggregate(x, rest[-1], reduce, weight, combine, fill, **out)

    return Case(run, indices=indices, plan=plan, **fields)


def embedding_bag(draw, operator=oarlock.embedding_bag):
    height, bags = draw.size("sources"), draw.size("extent")
    count, mode = draw.size("count") if bags else 0, draw.out_of_range(height)
    ids, offsets = draw.ids((count,), height, mode), draw.offsets(bags, count)
    padding = draw.choice("padding", [None, draw.random.randrange(height) if height else None])
    src = oracles.resolved(ids, height, mode)
    dst = np.where((src < 0) | (src == padding), -1, oracles.ids_of(offsets))
    reduce, fields = _pooling(draw, height, src, dst, bags, "mul", None)
    sparse = draw.chance("sparse_grad", 0.3)
    options = {"out_of_range": mode} | ({"sparse_grad": True} if sparse else {})
    plan_ids, plans_offsets = maybe_planned(draw, height, mode), draw.chance("by offsets", 0.3)

    def plan(ids, offsets):
        return *plan_ids(ids), *(_from_offsets(offsets) if plans_offsets else [offsets])

    def run(table, *rest, **out):
        weight = rest[0] if len(rest) > 2 else None
        return operator(table, rest[-2], rest[-1], reduce, weight, padding, **options, **out)

    return Case(run, indices=[ids, offsets], plan=plan, has_sparse_gradient=sparse, **fields)


def edge_dot(draw):
    src, dst, num_src, num_dst, indices, plan = graph(draw)
    inner, dtype = draw.shape("inner", (1, 1, 2, 3)), draw.dtype(ARITHMETIC)
    sources, targets = torch.from_numpy(src[dst >= 0]), torch.from_numpy(dst[dst >= 0])
    return Case(
        lambda x, y, edges, **out: oarlock.edge_dot(x, y, edges, **out),
        lambda x, y: oracles.spread((x[sources] * y[targets]).sum(-1), dst >= 0),
        [draw.values((nodes, *inner), dtype) for nodes in (num_src, num_dst)],
        indices,
        plan,
        error="terms",
        linear_in=([0], [1]),
    )


def _factors(draw, left, right, added):
    dtype = draw.dtype(FLOATS)
    shapes = [left, right, *([draw.broadcasting_to(added)] if draw.chance("adds", 0.7) else [])]
    linear_in = ([0, 2], [1, 2]) if len(shapes) == 3 else ([0], [1])
    # AVX512-BF16 takes subnormal factors as 0.
    return [
        draw.values(shape, dtype, subnormals=dtype.name != "bfloat16") for shape in shapes
    ], linear_in


def addmm(draw):
    m, k, n = draw.size("m"), draw.size("k"), draw.size("n")
    left = right = ()
    if draw.chance("batched", 0.4):
        batch = draw.shape("batch", (1, 1, 2, 3))
        left, right = (batch[draw.random.choice([0, 0, 1, 3]) :] for _ in range(2))
        left, right = draw.broadcasting_to(left), draw.broadcasting_to(right)
    added = (*np.broadcast_shapes(left, right), m, n)
    values, linear_in = _factors(draw, (*left, m, k), (*right, k, n), added)
    beta, alpha = draw.choice("beta", [1, 0, -0.5]), draw.choice("alpha", [1, 1, 0, -1.5])

    def oracle(x, y, input=None, beta=beta, alpha=alpha):
        return alpha * (x @ y) + (0 if input is None or beta == 0 else beta * input)

    return Case(
        lambda x, y, input=None, **out: oarlock.addmm(input, x, y, beta, alpha, **out),
        oracle,
        values,
        error="terms",
        magnitude=lambda *values: oracle(*values, beta=abs(beta), alpha=abs(alpha)),
        linear_in=linear_in,
    )


def segment_addmm(draw):
    m, k, n, runs = draw.size("m"), draw.size("k"), draw.size("n"), min(draw.size("extent"), 70)
    end = draw.choice("end", [m, draw.random.randint(0, m)] if runs else [0])
    offsets = draw.offsets(runs, end)
    values, linear_in = _factors(draw, (m, k), (runs, k, n), (runs, n))
    values[0] = draw.poisoned(values[0], np.arange(m) >= end)

    def oracle(x, y, input=None):
        biases = (x.new_zeros(()) if input is None else input).expand(runs, n)
        *parts, rest = x.split([*np.diff(offsets).tolist(), m - end])
        products = [rows @ y[g] + biases[g] for g, rows in enumerate(parts)]
        return torch.cat([*products, x.new_zeros(len(rest), n)])

    def run(x, y, *rest, **out):
        return oarlock.segment_addmm(rest[0] if len(rest) > 1 else None, x, y, rest[-1], **out)

    plan = _from_offsets if draw.chance("planned", 0.3) else as_given
    return Case(run, oracle, values, [offsets], plan, error="terms", linear_in=linear_in)
