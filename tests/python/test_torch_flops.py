"""`FlopCounterMode`, against PyTorch's own products."""

import torch
from torch.utils.flop_counter import FlopCounterMode

import oarlock
from support import run_python


def flops_of(function, *shapes):
    with FlopCounterMode(display=False) as counter:
        function(*(torch.randn(shape, requires_grad=True) for shape in shapes)).sum().backward()
    return counter.get_total_flops()


def test_products_count_as_those_of_pytorch_do():
    shapes = [(2,), (3, 4), (4, 2)]
    assert flops_of(oarlock.addmm, *shapes) == flops_of(torch.addmm, *shapes) == 3 * 48
    for shapes in ([(2, 3, 4), (2, 4, 5)], [(2, 3, 4), (4, 5)]):
        assert flops_of(lambda x, y: oarlock.addmm(None, x, y), *shapes) == 3 * 240
    shapes = [(5, 4), (2, 4, 3)]
    ours = flops_of(lambda x, y: oarlock.segment_addmm(None, x, y, [0, 2, 5]), *shapes)
    assert ours == flops_of(lambda x, y: torch.cat([x[:2] @ y[0], x[2:] @ y[1]]), *shapes)


def test_the_first_call_of_a_process_is_counted():
    program = """
import oarlock, torch, torch.utils.flop_counter as counting
with counting.FlopCounterMode(display=False) as counter, torch.inference_mode():
    oarlock.addmm(None, torch.ones(3, 4), torch.ones(4, 2))
print(counter.get_total_flops())
"""
    assert int(run_python(program).stdout) == 48
