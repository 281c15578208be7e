"""The sample inputs of PyTorch's OpInfo: results in four types, and gradients in float64."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from outside.opinfo_adapters import ADAPTERS

OPERATORS = [op for op in op_db if op.name in ADAPTERS and op.variant_test_name != "with_dtype"]
pytestmark = pytest.mark.filterwarnings("ignore:index_reduce", "ignore:The reduce argument")
DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.int64]


def outcome(function, sample, widens=False):
    """The result, then its gradients. It works on copies, since `max_norm` changes a table."""

    def copied(x):
        dtype = torch.float64 if widens and x.is_floating_point() else x.dtype
        return x.detach().to(dtype, copy=True).requires_grad_(x.requires_grad)

    arguments, options = tree_map_only(
        torch.Tensor, copied, ((sample.input, *sample.args), sample.kwargs)
    )
    result = function(*arguments, **options)
    inputs = [x for x in tree_leaves((arguments, options)) if getattr(x, "requires_grad", False)]
    if not result.requires_grad:
        return [result]
    upstream = torch.arange(1.0, result.numel() + 1).cos().reshape(result.shape).to(result.dtype)
    gradients = torch.autograd.grad(result, inputs, upstream, materialize_grads=True)
    return [result, *(gradient.to_dense() for gradient in gradients)]


def refusal_of(op, sample):
    """The error and its words, if a rule of ours refuses what PyTorch accepts."""
    if sample.input.is_floating_point():
        return None
    if op.name in ("addmm", "mm", "logsumexp") or op.variant_test_name == "mean":
        return TypeError, "must have a float type"
    if op.name == "scatter" and isinstance(sample.args[2], float) and sample.args[2] % 1:
        return ValueError, "int64 cannot hold"
    return None


def test_every_adapter_has_an_operator():
    assert {op.name for op in OPERATORS} == set(ADAPTERS)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.full_name}-{dtype}")
        for op in OPERATORS
        for dtype in DTYPES
        if op.supports_dtype(dtype, "cpu")
    ],
)
def test_samples(op, dtype):
    learns = dtype == torch.float64 and op.supports_autograd
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=learns))
    assert samples
    for sample in samples:
        if dtype == torch.bfloat16 and (limit := sample.kwargs.pop("max_norm", None)):
            # PyTorch rounds the table that it shortens, so the wider reference needs it done first.
            torch.embedding_renorm_(sample.input, sample.args[0].contiguous(), limit, 2)
        if refusal := refusal_of(op, sample):
            with pytest.raises(refusal[0], match=refusal[1]):
                outcome(ADAPTERS[op.name], sample)
            continue
        found, expected = outcome(ADAPTERS[op.name], sample), outcome(op.op, sample)
        if dtype in (torch.float32, torch.bfloat16):  # PyTorch's own sums are less accurate
            expected = [outcome(op.op, sample, widens=True)[0].to(expected[0].dtype)]
        torch.testing.assert_close(
            found, expected, equal_nan=True, msg=lambda text, sample=sample: f"{text}\n{sample}"
        )
