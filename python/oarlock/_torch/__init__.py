"""PyTorch support. It links to nothing of PyTorch's, so one build serves every release.

A call takes one of three ways, and nothing here is written for a particular operator:

- Plain tensors go straight to the native module, and `autograd` attaches the gradient.
- Under autocast, the profiler, `torch.func` or a dispatch mode, the native module hands the call to
  `observed`. If the tensors cannot be read, the operator then runs as a `steps.Step`.
- While `torch.compile` or `torch.export` traces, `traced` calls the operator that `schemas` has
  defined under `torch.ops.oarlock`. That goes on as in the second way.
"""

from oarlock._torch import stored
from oarlock._torch.adapter import TORCH

__all__ = ["TORCH", "stored"]
