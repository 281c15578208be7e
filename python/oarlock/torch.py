"""Importing this registers `torch.ops.oarlock`, which a saved program needs before it loads.

Calling an operator on a PyTorch tensor does the same.
"""

from oarlock._torch import library as _library  # noqa: F401
