"""Every other way to make a call must agree with the plain PyTorch call."""

import torch

from properties.case import to_torch
from properties.checks import derivatives, noise, require_derivatives_close
from properties.draw import FLOATS


def _require_same(found, expected, case):
    assert found[0].dtype == expected[0].dtype
    narrowest = min(case.dtype, case.values[0].dtype, key=lambda dtype: dtype.itemsize)
    require_derivatives_close(found, expected, narrowest if narrowest in FLOATS else FLOATS[0])


def _require_like_eager(function, case, draw):
    values = [to_torch(x) for x in case.values]
    found, expected = [function(*values)], [case.on_torch(*values)]
    if case.highest_order > 0:
        upstream = noise(draw, expected[0].shape, case.dtype)
        found += derivatives(function, values, upstream)
        expected += derivatives(case.on_torch, values, upstream)
    _require_same(found, expected, case)


class _Model(torch.nn.Module):
    """Its plans are either inputs, or built inside."""

    def __init__(self, case, draw):
        super().__init__()
        self.run, self.plan = case.run, case.plan
        self.builds_plans = draw.chance("builds plans")
        indices = [to_torch(index) for index in case.indices]
        self.given = lambda: indices if self.builds_plans else case.plan(*indices)

    def forward(self, values, indices):
        return self.run(*values, *(self.plan(*indices) if self.builds_plans else indices))


def check_compiled(case, draw):
    torch.compiler.reset()
    model = _Model(case, draw)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")

    def run(*values):
        return compiled([x.requires_grad_(case.highest_order > 0) for x in values], model.given())

    _require_like_eager(lambda *values: run(*(x.view_as(x) for x in values)), case, draw)


def check_exported(case, draw):
    model = _Model(case, draw)
    program = torch.export.export(model, ([to_torch(x) for x in case.values], model.given()))
    if draw.chance("decomposed", 0.3):
        program = program.run_decompositions()
    module = program.module()
    _require_like_eager(lambda *values: module(list(values), model.given()), case, draw)


def check_batched(case, draw):
    """`vmap` of the result and of its gradients, over some operands, against a loop."""
    values = [to_torch(x) for x in case.values]
    size, lead = draw.choice("batch size", [1, 2, 3]), draw.random.randrange(len(values))
    dims = [
        draw.random.randint(0, x.dim()) if i == lead or draw.chance("batched") else None
        for i, x in enumerate(values)
    ]
    members = [
        [
            x if dim is None else x.flatten().roll(k).view(x.shape)
            for x, dim in zip(values, dims, strict=True)
        ]
        for k in range(size)
    ]
    plans = case.plan(*map(to_torch, case.indices))
    upstream = noise(draw, case.on_torch(*values).shape, case.dtype)

    def function(*operands):
        if case.highest_order == 0:
            return [case.run(*operands, *plans)]
        result, pull = torch.func.vjp(lambda *each: case.run(*each, *plans), *operands)
        return [result, *pull(upstream)]

    def plain(*operands):
        rest = derivatives(case.on_torch, operands, upstream) if case.highest_order else []
        return [case.on_torch(*operands), *rest]

    stacked = [
        column[0] if dim is None else torch.stack(column, dim)
        for column, dim in zip(zip(*members, strict=True), dims, strict=True)
    ]
    expected = [torch.stack(column) for column in zip(*(plain(*m) for m in members), strict=True)]
    _require_same(torch.vmap(function, tuple(dims))(*stacked), expected, case)


def check_forward_mode(case, draw):
    if case.highest_order < 2:
        return
    values = tuple(to_torch(x).contiguous() for x in case.values)
    tangents = tuple(noise(draw, x.shape).contiguous() for x in values)
    found = torch.func.jvp(case.on_torch, values, tangents)
    upstream = torch.zeros_like(found[0])
    expected = [case.oracle(*values), derivatives(case.oracle, values, upstream, tangents)[-1]]
    _require_same(found, expected, case)


def check_paddle(case, draw):
    import paddle

    def converted(x, learns=False):
        return paddle.to_tensor(x.copy(), stop_gradient=not learns)

    values = [converted(x, learns=True) for x in case.values]
    result = case.run(*values, *case.plan(*map(converted, case.indices)))
    tensors = [to_torch(x) for x in case.values]
    found, expected = [result], [case.on_torch(*tensors)]
    if case.highest_order > 0:
        upstream = noise(draw, result.shape)
        twice = case.highest_order > 1 and draw.chance("twice")
        directions = [noise(draw, x.shape) for x in tensors] if twice else None
        flowing = converted(upstream.numpy(), learns=twice)
        found += paddle.grad(result, values, flowing, create_graph=twice)
        if twice:
            pairs = zip(found[1:], directions, strict=True)
            along = sum((g * converted(d.numpy())).sum() for g, d in pairs)
            inputs = [*values, flowing]
            second = paddle.grad(along, inputs, allow_unused=True)
            found += [
                paddle.zeros_like(x) if g is None else g
                for g, x in zip(second, inputs, strict=True)
            ]
        expected += derivatives(case.on_torch, tensors, upstream, directions)
    _require_same([torch.from_numpy(x.numpy()) for x in found], expected, case)
