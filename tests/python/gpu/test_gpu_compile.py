"""`torch.compile` on a GPU."""

import pytest
import torch
from gpu_support import attention_loss, attention_step, inputs_on, needs_gpu

import oarlock

pytestmark = needs_gpu


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_step_matches_the_eager_one(mode):
    torch.compiler.reset()
    x, src, dst = inputs_on("cuda")
    graph = oarlock.Graph(src, dst, 500)
    compiled = torch.compile(attention_loss, fullgraph=True, mode=mode)
    for _ in range(4):  # CUDA graphs warm up, record, and then replay
        with torch.no_grad():
            x.mul_(0.9)
        torch.compiler.cudagraph_mark_step_begin()
        loss = compiled(x, graph, src)
        results = loss.detach().clone(), torch.autograd.grad(loss, x)[0].clone()
        torch.testing.assert_close(results, attention_step(x, graph, src), rtol=1e-3, atol=1e-3)
