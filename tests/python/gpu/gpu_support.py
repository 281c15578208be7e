"""What the PyTorch tests on a GPU share."""

import pytest
import torch

import oarlock

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def inputs_on(device):
    random = torch.Generator().manual_seed(0)
    x = torch.randn(500, 32, generator=random)
    src, dst = torch.randint(500, (2, 20_000), generator=random)
    return x.to(device).requires_grad_(), src.to(device), dst.to(device)


def attention_loss(x, graph, src):
    scores = oarlock.segment_softmax(oarlock.edge_dot(x, x, graph) / 32, graph.dst)
    mixed = oarlock.aggregate(x, graph, weight=scores)
    return oarlock.sum(oarlock.addmm(x[0], oarlock.gather(mixed, src[:64]), x[:32]) ** 2)


def attention_step(x, graph, src):
    loss = attention_loss(x, graph, src)
    return loss.detach(), *torch.autograd.grad(loss, x)


def kernels_of(call):
    """The names of the kernels, copies and fills that it runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_gpu = torch.autograd.DeviceType.CUDA
    return [event.name for event in profile.events() if event.device_type == on_gpu]
