#include "gradient/rule.h"

#include <algorithm>

#include "plans/out_of_range.h"

namespace oarlock::ops {
namespace {

/// Drops the steps that no result depends on. The others keep their slots.
void prune(Program& program) {
  auto is_used = SmallVector<char, 64>::of_size(program.slot_count);
  const auto use = [&](const SmallVector<int>& slots) {
    for (const int slot : slots) {
      if (slot != kNoSlot) is_used[slot] = 1;
    }
  };
  const auto is_unused = [&](const Step& step) {
    return std::count(&is_used[step.result], &is_used[step.result] + step.op->outputs, 1) == 0;
  };
  use(program.results);
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (!is_unused(*step)) use(step->inputs);
  }
  std::erase_if(program.steps, is_unused);
}

int first_present(const CallKinds& kinds) {
  return static_cast<int>(std::ranges::find(kinds, true, &TensorKind::present) - kinds.begin());
}

}  // namespace

bool Program::reads(int slot) const {
  const auto has = [&](const SmallVector<int>& used) { return std::ranges::contains(used, slot); };
  return has(results) || std::ranges::any_of(steps, has, &Step::inputs);
}

Rule::Rule(const Operator& op, const Attributes& attributes, const CallKinds& kinds, int results)
    : attributes_(attributes), kinds_(kinds), program_{Slots(op)}, any_tensor_(upstream().slot) {
  program_.steps.reserve(8);
  for (int i = 0; i < results; ++i) program_.results.push_back(kNoSlot);
}

Value Rule::emit(const Operator& op, std::initializer_list<Value> inputs,
                 const Attributes& attributes, PlanUse plan) {
  Step& step = program_.steps.emplace_back(&op, SmallVector<int>(),
                                           attributes.empty() ? op.attributes : attributes, plan,
                                           program_.slot_count);
  for (const Value input : inputs) step.inputs.push_back(input.slot);
  program_.slot_count += op.outputs;
  return {this, step.result};
}

Program differentiate(const Operator& op, const Attributes& attributes, const CallKinds& kinds,
                      const Wanted& wanted, bool with_fast_path) {
  Rule rule(op, attributes, kinds, op.input_count());
  rule.wants_fast_path_ = with_fast_path;
  // The forward pass has checked the indices, so a device need not be waited for again.
  rule.attributes_.for_each_field([](const char*, FieldPointer field) {
    if (auto* const* mode = std::get_if<OutOfRange*>(&field)) **mode = without_waiting(**mode);
  });
  if (op.outputs > 1)
    rule.any_tensor_ = rule.zeros(first_present(kinds)).slot;  // an upstream may be absent
  if (op.gradient != nullptr) {
    op.gradient(rule);
  } else if (op.definition != nullptr && is_float(rule.output_kind().dtype)) {
    refuse_record(op, "a gradient is not derived from the definition; set .gradient");
  }
  const auto keep_wanted = [&](Program& program) {
    for (int i = 0; i < op.input_count(); ++i) {
      if (!kinds[i].present || !is_float(kinds[i].dtype) || !wanted(i))
        program.results[i] = kNoSlot;
    }
    prune(program);
  };
  keep_wanted(rule.program_);
  if (rule.program_.fast_path != nullptr) keep_wanted(*rule.program_.fast_path);
  return std::move(rule.program_);
}

CallKinds kinds_of(const Call& call) {
  CallKinds kinds;
  for (int i = 0; i < call.op.input_count(); ++i) kinds.push_back(kind_of(call[i]));
  for (const auto& [shape, dtype] : call.op.infer(call))
    kinds.push_back({true, shape.size(), dtype});
  return kinds;
}

Program expand_definition(const Call& call) {
  const CallKinds kinds = kinds_of(call);
  Rule rule(call.op, call.attributes, kinds, call.op.outputs);
  rule.any_tensor_ = first_present(kinds);
  if (call.op.definition == nullptr)
    refuse_record(call.op, "lower_by_definition needs a .definition");
  call.op.definition(rule);
  prune(rule.program_);
  return std::move(rule.program_);
}

}  // namespace oarlock::ops
