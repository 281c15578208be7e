"""A drop-in for torch_scatter 2.1: `import oarlock.torch_scatter as torch_scatter`."""

import sys

from oarlock.torch_scatter import utils as utils
from oarlock.torch_scatter.composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)
from oarlock.torch_scatter.scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from oarlock.torch_scatter.segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from oarlock.torch_scatter.segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)

#: The release whose interface this is, for code that checks it.
__version__ = "2.1.2"

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]


def install() -> None:
    """Makes `import torch_scatter` give this package. Call it before that import."""
    package = sys.modules[__name__]
    if sys.modules.get("torch_scatter") not in (None, package):
        raise RuntimeError("install: another torch_scatter is already imported; call this earlier")
    sys.modules["torch_scatter"] = package
    for name in ("composite", "scatter", "segment_coo", "segment_csr", "utils"):
        sys.modules[f"torch_scatter.{name}"] = sys.modules[f"{__name__}.{name}"]
    for name in ("logsumexp", "softmax", "std"):
        sys.modules[f"torch_scatter.composite.{name}"] = sys.modules[f"{__name__}.composite"]
