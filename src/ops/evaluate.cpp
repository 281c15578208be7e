#include "ops/evaluate.h"

#include <cmath>

#include "oarlock/error.h"
#include "oarlock/reductions.h"
#include "ops/blocks.h"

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

namespace {

/// Up to this many elements a program runs as it is written, and so gives the bits that a compiled
/// or recorded pass does.
constexpr int64_t kLargestSmall = 4096;

bool is_permuted(const Tensor& x) {
  return x.defined() && x.numel() > kLargestSmall && !x.is_dense() && !may_overlap_itself(x);
}

/// An elementwise step keeps the order of a transposed operand, and so spares each a transposition.
Tensor run_step(const Call& call, const Context& context) {
  for (int i = 0; call.op.is_elementwise && i < kMaxInputs; ++i) {
    if (!is_permuted(call[i]) || is_intercepted()) continue;
    const Signature signature = call.op.infer(call);
    if (signature.shape != call[i].shape()) continue;
    const Launch launch(call.name(), common_device(call), context);
    return execute(call, context, launch.empty_like(call[i], signature.dtype));
  }
  return invoke(call, context);
}

/// Where the last step of each gradient may write.
struct Places {
  Gradients tensors{};
  /// Whether they are the caller's, and so may overlap the inputs.
  bool are_precious = false;
};

/// Whether an elementwise step can write over this operand, which nothing else will read.
bool can_overwrite(const Call& call, const Tensor& operand) {
  if (!call.op.is_elementwise || operand.numel() <= kLargestSmall || is_intercepted() ||
      !TensorAccess::is_sole_owner(operand)) {
    return false;
  }
  const Signature signature = call.op.infer(call);
  return signature.shape == operand.shape() && signature.dtype == operand.dtype();
}

Gradients run(const Program& program, const CallTensors& saved, Tensor upstream, const Plan& plan,
              const Context& context, const Places& places) {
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
    const auto is_spent = [&](int slot) {
      return slot >= kFirstStep && uses[slot] == 1 &&
             program.steps[slot - kFirstStep].op->view == nullptr &&
             can_overwrite(call, values[slot]);
    };
    const auto input = std::ranges::find(program.gradients, next) - program.gradients.begin();
    const Tensor& place =
        input < kMaxInputs && step.op->view == nullptr ? places.tensors[input] : kAbsent;
    if (place.defined() && places.are_precious) {
      values[next] = invoke(call, context, place);
    } else if (place.defined()) {
      values[next] = place;
      step.op->lower(call, Launch(call.name(), Device(), context), {place});
    } else if (is_spent(step.inputs[0]) || is_spent(step.inputs[1])) {
      values[next] = execute(call, context, values[step.inputs[is_spent(step.inputs[0]) ? 0 : 1]]);
    } else {
      values[next] = run_step(call, context);
    }
    ++next;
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

/// Looking at a shortcut's results waits for them, so only the CPU does.
Gradients run_shortest(const Program& program, const CallTensors& saved, Tensor upstream,
                       const Plan& plan, const Context& context, const Places& places) {
  const auto is_large = [](const Tensor& x) { return x.numel() > kLargestSmall; };
  if (program.shortcut != nullptr && std::ranges::any_of(saved, is_large) &&
      upstream.device().is_cpu() && !is_intercepted()) {
    Gradients gradients = run(*program.shortcut, saved, upstream, plan, context, places);
    const auto has_nan = [&](const Tensor& x) {
      return x.defined() && x.numel() > 0 && std::isnan(max(x, {.context = context}).item());
    };
    if (std::ranges::none_of(gradients, has_nan)) return gradients;
  }
  return run(program, saved, std::move(upstream), plan, context, places);
}

Gradients run_in_blocks(const Program& program, const CallTensors& saved, const Tensor& upstream,
                        const Plan& plan, const Context& context, const Blocks& blocks) {
  const Launch launch("grad", Device(), context);
  Gradients gradients;
  for (int i = 0; i < kMaxInputs; ++i) {
    if (program.gradients[i] == kNoSlot) continue;
    const Tensor& x = saved[i];
    gradients[i] =
        is_permuted(x) ? launch.empty_like(x, x.dtype()) : launch.empty(x.shape(), x.dtype());
  }
  launch.in_parallel(blocks.count(), [&](int64_t block) {
    // The caller's allocator is not asked from other threads.
    const Context own{.max_threads = 1};
    CallTensors parts;
    Gradients places;
    for (int i = 0; i <= kOutput; ++i) parts[i] = blocks.part(saved[i], i, block);
    for (int i = 0; i < kMaxInputs; ++i) {
      if (gradients[i].defined()) places[i] = blocks.part(gradients[i], i, block);
    }
    const Gradients results =
        run_shortest(program, parts, blocks.part(upstream, kOutput, block), plan, own, {places});
    for (int i = 0; i < kMaxInputs; ++i) {
      if (places[i].defined() && !is_same_view(results[i], places[i])) {
        Launch("grad", Device(), own).copy(places[i], results[i]);
      }
    }
  });
  return gradients;
}

}  // namespace

Gradients evaluate(const Program& program, const CallTensors& saved, Tensor upstream,
                   const Plan& plan, const Context& context) {
  if (const auto blocks = Blocks::of(program, saved); blocks && !is_intercepted()) {
    try {
      return run_in_blocks(program, saved, upstream, plan, context, *blocks);
    } catch (const IndexError&) {  // NOLINT(bugprone-empty-catch)
      // It gives a position in one block. The whole will fail too, and give the true one.
    }
  }
  return run_shortest(program, saved, std::move(upstream), plan, context, {});
}

Tensor evaluate_into(const Tensor& buffer, int input, const Program& program,
                     const CallTensors& saved, const Tensor& upstream, const Plan& plan,
                     const Context& context) {
  if (!buffer.defined()) return evaluate(program, saved, upstream, plan, context)[input];
  Places places{.are_precious = true};
  places.tensors[input] = buffer;
  return run(program, saved, upstream, plan, context, places)[input];
}

}  // namespace oarlock::ops
