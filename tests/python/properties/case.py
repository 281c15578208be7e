"""A call, beside a plain version of itself."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from ml_dtypes import bfloat16

from properties.draw import FLOATS


def as_given(*indices):
    return indices


@dataclasses.dataclass
class Case:
    #: Takes the values, then what `plan` makes of the indices, then perhaps `out`.
    run: Callable
    #: Takes the values as float64 or int64 tensors.
    oracle: Callable
    values: list
    indices: list = dataclasses.field(default_factory=list)
    plan: Callable = as_given
    #: The result's type, if it is not that of the first value.
    dtype: np.dtype | None = None
    #: What rounding errors are relative to: "nothing", "result", "logarithm" or "terms".
    error: str = "nothing"
    #: For "terms": the oracle with every constant made positive, where that differs.
    magnitude: Callable | None = None
    #: Where NumPy has the operator: takes the values as float64 or int64 arrays.
    numpy: Callable | None = None
    #: Each set of values in which the result is linear, up to a constant.
    linear_in: tuple = ()
    highest_order: int = 2
    may_work_in_place: bool = False
    has_sparse_gradient: bool = False

    def __post_init__(self):
        self.dtype = np.dtype(self.dtype or self.values[0].dtype)
        if self.dtype not in FLOATS or self.values[0].dtype not in FLOATS:
            self.highest_order = 0

    def on_numpy(self, *values, **options):
        return self.run(*values, *self.plan(*self.indices), **options)

    def on_torch(self, *values):
        return self.run(*values, *self.plan(*map(to_torch, self.indices)))


def widened(array):
    return np.array(array, np.float64 if array.dtype in FLOATS else np.int64, order="C")


def to_torch(array):
    """With the same strides, where PyTorch can have them."""
    if not array.flags.aligned or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype == bfloat16:
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    if array.flags.writeable:
        return torch.from_numpy(array)
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    return torch.from_numpy(distinct.copy()).expand(array.shape)
