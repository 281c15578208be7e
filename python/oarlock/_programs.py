"""Runs the programs that the C++ rules write, through a framework's own differentiable calls."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._types import Attributes, Program

NO_SLOT = -1
_NO_PLAN, _SAME_PLAN, _REVERSED_PLAN = range(3)


def slots_read(program: Program) -> set[int]:
    steps, results = program
    return {slot for _, _, _, inputs, _ in steps for slot in inputs}.union(results)


def without_first_gradient(program: Program) -> Program:
    steps, gradients = program
    return steps, (NO_SLOT, *gradients[1:])


def interpret(
    program: Program,
    saved: Sequence[Any],
    upstreams: Sequence[Any],
    plan: Any,
    zeros_like_input: Callable[[int], Any],
    run_step: Callable[[str, Attributes, Any, list[Any]], Sequence[Any]],
) -> list[Any]:
    """`saved` has the inputs and then the outputs. Returns each result, or `None` for zero.

    The slots are numbered as `Slots` in src/gradient/rule.h says.
    """
    steps, results = program
    # For each slot that is needed, the last step that reads it.
    last_use = dict.fromkeys(results, len(steps))
    for i, (*_, inputs, outputs) in reversed(list(enumerate(steps))):
        if any(slot in last_use for slot in outputs):
            last_use = dict.fromkeys(inputs, i) | last_use
    values = {NO_SLOT: None, **dict(enumerate([*saved, *upstreams]))}
    first_zeros = len(saved) + len(upstreams)
    for i in range(len(saved) - len(upstreams)):
        if first_zeros + i in last_use:
            values[first_zeros + i] = zeros_like_input(i)
    for i, (name, attributes, use, inputs, outputs) in enumerate(steps):
        if not any(slot in last_use for slot in outputs):
            continue
        own_plan = None if use == _NO_PLAN else plan if use == _SAME_PLAN else plan.reversed()
        tensors = [values[slot] for slot in inputs]
        values.update(zip(outputs, run_step(name, attributes, own_plan, tensors), strict=True))
        for slot in inputs:  # releasing early keeps the peak of memory low
            if last_use[slot] == i:
                values[slot] = None
    return [values[slot] for slot in results]
