"""`oarlock.pyg.accelerate` against the stock layers."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import oarlock

NODES = 9


@pytest.fixture
def layers(geometric):
    torch.manual_seed(0)
    return geometric.nn


@pytest.fixture
def stock_calls(geometric, monkeypatch):
    """Counts the calls that take the stock path."""
    calls = []
    base = geometric.nn.aggr.Aggregation
    original = base.__call__
    monkeypatch.setattr(
        base, "__call__", lambda *args, **named: calls.append(args) or original(*args, **named)
    )
    return calls


def accelerated(layer):
    return oarlock.pyg.accelerate(copy.deepcopy(layer))


def edges(num_dst=NODES):
    """With a repeated edge, a loop, and a last node that nothing reaches."""
    drawn = torch.stack([torch.randint(NODES, (30,)), torch.randint(num_dst - 1, (30,))])
    return torch.cat([drawn[:, drawn[0] != drawn[1]], torch.tensor([[1, 1, 2], [3, 3, 2]])], 1)


def features(nodes=NODES, width=4):
    return torch.randn(nodes, width, dtype=torch.float64, requires_grad=True)


def outcome(layer, *inputs, **options):
    """The output and its gradients, and the gradients of their squares."""
    torch.manual_seed(1)
    output = layer(*inputs, **options)
    leaves = [*torch.utils._pytree.tree_leaves((inputs, options)), *layer.parameters()]
    leaves = [x for x in leaves if torch.is_tensor(x) and x.requires_grad]
    loss = (output * torch.randn_like(output)).square().sum()
    first = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
    second = torch.autograd.grad(
        sum(x.square().sum() for x in first), leaves, materialize_grads=True
    )
    return output, first, second


def assert_matches(layer, *inputs, **options):
    layer = layer.double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    fused = accelerated(layer)
    assert_close(fused.state_dict(), layer.state_dict(), rtol=0, atol=0)
    assert_close(outcome(fused, *inputs, **options), outcome(layer, *inputs, **options))
    return fused


def assert_fused(stock_calls, layer, *inputs, **options):
    fused = assert_matches(layer, *inputs, **options)
    assert stock_calls
    stock_calls.clear()
    fused(*inputs, **options)
    assert not stock_calls


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [2, 7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"improved": True, "bias": False},
        {"normalize": False},
        {"aggr": "max"},
        {"aggr": "mean"},
    ],
    ids=str,
)
def test_gcn(layers, stock_calls, options, width, weighted):
    index = edges()
    if options.get("aggr") == "max":  # tied edges are rounded apart in the stock order
        index = index.unique(dim=1)
    weight = (torch.rand(index.shape[1], dtype=torch.float64) + 0.5).requires_grad_()
    layer = layers.GCNConv(4, width, **options)
    assert_fused(stock_calls, layer, features(), index, weight if weighted else None)


@pytest.mark.parametrize("options", [{"add_self_loops": False}, {"cached": True}], ids=str)
def test_gcn_without_loops_or_with_its_own_cache(layers, stock_calls, options):
    layer = layers.GCNConv(4, 3, **options).double()
    fused = accelerated(layer)
    for index in (edges(), edges()):
        x = features()
        assert_close(outcome(fused, x, index), outcome(layer, x, index))
    assert len(stock_calls) == 2


@pytest.mark.parametrize("width", [2, 7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "max"},
        {"aggr": "sum", "normalize": True},
        {"project": True, "bias": False},
        {"root_weight": False},
    ],
    ids=str,
)
def test_sage(layers, stock_calls, options, width):
    assert_fused(stock_calls, layers.SAGEConv(4, width, **options), features(), edges())
    pair = features(), features(5, 3)
    assert_fused(stock_calls, layers.SAGEConv((4, 3), width, **options), pair, edges(5))


@pytest.mark.parametrize("aggr", ["add", "min"])
def test_gin(layers, stock_calls, aggr):
    layer = layers.GINConv(torch.nn.Linear(4, 3), 0.3, train_eps=True, aggr=aggr)
    assert_fused(stock_calls, layer, features(), edges())
    assert_fused(stock_calls, layer, (features(), None), edges(5), size=(NODES, 5))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "dropout": 0.5, "residual": True},
        {"heads": 2, "concat": False, "add_self_loops": False, "dropout": 0.3, "bias": False},
        {"negative_slope": -0.5},
    ],
    ids=str,
)
def test_gat(layers, stock_calls, options):
    assert_fused(stock_calls, layers.GATConv(4, 5, **options), features(), edges())
    pair = features(), features(5, 3)
    assert_fused(stock_calls, layers.GATConv((4, 3), 5, **options), pair, edges(5))


def test_what_is_not_covered_takes_the_stock_path(layers, stock_calls):
    def assert_stock(layer, *inputs):
        fused = assert_matches(layer, *inputs)
        stock_calls.clear()
        fused(*inputs)
        assert stock_calls

    x, index = features(), edges()
    assert_stock(layers.SAGEConv(4, 3, aggr=["mean", "std"]), x, index)
    assert_stock(layers.GCNConv(4, 3, flow="target_to_source"), x, index)
    assert_stock(layers.GCNConv(4, 3), torch.stack([x, 2 * x]), index)
    assert_stock(layers.GATConv(4, 3, edge_dim=2), x, index, features(index.shape[1], 2))
    hooked = layers.GINConv(torch.nn.Linear(4, 3))
    hooked.register_message_forward_hook(lambda layer, inputs, output: 2 * output)
    assert_stock(hooked, x, index)


def test_a_hook_on_an_inner_linear_layer_is_called(layers):
    layer = layers.SAGEConv(4, 3)
    layer.lin_l.register_forward_hook(lambda layer, inputs, output: output.tanh())
    assert_matches(layer, features(), edges())


def test_a_lazy_layer_is_initialised_and_a_compiled_one_runs(layers):
    x, index = features().float(), edges()
    for layer in (layers.GCNConv(-1, 3), layers.SAGEConv(-1, 3), layers.GATConv(-1, 3)):
        fused = accelerated(layer)
        first = fused(x, index)
        layer.load_state_dict(fused.state_dict())
        assert_close([first, fused(x, index)], [layer(x, index)] * 2)
    fused = accelerated(layers.SAGEConv(4, 3))
    assert_close(torch.compile(fused, fullgraph=True, backend="eager")(x, index), fused(x, index))


def test_plans_are_reused_until_the_edges_change(layers, monkeypatch):
    built = []
    make_graph = oarlock._native.make_graph
    monkeypatch.setattr(
        oarlock._native, "make_graph", lambda *args: built.append(args) or make_graph(*args)
    )
    model = layers.GraphSAGE(4, 5, num_layers=3).double()
    fused, x, index = accelerated(model), features(), torch.randint(NODES, (2, 200))
    with torch.inference_mode():
        fused(x, index)
    assert_close(outcome(fused, x, index.clone()), outcome(model, x, index))
    assert len(built) == 1
    for column in (0, 7, 199):  # neither write shows in the tensor's version
        index.numpy()[0, column] = (index[0, column] + 1) % NODES
        assert_close(fused(x, index), model(x, index))
        index.data[1, column] = (index[1, column] + 1) % NODES
        assert_close(fused(x, index), model(x, index))
    assert len(built) == 7


def test_no_edges_bad_edges_and_pickles(layers):
    x = features()
    for layer in (layers.GCNConv(4, 3), layers.SAGEConv(4, 3), layers.GATConv(4, 3)):
        fused = assert_matches(layer, x, torch.empty(2, 0, dtype=torch.int64))
        for bad in (NODES, -1, 1 << 32):
            with pytest.raises(IndexError, match=f"src\\[0\\] is {bad}"):
                fused(x, torch.tensor([[bad], [0]]))
        index, restored = edges(), pickle.loads(pickle.dumps(fused))
        assert type(restored) is type(fused)
        assert_close(restored(x, index), layer(x, index))
