"""What the native module needs to know of a framework, and which framework an array is from."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# The routes that a call can take:
# - DIRECT: the kernels run at once.
# - RECORDED: they run, and `Adapter.record` then attaches a gradient to the result.
# - DELEGATED: the native module hands the call to `Adapter.take_over`. If that calls back with this
#   route, the arguments are checked, and `Adapter.delegate` gets the operator's attributes.
DIRECT, RECORDED, DELEGATED = range(3)

#: For each framework that has an adapter of its own, a function that imports and returns it.
LOADERS: dict[str, Callable[[], Any]] = {}

# The classes of PyTorch's and Paddle's types, in their several releases.
_DTYPE_CLASSES = ("dtype", "DataType", "VarType")


class Adapter:
    """Serves any library that speaks DLPack, with no gradients. Frameworks extend it."""

    #: The class that has the DLPack table of C functions, if any.
    array_type: type | None = None
    #: Before version 1.0, DLPack cannot say so itself.
    is_always_writable = False
    #: Whether NumPy's arrays may be the indices of a call on its own.
    takes_numpy_indices = True
    #: Takes a call's arrays. If absent, every call is direct.
    route: Callable[..., int] | None = None
    thread_count: Callable[[], int] | None = None
    #: A loaded library through which the framework's OpenMP threads can be reached.
    openmp_library: str | None = None
    #: A GPU's stream by its number, for a framework with no table of C functions. With neither,
    #: a call waits for the GPU before it returns. The answer is None for the default stream, or
    #: has the handle as `ptr`, and is kept while any result or plan that was made on it lives.
    current_stream: Callable[[int], Any] | None = None
    allows_tf32: Callable[[], bool] | None = None

    def __init__(self, from_dlpack: Callable[[Any], Any]) -> None:
        self.from_dlpack = from_dlpack

    def exportable(self, array: Any) -> Any:
        return array

    def unwrapped(self, array: Any) -> Any:
        """Asked of an array that could not be read. The answer lives as long as the array does."""
        return array

    def mark_written(self, array: Any) -> None:
        pass

    def needs_gradient(self, array: Any) -> bool:
        return False

    def plain_route(self, *arrays: Any) -> int:
        """`route`, ignoring what only watches a call or casts its arguments."""
        return DIRECT if self.route is None else self.route(*arrays)

    def adopt_plan(self, plan: Any) -> None:
        """Called with each new `Groups` or `Graph` that was built from this framework's arrays."""


NUMPY = Adapter(np.from_dlpack)


@functools.cache
def _adapter_of_library(from_dlpack: Callable[[Any], Any]) -> Adapter:
    return Adapter(from_dlpack)


@functools.cache
def _adapter_of_cupy(cupy: Any) -> Adapter:
    adapter = Adapter(cupy.from_dlpack)
    adapter.current_stream = cupy.cuda.get_current_stream
    return adapter


def is_tensor_of(framework: str, value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(framework), "Tensor", ()))


def _refuse_placeholder(value: Any) -> None:
    """What another compiler traces with has no memory to read."""
    for base in type(value).__mro__:
        library = base.__module__.partition(".")[0]
        if library in ("jax", "jaxlib") and base.__name__.endswith("Tracer"):
            raise TypeError(
                "oarlock cannot run under jax.jit, jax.grad, jax.vmap or another JAX transform, "
                "whose tracers hold no data. Call it outside, or through jax.pure_callback"
            )
        if library == "paddle" and base.__name__ in ("Value", "Variable"):
            raise TypeError(
                "oarlock cannot run under paddle.jit.to_static or in Paddle's static mode, "
                "whose tensors hold no data. Call it in dynamic mode, outside to_static"
            )


def adapter_for(value: Any) -> Adapter | None:
    """None for what belongs to no framework. The answer depends on the value's type alone."""
    _refuse_placeholder(value)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("oarlock would ignore the mask of a masked array; pass array.filled(...)")
    if isinstance(value, np.ndarray):
        return NUMPY
    for framework, load in LOADERS.items():
        if is_tensor_of(framework, value):
            return load()
    if isinstance(own := getattr(type(value), "_oarlock_adapter", None), Adapter):
        return own
    if not hasattr(type(value), "__dlpack__"):
        return None
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _adapter_of_cupy(sys.modules["cupy"])
    if hasattr(value, "__array_namespace__"):
        library = value.__array_namespace__()
    else:
        library = sys.modules.get(type(value).__module__.partition(".")[0])
    return _adapter_of_library(getattr(library, "from_dlpack", np.from_dlpack))


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype == "bfloat16":
        return dtype
    if isinstance(dtype, str | type | np.dtype):
        return np.dtype(dtype).name
    return str(dtype).rpartition(".")[2]  # "torch.float32", "paddle.float32"


def dtype_or_code(value: Any) -> Any:
    """For an attribute of `run_op`: the name of a type, or one of Paddle's codes as it is."""
    if value is None or str(value) == "DataType.UNDEFINED":
        return -1
    is_type = isinstance(value, type | np.dtype) or type(value).__name__ in _DTYPE_CLASSES
    return dtype_name(value) if is_type else value
