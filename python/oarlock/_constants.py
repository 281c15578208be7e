"""Arguments that are read as plain numbers, and so must not be tensors that need a gradient.

The native module checks an eager call. `torch.compile` traces this file for the others.
"""

from typing import Any

from oarlock._adapter import LOADERS, is_tensor_of


def needs_gradient(x: Any) -> bool:
    """Whether `x` is a tensor that is being differentiated, in either mode."""
    for framework, load in LOADERS.items():
        if is_tensor_of(framework, x):
            return load().needs_gradient(x)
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
