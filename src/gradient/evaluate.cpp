#include "gradient/evaluate.h"

#include <cmath>

#include "gradient/blocks.h"
#include "oarlock/error.h"
#include "oarlock/reductions.h"

namespace oarlock::ops {

/// Up to this many elements a program runs as it is written, and so gives the bits that a compiled
/// or recorded pass does.
constexpr int64_t kMaxPlainElements = 4096;

Plan Plan::of(const Call& call) {
  Plan plan;
  if (call.groups != nullptr) plan.groups = *call.groups;
  if (call.graph != nullptr) plan.graph = *call.graph;
  return plan;
}

void Plan::attach_to(Call& call) const {
  call.groups = groups ? &*groups : nullptr;
  call.graph = graph ? &*graph : nullptr;
}

SavedCall::SavedCall(const Call& call, const Results& results)
    : op(&call.op),
      attributes(call.attributes),
      plan(Plan::of(call)),
      sparse_grad(call.sparse_grad) {
  for (int i = 0; i < op->input_count(); ++i) tensors.push_back(call[i]);
  for (const Tensor& result : results) tensors.push_back(result);
  for (const Tensor& x : tensors) kinds.push_back(kind_of(x));
}

Program SavedCall::program(const Wanted& wanted) const {
  // Looking for a NaN in the fast path's results would wait for any other device.
  const auto is_large = [](const Tensor& x) {
    return x.numel() > kMaxPlainElements && x.device().is_cpu();
  };
  return differentiate(*op, attributes, kinds, wanted, std::ranges::any_of(tensors, is_large));
}

Tensor constant_like(const Tensor& x, Scalar value, const Context& context) {
  return broadcast(Launch("grad", x.device(), context).full({}, value, x.dtype()), x.shape());
}

namespace {

bool is_permuted(const Tensor& x) {
  return x.defined() && x.numel() > kMaxPlainElements && !x.is_dense() && !may_overlap_itself(x);
}

/// An elementwise step lays its result out like a transposed operand, so that it reads and writes
/// in the order of memory.
Tensor run_step(const Call& call, const Context& context) {
  for (int i = 0; call.op.is_elementwise && i < call.inputs.size(); ++i) {
    if (!is_permuted(call[i]) || is_intercepted()) continue;
    const TensorType result = call.op.infer(call)[0];
    if (result.shape != call[i].shape()) continue;
    const Launch launch(call.name(), common_device(call), context);
    return execute(call, context, launch.empty_like(call[i], result.dtype));
  }
  return invoke(call, context);
}

/// Where the last step of each result may write.
struct Destinations {
  std::span<const Tensor> tensors{};
  /// Whether they are the caller's, and so may overlap the inputs.
  bool are_user_buffers = false;
};

/// Whether an elementwise step can write over this operand, which nothing else will read.
bool can_overwrite(const Call& call, const Tensor& operand) {
  if (!call.op.is_elementwise || operand.numel() <= kMaxPlainElements || is_intercepted() ||
      !TensorAccess::is_sole_owner(operand)) {
    return false;
  }
  const TensorType result = call.op.infer(call)[0];
  return result.shape == operand.shape() && result.dtype == operand.dtype();
}

/// The latest of these that a value depends on. A gradient is linear in the upstreams, so a value
/// that depends only on absent ones is 0, even where computing it gives 0 times infinity.
enum class Source : char { saved, absent_upstream, upstream };

Tensors run(const Program& program, const Tensors& saved, Results upstreams, const Plan& plan,
            const Context& context, const Destinations& destinations) {
  // Each value is released after its last use, which keeps the peak of memory low.
  const Slots slots = program.slots;
  auto uses = SmallVector<int, 64>::of_size(program.slot_count);
  const auto count_uses = [&](const SmallVector<int>& used) {
    for (const int slot : used) {
      if (slot != kNoSlot) ++uses[slot];
    }
  };
  for (const Step& step : program.steps) count_uses(step.inputs);
  count_uses(program.results);

  std::vector<Tensor> values(program.slot_count);
  std::ranges::copy(saved, values.begin());
  auto sources = SmallVector<Source, 64>::of_size(program.slot_count);
  for (int k = 0; k < upstreams.size(); ++k) {
    const bool is_given = upstreams[k].defined();
    sources[slots.upstream(k)] = is_given ? Source::upstream : Source::absent_upstream;
    values[slots.upstream(k)] =
        is_given ? std::move(upstreams[k]) : constant_like(saved[slots.output(k)], 0, context);
  }
  for (int i = 0; i < slots.inputs; ++i) {
    if (uses[slots.zeros(i)] > 0) values[slots.zeros(i)] = constant_like(saved[i], 0, context);
  }
  const Plan reversed =
      plan.graph ? Plan{{}, plan.reversed.value_or(plan.graph->reversed())} : Plan();
  for (const Step& step : program.steps) {
    Call call{*step.op, {}, step.attributes};
    if (step.plan != PlanUse::none) (step.plan == PlanUse::same ? plan : reversed).attach_to(call);
    const Tensor* dead_operand = nullptr;
    for (const int slot : step.inputs)
      call.inputs.push_back(slot != kNoSlot ? &values[slot] : nullptr);
    for (int i = step.inputs.size(); i-- > 0;) {
      const int slot = step.inputs[i];
      if (slot >= slots.first_step() && uses[slot] == 1 && i < 32 &&
          has_axis(step.op->in_place_inputs, i) && can_overwrite(call, values[slot]) &&
          std::ranges::find(program.steps, slot, &Step::result)->op->view == nullptr) {
        dead_operand = &values[slot];
      }
    }
    const size_t result = std::ranges::find(program.results, step.result) - program.results.begin();
    const Tensor& destination = result < destinations.tensors.size() && step.op->view == nullptr
                                    ? destinations.tensors[result]
                                    : kAbsent;
    Tensor& value = values[step.result];
    if (step.op->outputs > 1) {
      std::ranges::move(invoke_all(call, context), &value);
    } else if (destination.defined() && destinations.are_user_buffers) {
      value = invoke(call, context, destination);
    } else if (destination.defined()) {
      value = destination;
      step.op->lower(call, Launch(call.name(), Device(), context), {destination});
    } else {
      value =
          dead_operand != nullptr ? execute(call, context, *dead_operand) : run_step(call, context);
    }
    Source source = Source::saved;
    for (const int slot : step.inputs) {
      if (slot == kNoSlot) continue;
      source = std::max(source, sources[slot]);
      if (--uses[slot] == 0) values[slot] = {};
    }
    for (int slot = step.result; slot < step.result + step.op->outputs; ++slot) {
      sources[slot] = source;
      if (source == Source::absent_upstream) values[slot] = constant_like(values[slot], 0, context);
    }
  }
  Tensors results;
  for (const int slot : program.results)
    results.push_back(slot != kNoSlot ? values[slot] : kAbsent);
  return results;
}

Tensors run_fastest(const Program& program, const Tensors& saved, Results upstreams,
                    const Plan& plan, const Context& context, const Destinations& destinations) {
  if (program.fast_path != nullptr && !is_intercepted()) {
    Tensors results = run(*program.fast_path, saved, upstreams, plan, context, destinations);
    const auto has_nan = [&](const Tensor& x) {
      return x.defined() && x.numel() > 0 && std::isnan(max(x, {.context = context}).item());
    };
    if (std::ranges::none_of(results, has_nan)) return results;
  }
  return run(program, saved, std::move(upstreams), plan, context, destinations);
}

Tensors run_in_blocks(const Program& program, const Tensors& saved, const Results& upstreams,
                      const Plan& plan, const Context& context, const Blocks& blocks) {
  const Launch launch("grad", Device(), context);
  const Slots slots = program.slots;
  auto gradients = Tensors::of_size(slots.inputs);
  for (int i = 0; i < slots.inputs; ++i) {
    if (program.results[i] == kNoSlot) continue;
    const Tensor& x = saved[i];
    gradients[i] =
        is_permuted(x) ? launch.empty_like(x, x.dtype()) : launch.empty(x.shape(), x.dtype());
  }
  launch.in_parallel(blocks.count(), [&](int64_t block) {
    // The caller's allocator must not be called from other threads.
    const Context own{.max_threads = 1};
    const auto parts_of = [&]<class List>(const List& tensors, int first_slot) {
      List parts;
      for (int slot = first_slot; const Tensor& x : tensors)
        parts.push_back(blocks.part(x, slot++, block));
      return parts;
    };
    const Tensors destinations = parts_of(gradients, 0);
    const Tensors results =
        run_fastest(program, parts_of(saved, 0), parts_of(upstreams, slots.output(0)), plan, own,
                    {destinations});
    for (int i = 0; i < slots.inputs; ++i) {
      if (gradients[i].defined() && !is_same_view(results[i], destinations[i])) {
        Launch("grad", Device(), own).copy(destinations[i], results[i]);
      }
    }
  });
  return gradients;
}

}  // namespace

Tensors evaluate(const Program& program, const Tensors& saved, Results upstreams, const Plan& plan,
                 const Context& context) {
  if (const auto blocks = Blocks::of(program, saved); blocks && !is_intercepted()) {
    try {
      return run_in_blocks(program, saved, upstreams, plan, context, *blocks);
    } catch (const IndexError&) {  // NOLINT(bugprone-empty-catch)
      // It gives a position in one block. The whole will fail too, and give the true one.
    }
  }
  Tensors gradients = run_fastest(program, saved, std::move(upstreams), plan, context, {});
  // A sparse gradient, for which the reversed graph is replaced, has fewer rows.
  for (int i = 0; i < gradients.size() && !plan.reversed; ++i) {
    if (gradients[i].defined() && gradients[i].shape() != saved[i].shape()) {
      throw std::logic_error(
          "a rule gave a gradient whose shape is not its input's; see sum_for_input");
    }
  }
  return gradients;
}

Tensor evaluate_into(const Tensor& buffer, int input, const Program& program, const Tensors& saved,
                     const Tensor& upstream, const Plan& plan, const Context& context) {
  if (!buffer.defined()) return evaluate(program, saved, {upstream}, plan, context)[input];
  auto buffers = Tensors::of_size(input + 1);
  buffers[input] = buffer;
  return run(program, saved, {upstream}, plan, context, {buffers, true})[input];
}

void lower_by_definition(const Call& call, const Launch& launch, const Target& target) {
  const InterceptorScope unrecorded(nullptr);
  const SavedCall saved(call, {});
  const std::span outputs(&target.tensor, call.op.outputs);
  const Tensors results = run(expand_definition(call), saved.tensors, {}, saved.plan,
                              launch.context(), {outputs, true});
  for (int k = 0; k < call.op.outputs; ++k) {
    if (!is_same_view(results[k], outputs[k])) launch.copy(outputs[k], results[k]);
  }
}

}  // namespace oarlock::ops
