"""PyTorch support. It links to nothing of PyTorch's, so one build serves every release.

Plain tensors go straight to the native module. Anything else (transforms, tracing, subclasses) goes
through `steps`, where each internal operator is a call of one `torch.library` operator.
"""

from oarlock._torch import library, plan_operators, traced
from oarlock._torch.adapter import TORCH

__all__ = ["TORCH", "library", "plan_operators", "traced"]
