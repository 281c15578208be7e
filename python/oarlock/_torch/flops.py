"""What `FlopCounterMode` counts. As for PyTorch's own operators, that is matrix products."""

import json
from typing import Any

from torch.utils._python_dispatch import _get_current_dispatch_mode_stack


def _count(text: str, _symbols: Any, _addend: Any, x: Any, y: Any, *_: Any, **__: Any) -> int:
    """In each product, every element of `x` meets every column of `y`, to multiply and to add."""
    is_product = json.loads(text)[0] in ("addmm", "segment_addmm", "segment_outer")
    return 2 * x.numel() * y.shape[-1] if is_product else 0


def teach_counters(step_operator: Any) -> None:
    """Gives the formula to the counters that are running.

    `register_flop_formula` would come too late: a counter copies the formulas when it is made, and
    this package may first be imported by a call that is being counted.
    """
    for mode in _get_current_dispatch_mode_stack():
        formulas = getattr(getattr(mode, "counter", None), "flop_registry", None)
        if formulas is not None:
            formulas.setdefault(step_operator.overloadpacket, _count)
