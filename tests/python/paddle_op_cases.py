"""Seeded random calls of `run_op`, within what Paddle itself accepts."""

from dataclasses import dataclass, field

import numpy as np

from oarlock.paddle_ops import LoDTensor, run_op

POOL_TYPES = ["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"]


@dataclass
class Case:
    type: str
    inputs: dict
    attrs: dict = field(default_factory=dict)

    def data_slots(self):
        return [
            name
            for name, value in self.inputs.items()
            if not isinstance(value, list) and array_of(value).dtype.kind == "f"
        ]

    def out(self, **replaced):
        return array_of(run_op(self.type, self.inputs | replaced, self.attrs)["Out"])


def array_of(value):
    return value.array if isinstance(value, LoDTensor) else value


def draw_table(rng):
    return rng.standard_normal(rng.integers(1, 5, rng.integers(1, 4)))


def draw_index(rng, size):
    """With repeats, as `[N]` or `[N, 1]`, of either type."""
    index = rng.integers(0, size, rng.integers(1, 6)).astype(rng.choice(["int32", "int64"]))
    return index[:, None] if rng.random() < 0.4 else index


def draw_tuples(rng, x):
    depth = rng.integers(1, x.ndim + 1)
    return rng.integers(0, x.shape[:depth], (*rng.integers(1, 4, rng.integers(1, 3)), depth))


def gather(rng, type):
    x = draw_table(rng)
    axis = int(rng.integers(x.ndim))
    inputs = {"X": x, "Index": draw_index(rng, x.shape[axis])}
    if rng.random() < 0.3:
        return Case(type, inputs | {"Axis": np.array([axis])})
    return Case(type, inputs, {"axis": axis} if axis else {})


def gather_nd(rng, type):
    x = draw_table(rng)
    return Case(type, {"X": x, "Index": draw_tuples(rng, x)})


def scatter(rng, type):
    x = draw_table(rng)
    ids = draw_index(rng, len(x))
    updates = rng.standard_normal((len(ids), *x.shape[1:]))
    attrs = [{}, {"overwrite": True}, {"overwrite": False}][rng.integers(3)]
    return Case(type, {"X": x, "Ids": ids, "Updates": updates}, attrs)


def scatter_nd_add(rng, type):
    x = draw_table(rng)
    index = draw_tuples(rng, x)
    updates = rng.standard_normal(index.shape[:-1] + x.shape[index.shape[-1] :])
    return Case(type, {"X": x, "Index": index, "Updates": updates})


def sliced(rng, type):
    x = draw_table(rng)
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
    bounds, decreased = [], []
    for axis in axes:
        size = x.shape[axis]
        step = int(rng.choice([-2, -1, 1, 2, 3])) if type == "strided_slice" else 1
        start = end = 0
        # Paddle refuses some empty slices, so those are tested apart.
        while not (places := range(size)[start:end:step]):
            start, end = rng.integers(-size - 2, size + 3, 2).tolist()
        bounds.append((start, end, step))
        if len(places) == 1 and type == "slice" and rng.random() < 0.5:
            decreased.append(axis)
    inputs = {"Input": x}
    attrs = {"axes": axes, "decrease_axis": decreased, "infer_flags": [1] * len(axes)}
    names = ["starts", "ends", "strides"][: 3 if type == "strided_slice" else 2]
    for name, values in zip(names, zip(*bounds, strict=True), strict=False):
        attrs[name] = list(values)
        way = rng.integers(4)
        if way == 0:
            inputs[f"{name.title()}Tensor"] = np.array(values, "int32")
        if way == 1:
            inputs[f"{name.title()}TensorList"] = [np.array([value]) for value in values]
        if way < 2:  # as Paddle's own Python fills them in
            attrs |= {name: [-1] * len(axes), "infer_flags": [-1] * len(axes)}
    return Case(type, inputs, attrs)


def pad(rng, type):
    x = draw_table(rng)
    attrs = {"paddings": rng.integers(0, 3, 2 * x.ndim).tolist()}
    return Case(type, {"X": x}, attrs | ({"pad_value": -1.5} if rng.random() < 0.5 else {}))


def reduction(rng, type):
    x = draw_table(rng)
    axes = rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)]
    attrs = {
        "dim": (axes - x.ndim * rng.integers(2, size=len(axes))).tolist(),
        "keep_dim": bool(rng.random() < 0.5),
        "reduce_all": bool(rng.random() < 0.2),
    }
    if type in ("reduce_all", "reduce_any"):
        x = x > (-1 if type == "reduce_all" else 1)
    return Case(type, {"X": x}, {name: v for name, v in attrs.items() if rng.random() < 0.8})


def addmm(rng, type):
    m, k, n = rng.integers(1, 5, 3)
    shapes = {"Input": [(m, n), (1, n), (m, 1), (n,)][rng.integers(4)], "X": (m, k), "Y": (k, n)}
    attrs = {name: float(rng.choice([0, 1, -0.5, 2])) for name in ("Alpha", "Beta")}
    return Case(
        type,
        {name: rng.standard_normal(shape) for name, shape in shapes.items()},
        {name: value for name, value in attrs.items() if rng.random() < 0.8},
    )


def sequence_pool(rng, type, pooltype):
    lengths = rng.integers(0, 4, rng.integers(1, 6))
    lengths[rng.integers(len(lengths))] += max(0, len(lengths) - sum(lengths))  # as Paddle asks
    lod = [[0, *np.cumsum(lengths).tolist()]]
    if rng.random() < 0.5:
        lod.insert(0, [0, int(rng.integers(len(lengths) + 1)), len(lengths)])
    x = rng.standard_normal((sum(lengths), *rng.integers(1, 4, rng.integers(1, 3))))
    attrs = {"pooltype": pooltype, "pad_value": float(rng.choice([0, 2.5]))}
    return Case(type, {"X": LoDTensor(x, lod)}, attrs)


DIFFERENTIABLE = {
    "gather": gather,
    "gather_nd": gather_nd,
    "scatter": scatter,
    "scatter_nd_add": scatter_nd_add,
    "slice": sliced,
    "strided_slice": sliced,
    "pad": pad,
    "addmm": addmm,
    **{f"reduce_{kind}": reduction for kind in ("sum", "mean", "max", "min", "prod")},
    **{f"sequence_pool {pooltype}": sequence_pool for pooltype in POOL_TYPES},
}
FAMILIES = DIFFERENTIABLE | {"reduce_all": reduction, "reduce_any": reduction}


def cases(family, count):
    rng = np.random.default_rng(list(family.encode()))
    return [FAMILIES[family](rng, *family.split()) for _ in range(count)]
