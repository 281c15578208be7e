"""Arguments that are read as plain numbers, and so must not be tensors that need a gradient.

The native module checks an eager call. `torch.compile` traces this file for the others.
"""

import sys
from typing import Any

from oarlock._adapter import dtype_name, is_tensor_of


def _torch_needs_gradient(x: Any) -> bool:
    torch = sys.modules["torch"]
    if not (x.is_floating_point() or x.is_complex()):
        return False
    if x.requires_grad and torch.is_grad_enabled():
        return True
    if not torch._C._are_functorch_transforms_active():
        return torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    if torch.compiler.is_dynamo_compiling():
        return True  # it cannot look inside a transform's wrapper
    from oarlock._torch.probe import is_differentiated

    return is_differentiated(x)


def needs_gradient(x: Any) -> bool:
    """Whether `x` is a tensor that is being differentiated, in either mode."""
    if is_tensor_of("torch", x):
        return _torch_needs_gradient(x)
    if is_tensor_of("paddle", x):
        is_integer = dtype_name(x.dtype).startswith(("int", "uint", "bool"))
        return not (is_integer or x.stop_gradient) and sys.modules["paddle"].is_grad_enabled()
    return False


def require_constant(name: str, argument: str, value: Any) -> None:
    """For a number, or a list of them."""
    if isinstance(value, (list, tuple)):
        for entry in value:
            require_constant(name, argument, entry)
    elif needs_gradient(value):
        raise TypeError(
            f"{name}: {argument} is read as plain numbers, which would lose the gradient of a "
            "tensor given there. Detach it, or work it into an argument that is a tensor"
        )


def require_constant_lists(name: str, **arrays: Any) -> None:
    """For arguments that may be tensors as a whole."""
    for argument, array in arrays.items():
        if isinstance(array, (list, tuple)):
            require_constant(name, argument, array)
