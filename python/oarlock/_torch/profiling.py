"""Names for `torch.profiler`, which sees nothing of a call that bypasses the dispatcher."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from oarlock._torch.private import may_be_profiling, record_function

#: The operator that is being profiled on this thread, after which its gradient is named.
running: ContextVar[str | None] = ContextVar("running", default=None)


def named(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if not may_be_profiling():
        return function(*arguments)
    token = running.set(name)
    try:
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        with record_function(f"oarlock::{name}", tensors):
            return function(*arguments)
    finally:
        running.reset(token)
