"""What the native module and the lower layers ask of PyTorch."""

from typing import Any

import torch
from torch import Tensor

from oarlock._adapter import Adapter, dtype_name
from oarlock._plans import Groups
from oarlock._torch import observed, plans, private, probe, symbols, traced, traced_plans
from oarlock._torch.autograd import OarlockAutograd
from oarlock._torch.routing import first_route, route
from oarlock._torch.steps import Step
from oarlock._types import Attributes


class _TorchAdapter(Adapter):
    array_type = Tensor
    is_always_writable = True
    openmp_library = private.openmp_library

    def __init__(self) -> None:
        super().__init__(torch.utils.dlpack.from_dlpack)
        self.route = first_route
        self.record = OarlockAutograd.apply
        self.take_over = observed.call
        self.without_modes = private.without_modes
        self.traced = traced.FUNCTIONS
        self.traced_plans = traced_plans
        self.thread_count = torch.get_num_threads
        self.allows_tf32 = lambda: torch.backends.cuda.matmul.fp32_precision == "tf32"

    def exportable(self, array: Tensor) -> Tensor:
        return array.detach()

    def unwrapped(self, array: Tensor) -> Tensor:
        return plans.unwrapped(array)

    def mark_written(self, array: Tensor) -> None:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            return  # it has no version
        torch.autograd.graph.increment_version(array)

    def adopt_plan(self, plan: Any) -> None:
        plans.adopt(plan)

    def needs_gradient(self, array: Tensor) -> bool:
        return probe.needs_gradient(array)

    def plain_route(self, *arrays: Tensor) -> int:
        return route(*arrays)

    def sparse_gradient(self, parts: tuple[Tensor, Tensor, int]) -> Tensor:
        rows, values, height = parts
        return torch.sparse_coo_tensor(
            rows[None],
            values,
            (height, *values.shape[1:]),
            is_coalesced=True,
            check_invariants=False,
        )

    # A delegated call runs its public C++ function on placeholders, which checks and normalises
    # the arguments. These four serve that.

    def describe(self, x: Tensor) -> tuple[str, list[int]]:
        """A public function asks no more of a size than whether it is 1."""
        return dtype_name(x.dtype), [size if type(size) is int else 2 for size in x.shape]

    def widen_unsigned(self, index: Tensor) -> Tensor:
        wide = index.to(torch.int64)
        return wide.masked_fill(wide < 0, torch.iinfo(torch.int64).max)

    def group_count(self, ids: Tensor | Groups) -> int:
        return symbols.stand_in(ids.size if isinstance(ids, Groups) else plans.group_count(ids))

    def delegate(
        self, name: str, attributes: Attributes, plan: Any, inputs: tuple[Any, ...], out: Any
    ) -> Any:
        results = Step(name, symbols.restore(attributes, symbols.in_use()), plan)(*inputs)
        return results if len(results) > 1 else traced.with_out(name, results[0], out)


TORCH = _TorchAdapter()
