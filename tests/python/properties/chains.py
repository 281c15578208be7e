"""Random programs: each operator's first operand depends on the results before it."""

import torch

from properties.case import to_torch
from properties.checks import derivatives, noise, require_derivatives_close
from properties.draw import FLOATS
from properties.families import DIFFERENTIABLE, FAMILIES


def _link(draw):
    while True:
        case = FAMILIES[draw.choice("operator", DIFFERENTIABLE)](draw)
        result = case.on_numpy(*case.values)
        if case.highest_order > 1 and result.size > 0 and abs(result).max() < 1e3:
            return case


def _mixed_into(operand, earlier):
    places = torch.arange(operand.numel()).reshape(operand.shape) % earlier.numel()
    return operand + earlier.sin().flatten()[places]


def check_chain(draw):
    cases = [_link(draw) for _ in range(draw.random.randint(2, 5))]
    # A result may feed several later operators, and any of their operands.
    feeds = [
        [draw.random.randrange(i) if i and draw.chance("fed") else None for _ in case.values]
        for i, case in enumerate(cases)
    ]
    for i in range(1, len(cases)):
        feeds[i][0] = i - 1

    def program(way):
        def run(*leaves):
            leaves, results = iter(leaves), []
            for case, sources in zip(cases, feeds, strict=True):
                operands = [
                    next(leaves) if k is None else _mixed_into(next(leaves), results[k])
                    for k in sources
                ]
                results.append(getattr(case, way)(*operands))
            return results[-1].sin()

        return run

    leaves = [to_torch(x) for case in cases for x in case.values]
    upstream = noise(draw, program("oracle")(*leaves).shape)
    directions = [noise(draw, x.shape) for x in leaves]
    found, expected = (
        derivatives(program(way), leaves, upstream, directions) for way in ("on_torch", "oracle")
    )
    require_derivatives_close(found, expected, FLOATS[0])
