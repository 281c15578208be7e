"""Tells `FlopCounterMode` what to count."""

from collections.abc import Callable
from typing import Any

from oarlock._torch import private


def teacher(operators: set[Any], formula: Callable[..., int]) -> Callable[[], None]:
    """Returns a function that gives the formula to the counters that are running.

    `register_flop_formula` may come too late: a counter copies the formulas when it is made, and
    this package may first be imported by a call that is being counted.
    """
    if private.mode_stack is None:
        from torch.utils.flop_counter import register_flop_formula

        register_flop_formula(list(operators), get_raw=True)(formula)
        return lambda: None

    def teach() -> None:
        for mode in private.mode_stack():
            formulas = getattr(getattr(mode, "counter", None), "flop_registry", None)
            if formulas is not None:
                formulas.update(dict.fromkeys(operators - formulas.keys(), formula))

    return teach
