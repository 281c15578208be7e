"""Every private name of PyTorch's that Oarlock uses.

Any release may drop one. Each therefore has a substitute made of public functions, or an answer
that is always safe, which gives the same results more slowly.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

#: The names that were looked for, as (module, attribute). A test hides each in turn.
NAMES: list[tuple[str, str]] = []


def _find(module: str, name: str, substitute: Any = None) -> Any:
    NAMES.append((module, name))
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (AttributeError, ImportError):
        return substitute


def _reader(module: str, name: str, substitute: Callable[[], Any]) -> Callable[[], Any]:
    """For a variable, whose value changes."""
    if _find(module, name) is None:
        return substitute
    return functools.partial(getattr, sys.modules[module], name)


def _raises(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        function(*arguments)
    except RuntimeError:
        return True
    return False


def _proxy_mode() -> Any:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # it is slow to import

    return get_proxy_mode()


# What is going on around a call.


class _RefusedByTransforms(torch.autograd.Function):
    """`torch.func` refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _probe_transforms() -> bool:
    return not torch.compiler.is_dynamo_compiling() and _raises(_RefusedByTransforms.apply)


def _probe_forward_level() -> int:
    if torch.compiler.is_compiling():
        return 0
    scalar = torch.zeros((), device="cpu")
    return -1 if _raises(forward_ad.make_dual, scalar, scalar) else 0


is_transforming = _find("torch._C", "_are_functorch_transforms_active", _probe_transforms)
is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined]
#: The same with no Python frame, for every eager call. PyTorch 2.10 cannot compile it.
is_jit_tracing_natively = _find("torch._C", "_is_tracing", is_jit_tracing)
may_have_modes = _find("torch._C", "_len_torch_dispatch_stack", lambda: True)
may_autocast = _find("torch._C", "_is_any_autocast_enabled", lambda: True)
may_be_profiling = _reader("torch.autograd.profiler", "_is_profiler_enabled", lambda: True)
#: It is -1 outside `forward_ad.dual_level`.
forward_level = _reader("torch.autograd.forward_ad", "_current_level", _probe_forward_level)
_exporting_flag = _reader("torch.compiler", "_is_exporting_flag", lambda: True)


def is_exporting() -> bool:
    """While PyTorch 2.10 compiles, `is_exporting()` is always true. Its flag is right."""
    return _exporting_flag() and torch.compiler.is_exporting()


def is_compiling_ahead_of_time() -> bool:
    """Whether AOTInductor is at work. If it is, it has been imported."""
    inductor = getattr(sys.modules.get("torch._inductor.virtualized"), "V", None)
    return getattr(inductor, "aot_compilation", False) is True


def may_have_hooks(module: torch.nn.Module) -> bool:
    """True also if PyTorch no longer keeps them under these names."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, name, True) for name in names)


# Dispatch modes.

_DISPATCH = "torch.utils._python_dispatch"
#: None if PyTorch will not say.
mode_stack = _find(_DISPATCH, "_get_current_dispatch_mode_stack")
without_modes = _find(_DISPATCH, "_disable_current_modes", contextlib.nullcontext)
_mode_at = _find("torch._C", "_get_dispatch_mode")
_PROXY = _find("torch._C", "_TorchDispatchModeKey.PROXY")


def is_recording_aten() -> bool:
    """Whether a graph is being recorded below autograd, as `run_decompositions` does it.

    `torch.export.export` records calls before they reach the dispatcher, and does not count.
    """
    if _mode_at is not None and _PROXY is not None:
        return _mode_at(_PROXY) is not None
    mode = _proxy_mode()
    return mode is not None and not mode.pre_dispatch


def has_tracing_mode() -> bool:
    """Whether one of PyTorch's own modes traces or fakes calls, rather than only watching them."""
    if mode_stack is not None:
        return any(mode.is_infra_mode() for mode in mode_stack())
    return _proxy_mode() is not None or type(torch.empty(0)) is not Tensor


# Tensors.

has_storage = _find("torch._C", "_has_storage", lambda x: not _raises(x.untyped_storage))
#: An upstream gradient that is known to be 0 has no memory.
is_zero_tensor = _find(
    "torch", "Tensor._is_zerotensor", lambda x: type(x) is Tensor and x.data_ptr() == 0
)
#: A tensor that outlives its `torch.func` transform is a wrapper with no memory of its own.
unwrap_if_dead = _find(
    "torch._C",
    "_functorch.unwrap_if_dead",
    lambda x: x if is_transforming() else torch.func.debug_unwrap(x),
)
sparse_indices = _find("torch", "Tensor._indices")
set_coalesced = _find("torch", "Tensor._coalesced_")
#: Runs a function when the backward pass ends.
after_backward = _find("torch.autograd", "Variable._execution_engine.queue_callback")


# Autograd and the compiler.


@contextlib.contextmanager
def _leaving_inference_mode(_: bool) -> Iterator[None]:
    """That turns both modes of autograd on, so the backward one is put back."""
    was_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(was_recording):
        yield


set_forward_mode = _find(
    "torch.autograd.forward_ad", "_set_fwd_grad_enabled", _leaving_inference_mode
)
#: The public one is itself an operator, and costs more than a small call.
record_function = _find(
    "torch._C",
    "_profiler._RecordFunctionFast",
    lambda name, _: torch.profiler.record_function(name),
)
#: The public one imports the compiler, which takes seconds.
disable_dynamo = _find("torch._compile", "_disable_dynamo", torch.compiler.disable)
#: Tells the compiler a fact about a size.
assume = _find("torch", "_check", lambda _: None)
assert_in_graph = _find("torch", "_assert_async", lambda *_: None)
#: Without these, a plan cannot be an input of an exported program.
register_container = _find("torch.utils._pytree", "register_pytree_node")
AttributeKey = _find("torch.utils._pytree", "GetAttrKey")
#: A loaded library that is linked to PyTorch's OpenMP. Without it, Oarlock uses its own threads.
openmp_library = _find("torch._C", "__file__")
