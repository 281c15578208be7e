"""Hands the lower layers what they need from the higher ones, so that none imports upwards.

The native module calls the functions of this module by name. Each adapter is imported on first
need, since it imports its framework.
"""

import sys
from typing import Any

from oarlock import _native
from oarlock._adapter import LOADERS, NUMPY, adapter_for, dtype_name, dtype_or_code
from oarlock._constants import require_constant

__all__ = ["NUMPY", "adapter_for", "dtype_name", "dtype_or_code", "require_constant"]


def call_by_parts(name: str, *arguments: Any) -> Any:
    """The result of a call that was refused for a type, or None if that type is not served."""
    from oarlock._other_types import operators, paddle_ops

    if name == "run_op":
        return paddle_ops.run_op_by_parts(*arguments[:4])
    return operators.call(name, *arguments)


def _torch() -> Any:
    from oarlock._torch import TORCH

    return TORCH


def _paddle() -> Any:
    from oarlock._paddle import PADDLE

    return PADDLE


LOADERS.update(torch=_torch, paddle=_paddle)
_native.set_hooks(sys.modules[__name__])
