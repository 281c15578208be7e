"""Carries symbolic sizes through native code, which knows only integers.

A symbol goes in as a number too large to be a real size, and is swapped back wherever that number
comes out. Native code calls `apply` to compute with one; see src/dispatch/sizes.h.
"""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from oarlock._native import FIRST_SYMBOL
from oarlock._torch import private

_symbols: ContextVar[list[Any] | None] = ContextVar("symbols", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[list[Any]]:
    symbols: list[Any] = []
    token = _symbols.set(symbols)
    try:
        yield symbols
    finally:
        _symbols.reset(token)


def in_use() -> Sequence[Any]:
    return _symbols.get() or ()


def _is_symbol(value: Any) -> bool:
    """Under `torch.jit.trace`, a size is a 0-d tensor."""
    if isinstance(value, torch.Tensor):
        return private.is_jit_tracing() and value.dim() == 0 and not value.is_floating_point()
    return isinstance(value, torch.SymInt)


def _each_number(value: Any, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each_number(entry, convert) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_each_number(entry, convert) for entry in value]
    return convert(value) if isinstance(value, int) or _is_symbol(value) else value


def stand_in(value: Any) -> Any:
    """`value` with a number for each symbol. Outside `collecting`, a symbol is specialised."""
    symbols = _symbols.get()

    def convert(number: Any) -> Any:
        if not _is_symbol(number):
            return number
        if symbols is None:
            return int(number)
        symbols.append(number)
        return FIRST_SYMBOL + len(symbols) - 1

    return _each_number(value, convert)


def restore(value: Any, symbols: Sequence[Any]) -> Any:
    def convert(number: int) -> Any:
        place = abs(number) - FIRST_SYMBOL
        if not 0 <= place < len(symbols):
            return number
        return symbols[place] if number > 0 else -symbols[place]  # stored programs negate them

    return _each_number(value, convert) if symbols else value


def apply(operation: str, a: int, b: int) -> int:
    left, right = restore([a, b], in_use())
    if operation == "broadcast":
        return stand_in(torch.broadcast_shapes((left,), (right,))[0])
    result = getattr(operator, operation)(left, right)
    return int(bool(result)) if operation == "lt" else stand_in(result)
