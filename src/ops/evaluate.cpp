#include "ops/evaluate.h"

namespace oarlock::ops {

Plan Plan::of(const Call& call) {
  Plan plan;
  if (call.groups != nullptr) plan.groups = *call.groups;
  if (call.graph != nullptr) plan.graph = *call.graph;
  return plan;
}

void Plan::lend_to(Call& call) const {
  call.groups = groups ? &*groups : nullptr;
  call.graph = graph ? &*graph : nullptr;
}

SavedCall::SavedCall(const Call& call, const Tensor& result)
    : op(&call.op),
      attributes(call.attributes),
      plan(Plan::of(call)),
      sparse_grad(call.sparse_grad),
      tensors{call[0], call[1], call[2], result} {
  std::ranges::transform(tensors, kinds.begin(), kind_of);
}

Tensor constant_like(const Tensor& x, Scalar value, const Context& context) {
  return broadcast(Launch("grad", x.device(), context).full({}, value, x.dtype()), x.shape());
}

Gradients evaluate(const Program& program, const CallTensors& saved, Tensor upstream,
                   const Plan& plan, const Context& context) {
  // Each value is let go after its last use, which keeps the peak of memory low.
  std::vector<int> uses(kFirstStep + program.steps.size());
  const auto count_uses = [&](const auto& slots) {
    for (const int slot : slots) {
      if (slot != kNoSlot) ++uses[slot];
    }
  };
  for (const Step& step : program.steps) count_uses(step.inputs);
  count_uses(program.gradients);

  std::vector<Tensor> values(uses.size());
  std::ranges::copy(saved, values.begin());
  values[kUpstream] = std::move(upstream);
  for (int i = 0; i < kMaxInputs; ++i) {
    if (uses[kFirstZeros + i] > 0) values[kFirstZeros + i] = constant_like(saved[i], 0, context);
  }
  const Plan reversed =
      plan.graph ? Plan{{}, plan.reversed.value_or(plan.graph->reversed())} : Plan();
  for (int next = kFirstStep; const Step& step : program.steps) {
    Call call{*step.op, {}, step.attributes};
    if (step.plan != PlanUse::none) (step.plan == PlanUse::same ? plan : reversed).lend_to(call);
    for (int i = 0; i < kMaxInputs; ++i) {
      if (step.inputs[i] != kNoSlot) call.inputs[i] = &values[step.inputs[i]];
    }
    values[next++] = invoke(call, context);
    for (const int slot : step.inputs) {
      if (slot != kNoSlot && --uses[slot] == 0) values[slot] = {};
    }
  }
  Gradients gradients;
  for (int i = 0; i < kMaxInputs; ++i) {
    if (program.gradients[i] != kNoSlot) gradients[i] = values[program.gradients[i]];
  }
  return gradients;
}

}  // namespace oarlock::ops
