"""A tensor that is given for a number, or inside a list, never loses its gradient in silence."""

import paddle
import pytest
import torch
from torch.autograd import forward_ad

import oarlock
from oarlock.paddle_ops import run_op

GRAPH = oarlock.Graph([0, 1], [0, 0], 2)
# Each is linear in `a`, and `x` is [2, 2].
CALLS = {
    "addmm: alpha": lambda x, a: oarlock.addmm(None, x, x, alpha=a),
    "addmm: beta": lambda x, a: oarlock.addmm(x, x, x, beta=a),
    "addmm: input": lambda x, a: oarlock.addmm([a, a], x, x),
    "pad: value": lambda x, a: oarlock.pad(x, [(1, 0), (0, 0)], a),
    "segment_reduce: fill": lambda x, a: oarlock.segment_reduce(x, [0, 0], size=2, fill=a),
    "aggregate: fill": lambda x, a: oarlock.aggregate(x, GRAPH, fill=a),
    "aggregate: weight": lambda x, a: oarlock.aggregate(x, GRAPH, weight=[a, 1.0]),
    "edge_dot: y": lambda x, a: oarlock.edge_dot(x, [[a, a], [a, a]], GRAPH),
    "embedding_bag: weight": lambda x, a: oarlock.embedding_bag(x, [0], [0, 1], weight=[a]),
    "segment_addmm: input": lambda x, a: oarlock.segment_addmm([a, a], x, x[None], [0, 2]),
    "scatter: updates": lambda x, a: oarlock.scatter(x, [0], [[a, 1.0]]),
    "scatter_nd: updates": lambda x, a: oarlock.scatter_nd(x, [[0, 0]], (a,)),
    "put_along_axis: updates": lambda x, a: oarlock.put_along_axis(x, [[0]], [a], 0),
    "slice_assign: value": lambda x, a: oarlock.slice_assign(x, [a, a], 0, 0, 1),
}
every_call = pytest.mark.parametrize("name", CALLS)
X, TWO, ONE = torch.ones(2, 2), torch.tensor(2.0), torch.tensor(1.0)


def with_dual(function):
    with forward_ad.dual_level():
        return function(X, forward_ad.make_dual(TWO, ONE))


def inside_a_gradient_for_x(function):
    return lambda a: torch.func.grad(lambda x: function(x, a * 1).sum())(X).sum()


MODES = {
    "backward": lambda f: f(X, TWO.clone().requires_grad_()),
    "forward": with_dual,
    "grad": lambda f: torch.func.grad(lambda a: f(X, a).sum())(TWO),
    "jvp": lambda f: torch.func.jvp(lambda a: f(X, a), (TWO,), (ONE,)),
    "outer grad": lambda f: torch.func.grad(inside_a_gradient_for_x(f))(TWO),
    "outer jvp": lambda f: torch.func.jvp(inside_a_gradient_for_x(f), (TWO,), (ONE,)),
    "paddle": lambda f: f(paddle.ones([2, 2]), paddle.to_tensor(2.0, stop_gradient=False)),
}


@pytest.mark.parametrize("mode", MODES)
@every_call
def test_it_is_refused(name, mode):
    with pytest.raises(TypeError, match=f"{name} is read as plain numbers"):
        MODES[mode](CALLS[name])


@every_call
def test_it_is_refused_when_compiled(name):
    torch.compiler.reset()
    with pytest.raises(TypeError, match=f"{name} is read as plain numbers"):
        torch.compile(CALLS[name], backend="eager")(X, TWO.clone().requires_grad_())


@every_call
def test_a_tensor_that_needs_no_gradient_is_a_number(name):
    call = CALLS[name]
    expected = call(X, 2.0).tolist()
    assert call(X, TWO).tolist() == expected
    assert call(paddle.ones([2, 2]), paddle.to_tensor(2.0)).tolist() == expected
    with torch.no_grad():
        assert call(X, torch.nn.Parameter(TWO)).tolist() == expected


def test_a_constant_made_inside_a_transform_is_a_number():
    def loss(x):
        return oarlock.addmm(None, x, x, alpha=torch.ones(()) * 2).sum()

    assert torch.func.grad(loss)(X).tolist() == [[8, 8], [8, 8]]
    assert torch.func.jvp(loss, (X,), (X,))[1] == 32


def test_run_op_and_complex_data_refuse_it_too():
    a = TWO.clone().requires_grad_()
    with pytest.raises(TypeError, match="addmm: Alpha is read as plain numbers"):
        run_op("addmm", {"Input": X, "X": X, "Y": X}, {"Alpha": a})
    with pytest.raises(TypeError, match="pad: value is read as plain numbers"):
        CALLS["pad: value"](X * 1j, a)
