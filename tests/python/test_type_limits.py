"""Inputs at the edge of a type's range."""

import numpy as np
import pytest
import torch

import oarlock

HUGE = np.array([1, 2**63 + 5], np.uint64)
X = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("call", "skipped"),
    [
        (lambda **mode: oarlock.gather(X, HUGE, **mode), [2, 0]),
        (lambda **mode: oarlock.gather(torch.tensor(X), torch.tensor(HUGE), **mode), [2, 0]),
        (lambda **mode: oarlock.gather_nd(X, HUGE[:, None], **mode), [2, 0]),
        (lambda **mode: oarlock.scatter(X, HUGE, 7, **mode), [1, 7, 4]),
        (lambda **mode: oarlock.segment_reduce(X[:2], HUGE, **mode), [0, 1]),
        (lambda **mode: oarlock.embedding_bag(X, HUGE, [0, 2], **mode), [2]),
        (lambda **mode: oarlock.Groups(HUGE, 2, **mode).ids, [1, -1]),
        (lambda **mode: oarlock.Graph([0, 0], HUGE, 2, **mode).dst.ids, [1, -1]),
    ],
)
def test_an_index_past_int64_is_named_or_skipped(call, skipped):
    with pytest.raises(IndexError, match=f"has {HUGE[1]}, which is past int64"):
        call()
    assert call(out_of_range="skip").tolist() == skipped


def test_offsets_past_int64_are_refused():
    with pytest.raises(ValueError, match=f"offsets has {2**63}"):
        oarlock.Groups.from_offsets(np.array([0, 2**63], np.uint64))


@pytest.mark.parametrize("ids", [[1, 0, 1], [0, -1, 1]])
def test_ids_that_are_not_in_order_do_not_stand_for_offsets(ids):
    groups, x = oarlock.Groups(ids, 2, "skip"), np.ones((3, 1))
    with pytest.raises(ValueError, match=r"segment_addmm: .* not in order.* pass groups.offsets"):
        oarlock.segment_addmm(None, x, [[[1]], [[10]]], groups)
    with pytest.raises(ValueError, match=r"embedding_bag: .* not in order"):
        oarlock.embedding_bag(x, [0, 1, 2], groups)
    product = oarlock.segment_addmm(None, x, [[[1]], [[10]]], oarlock.Groups([0, 1, 1]))
    assert product.tolist() == [[1], [10], [10]]


def test_the_manuals_way_to_give_a_maximums_gradient_to_its_first_winner():
    x = torch.tensor([2.0, 2.0, 99.0], requires_grad=True)
    winners = oarlock.segment_reduce(x, [0, 0, 2], "argmax")
    maxima = oarlock.take_along_axis(x, winners, 0, out_of_range="skip")
    assert maxima.tolist() == [2, 0, 99]
    assert torch.autograd.grad(maxima, x, torch.tensor([3.0, 5.0, 7.0]))[0].tolist() == [3, 0, 7]


@pytest.mark.parametrize(("old", "factor"), [(1e-300, 1e200), (1e300, 1e-200), (0, 3)])
@pytest.mark.parametrize("places", [1, 5000])
def test_a_scattered_products_gradient_starts_from_the_old_value(old, factor, places):
    x = torch.full((places,), old, dtype=torch.float64)
    factors = torch.full((2 * places,), factor, dtype=torch.float64, requires_grad=True)
    oarlock.scatter(x, torch.arange(places).repeat(2), factors, reduce="prod").sum().backward()
    expected = torch.full_like(factors, old * factor)
    torch.testing.assert_close(factors.grad, expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("offset", [-1e4, -70, -60, 0, 58, 70, 1e4])
def test_the_gradient_of_logsumexp_is_not_spoilt_by_a_rounded_result(offset):
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(300, 50, generator=generator) + offset).requires_grad_()
    upstream = torch.rand(300, generator=generator) - 0.5
    (found,) = torch.autograd.grad(oarlock.logsumexp(x, 1), x, upstream)
    expected = x.double().softmax(1) * upstream[:, None]
    torch.testing.assert_close(found.double(), expected, rtol=5e-6, atol=0)


def test_the_sum_of_a_broadcast_is_rounded_once():
    x = np.broadcast_to(1 + 2**-11 + 2**-30, (4096,))
    assert oarlock.sum(x, dtype="float16") == 4100


class Grouped(torch.nn.Module):
    def forward(self, counts, ids):
        groups, rows = oarlock.Groups(ids, 2), torch.ones(3, 1)
        return (
            *(oarlock.segment_reduce(counts, groups, how) for how in ("sum", "mean", "prod")),
            oarlock.segment_reduce(counts > 0, groups),
            oarlock.segment_addmm(None, rows, torch.tensor([[[1.0]], [[10.0]]]), groups)[:, 0],
            oarlock.embedding_bag(rows, ids, groups)[:, 0],
        )


@pytest.mark.parametrize("way", ["compiled", "exported", "decomposed"])
def test_traced_programs_widen_integers_and_refuse_ids_out_of_order(way):
    inputs = torch.tensor([3, 2**31 - 1, 2**31 - 1], dtype=torch.int32), torch.tensor([0, 1, 1])
    if way == "compiled":
        model = torch.compile(Grouped(), backend="aot_eager", fullgraph=True)
    else:
        program = torch.export.export(Grouped(), inputs)
        model = (program.run_decompositions() if way == "decomposed" else program).module()
    results, large = model(*inputs), 2**31 - 1
    expected = [[3, 2 * large], [3, large], [3, large**2], [1, 2], [1, 10, 10], [1, 2]]
    assert [result.tolist() for result in results] == expected
    assert [result.dtype for result in results] == [each.dtype for each in Grouped()(*inputs)]
    with pytest.raises((ValueError, RuntimeError), match="not in order"):
        model(inputs[0], torch.tensor([1, 0, 1]))


def test_numpy_indices_of_any_layout_go_through_a_transform():
    tables, ids = torch.tensor([[1.0, 2.0], [10.0, 20.0]]), np.array([1, 0, 0], ">i4")[::-1]
    bags = torch.vmap(lambda table: oarlock.embedding_bag(table, ids, [0, 2, 3]))(tables)
    assert bags.tolist() == [[2, 2], [20, 20]]


@pytest.mark.parametrize(
    ("call", "first_and_last"),
    [
        (lambda how: oarlock.aggregate(X, oarlock.Graph([0], [0], 3), how), "sum, mean, max, min"),
        (lambda how: oarlock.embedding_bag(X, [0], [0, 1], how), "sum, mean, max, min"),
        (lambda how: oarlock.scatter(X, [0], 1, reduce=how), "assign, .* min"),
        (lambda how: oarlock.scatter_nd(X, [[0]], 1, how), "assign, .* min"),
        (lambda how: oarlock.segment_reduce(X, [0, 0, 0], how), "sum, .* count"),
    ],
)
def test_an_unknown_reduction_is_told_only_the_choices_that_work(call, first_and_last):
    with pytest.raises(ValueError, match=f"one of {first_and_last}, but it is 'avg'") as error:
        call("avg")
    for choice in str(error.value).split("one of ")[1].split(", ")[:-1]:
        call(choice)
