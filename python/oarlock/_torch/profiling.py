"""Names for `torch.profiler`, which sees nothing of a call that bypasses the dispatcher."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd import profiler

#: The operator that is being profiled on this thread, after which its gradient is named.
running: ContextVar[str | None] = ContextVar("running", default=None)


def named(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if not profiler._is_profiler_enabled:
        return function(*arguments)
    token = running.set(name)
    try:
        # The public `record_function` is itself an operator, and costs more than a small call.
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        with torch._C._profiler._RecordFunctionFast(f"oarlock::{name}", tensors):
            return function(*arguments)
    finally:
        running.reset(token)
