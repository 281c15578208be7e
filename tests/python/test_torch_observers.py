"""The profiler, dispatch modes and `torch.jit.trace`, around eager calls."""

import contextlib
import io

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import oarlock
from calls import CALLS, IDS, gradients_of


def profiler():
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])


def test_the_profiler_names_each_operator_and_its_gradient():
    with profiler() as profile:
        found = [gradients_of(call.on_torch, call.tensors()) for call in CALLS]
        assert oarlock.argmax(torch.arange(3)) == 2
    expected = [gradients_of(call.on_torch, call.tensors()) for call in CALLS]
    assert_close(found, expected, rtol=0, atol=0)
    seen = {event.name for event in profile.events()}
    for name in {call.name.split()[0] for call in CALLS}:
        assert {f"oarlock::{name}", f"oarlock::{name}_backward"} <= seen
    assert "oarlock::argmax" in seen


def test_a_watched_lookup_in_a_list_may_ask_for_a_sparse_gradient():
    with FlopCounterMode(display=False):
        assert oarlock.gather([1.0, 2.0], torch.tensor([1]), sparse_grad=True).tolist() == [2]


WATCHERS = {"counter": lambda: FlopCounterMode(display=False), "profiler": profiler}
LOOKUPS = {
    "gather": lambda x, ids, sparse: oarlock.gather(x, ids, sparse_grad=sparse),
    "bags": lambda x, ids, sparse: oarlock.embedding_bag(x, ids, [0, 2, 6], "max", None, 0, sparse),
}


def assert_sparse_and_right(lookup, backward):
    x, ids = torch.randn(5, 3, requires_grad=True), torch.tensor(IDS)
    dense = lookup(x, ids, False)
    upstream = torch.randn_like(dense)
    backward(lambda: lookup(x, ids, True), upstream)
    assert x.grad.is_sparse
    assert x.grad.is_coalesced()
    assert_close(x.grad.to_dense(), torch.autograd.grad(dense, x, upstream)[0])


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
@pytest.mark.parametrize("watcher", WATCHERS.values(), ids=WATCHERS)
@pytest.mark.parametrize("passes", ["forward", "backward", "forward and backward"])
def test_watching_leaves_a_gradient_sparse(lookup, watcher, passes):
    def backward(forward, upstream):
        with watcher() if "forward" in passes else contextlib.nullcontext():
            result = forward()
        with watcher() if "backward" in passes else contextlib.nullcontext():
            result.backward(upstream)

    assert_sparse_and_right(lookup, backward)


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_selective_checkpointing_leaves_a_gradient_sparse(lookup):
    def backward(forward, upstream):
        checkpoint(
            forward,
            use_reentrant=False,
            context_fn=lambda: create_selective_checkpoint_contexts([torch.ops.aten.mm.default]),
        ).backward(upstream)

    assert_sparse_and_right(lookup, backward)


def sized_by_inputs(x, ids, offsets, y):
    count = x.shape[0]
    graph = oarlock.Graph(ids, ids.flip(0), count)
    return (
        oarlock.embedding_bag(x, ids, offsets, "mean"),
        oarlock.segment_reduce(x[ids], ids, "max"),
        oarlock.segment_reduce(x[ids], ids, "sum", count),
        oarlock.segment_reduce(x[ids], oarlock.Groups(ids), "min"),
        oarlock.segment_reduce(x[ids], oarlock.Groups.from_offsets(offsets)),
        oarlock.segment_softmax(x[ids], ids, count),
        oarlock.segment_addmm(None, x[ids], y, offsets),
        oarlock.aggregate(x, graph, "mean", oarlock.edge_dot(x, x, graph)),
        oarlock.aggregate(x, oarlock.Graph.from_csr(offsets, ids, count)),
        oarlock.scatter(x, ids, oarlock.gather(x, graph.dst), reduce="mean"),
        oarlock.slice(x, [0], [count - 2], [0], [-1]),
        oarlock.slice_assign(x, 7, [0], [1], [count - 1]),
        oarlock.pad(x, [(count, 0), (0, 1)]),
        oarlock.mean(x, 0),
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore::torch.jit.TracerWarning")
def test_a_traced_function_is_saved_and_takes_other_sizes():
    def inputs(count, offsets):
        ids = torch.randint(count, (offsets[-1],))
        return (
            torch.randn(count, 3),
            ids,
            torch.tensor(offsets),
            torch.randn(len(offsets) - 1, 3, 2),
        )

    file = io.BytesIO()
    traced = torch.jit._trace.trace(sized_by_inputs, inputs(4, [0, 1, 3]))
    torch.jit._serialization.save(traced, file)
    loaded = torch.jit._serialization.load(io.BytesIO(file.getvalue()))
    others = inputs(9, [0, 4, 4, 9, 20])
    assert_close(loaded(*others), sized_by_inputs(*others))
