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
    kinds: Sequence[Any],
    zeros: Callable[[Any, Any], Any],
    run_step: Callable[[str, Attributes, Any, list[Any]], Sequence[Any]],
) -> list[Any]:
    """Returns each result, or `None` for zero. src/gradient/rule.h says how slots are numbered.

    `saved` has the inputs and then the outputs, and `kinds` the shape and type of each of those,
    which `zeros` takes. An upstream is `None` if nothing has flowed into its output.
    """
    steps, results = program
    # For each slot that is needed, the last step that reads it.
    last_use = dict.fromkeys(results, len(steps))
    for i, (*_, inputs, outputs) in reversed(list(enumerate(steps))):
        if any(slot in last_use for slot in outputs):
            last_use = dict.fromkeys(inputs, i) | last_use
    values: dict[int, Any] = {NO_SLOT: None, **dict(enumerate([*saved, *upstreams]))}
    first_output, first_zeros = len(saved) - len(upstreams), len(saved) + len(upstreams)
    given = {len(saved) + k for k, x in enumerate(upstreams) if x is not None}
    absent = set(range(len(saved), first_zeros)) - given
    for slot in last_use:
        if slot in absent:
            values[slot] = zeros(*kinds[slot - len(upstreams)])
        elif 0 <= slot - first_zeros < first_output:
            values[slot] = zeros(*kinds[slot - first_zeros])
    for i, (name, attributes, use, inputs, outputs) in enumerate(steps):
        if not any(slot in last_use for slot in outputs):
            continue
        own_plan = None if use == _NO_PLAN else plan if use == _SAME_PLAN else plan.reversed()
        tensors = [values[slot] for slot in inputs]
        values.update(zip(outputs, run_step(name, attributes, own_plan, tensors), strict=True))
        if given.intersection(inputs):
            given.update(outputs)
        elif absent.intersection(inputs):  # it is 0, even where it came out as 0 times infinity
            absent.update(outputs)
            values.update({k: zeros(values[k].shape, values[k].dtype) for k in outputs})
        for slot in inputs:  # releasing early keeps the peak of memory low
            if last_use[slot] == i:
                values[slot] = None
    return [values[slot] for slot in results]
