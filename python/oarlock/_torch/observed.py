"""The native module's functions, while a profiler, a dispatch mode or `torch.jit.trace` runs."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.jit import is_tracing  # type: ignore[attr-defined]

from oarlock import _native
from oarlock._torch import profiling, symbols, traced

#: The places of the arguments that a model may compute from a tensor's shape.
_SIZES = {
    "segment_reduce": (3,),
    "segment_softmax": (2,),
    "slice": (2, 3),
    "slice_assign": (3, 4),
    "pad": (1,),
}


def _call(name: str, *arguments: Any) -> Any:
    function = getattr(_native, name)
    if is_tracing() and any(isinstance(x, Tensor) for x in arguments):
        sizes = _SIZES.get(name, ())
        with symbols.collecting():
            return function(
                *(symbols.stand_in(x) if i in sizes else x for i, x in enumerate(arguments))
            )
    if name == "gather" and isinstance(arguments[0], Tensor):
        x, index, _, sparse_grad = arguments[:4]
        if traced.needs_eager(sparse_grad, x, index):
            return traced.eagerly(name, *arguments)
    return profiling.named(name, function, *arguments)


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return functools.partial(_call, name)
