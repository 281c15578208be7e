"""Runs the gradient programs of the C++ rules through a framework's own differentiable calls."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._types import Attributes, Program

NO_SLOT = -1
_NO_PLAN, _SAME_PLAN, _REVERSED_PLAN = range(3)


def slots_read(program: Program) -> set[int]:
    steps, gradients = program
    return {slot for _, _, slots, _ in steps for slot in slots}.union(gradients)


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
    for name, attributes, slots, use in steps:
        own_plan = None if use == _NO_PLAN else plan if use == _SAME_PLAN else plan.reversed()
        inputs = [None if slot == NO_SLOT else values[slot] for slot in slots]
        values.append(run_step(name, attributes, own_plan, inputs))
    return [None if slot == NO_SLOT else values[slot] for slot in gradients]
