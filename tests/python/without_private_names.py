"""Hides each of PyTorch's private names from Oarlock in turn, and uses what depends on them.

PyTorch needs its own names, so one is hidden only while Oarlock looks for it. Each trial is a fork.
"""

import functools
import importlib
import os
import sys
import traceback

import torch
import torch._dynamo
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode


def pooled(x):
    import oarlock

    return oarlock.segment_reduce(x * x, torch.tensor([1, 0, 1]), size=2).sin().sum()


def expected(x):
    return torch.stack([x[1] * x[1], x[0] * x[0] + x[2] * x[2]]).sin().sum()


def use_everything():
    import oarlock.torch

    x = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(pooled, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(pooled, x)
    twice = torch.func.jacfwd(torch.func.jacfwd(pooled))
    assert_close(twice(x), torch.func.hessian(expected)(x))
    assert_close(torch.compile(pooled, fullgraph=True, backend="eager")(x), expected(x))

    leaked = []
    torch.func.grad(lambda x: leaked.append(oarlock.Groups(x[:, 0].long().abs())) or x.sum())(x)
    assert oarlock.segment_reduce(x, leaked[0]).sum().isclose(x.sum())

    table = oarlock.torch.Embedding(5, 2, sparse=True)
    table(torch.tensor([3, 1, 3])).sum().backward()
    assert table.weight.grad.values().tolist() == [[1, 1], [2, 2]]

    ones = torch.ones(3, 3)
    with torch.autocast("cpu", torch.bfloat16), FlopCounterMode(display=False) as counter:
        assert oarlock.addmm(None, ones, ones).dtype == torch.bfloat16
    assert counter.get_total_flops() == 54
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        oarlock.sum(ones)
    assert "oarlock::sum" in {event.name for event in profile.events()}

    class Model(torch.nn.Module):
        forward = staticmethod(pooled)

    program = torch.export.export(Model(), (x.detach(),)).run_decompositions()
    assert not any("oarlock" in str(node.target) for node in program.graph.nodes)
    assert_close(program.module()(x), expected(x))


def try_without(module, name):
    find = functools.reduce

    def reduce(function, names, *start):
        if function is getattr and (start[0].__name__, ".".join(names)) == (module, name):
            raise AttributeError(name)
        return find(function, names, *start)

    functools.reduce = reduce
    importlib.import_module("oarlock._torch")
    functools.reduce = find
    use_everything()


def main():
    torch.set_num_threads(1)
    torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).run_decompositions()  # imports, once
    failures = []
    for each in sys.argv[1:]:
        if os.fork() == 0:
            try:
                try_without(*each.split(":"))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.wait()[1] != 0:
            failures.append(each)
    sys.exit(f"These cannot be done without: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
