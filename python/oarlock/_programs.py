"""Runs the gradient programs of the C++ rules through a framework's own differentiable calls."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._types import Attributes, Program

NO_SLOT = -1
_NO_PLAN, _SAME_PLAN, _REVERSED_PLAN = range(3)


def slots_read(program: Program) -> set[int]:
    steps, gradients = program
    return {slot for _, _, slots, _ in steps for slot in slots}.union(gradients)


def without_gradient(program: Program, input: int) -> Program:
    steps, gradients = program
    a, b, c = (NO_SLOT if i == input else slot for i, slot in enumerate(gradients))
    return steps, (a, b, c)


def interpret(
    program: Program,
    saved: Sequence[Any],
    upstream: Any,
    plan: Any,
    zeros_like_input: Callable[[int], Any],
    run_step: Callable[[str, Attributes, Any, list[Any]], Any],
) -> list[Any]:
    """`saved` has the inputs and then the output. Returns a gradient or `None` for each input."""
    steps, gradients = program
    values = [*saved, upstream]
    read = slots_read(program)
    for i in range(len(gradients)):
        values.append(zeros_like_input(i) if len(values) in read else None)
    last_use = dict.fromkeys(gradients, len(steps))
    for i in reversed(range(len(steps))):
        if len(values) + i in last_use:
            last_use = dict.fromkeys(steps[i][2], i) | last_use
    for i, (name, attributes, slots, use) in enumerate(steps):
        if len(values) not in last_use:
            values.append(None)
            continue
        own_plan = None if use == _NO_PLAN else plan if use == _SAME_PLAN else plan.reversed()
        inputs = [None if slot == NO_SLOT else values[slot] for slot in slots]
        values.append(run_step(name, attributes, own_plan, inputs))
        for slot in slots:  # letting go early keeps the peak of memory low
            if slot != NO_SLOT and last_use[slot] == i:
                values[slot] = None
    return [None if slot == NO_SLOT else values[slot] for slot in gradients]
