#include "core/layout.h"
#include "oarlock/elementwise.h"
#include "paddle_ops/gradient.h"

namespace oarlock::paddle_ops {
namespace {

constexpr std::string_view kTypeSuffix = "_grad";

bool has_gradient(const OpType& type) { return type.inputs[0].role == Role::data; }

const OpType& find_type(std::string_view name, bool is_gradient) {
  const auto forward_name = name.substr(0, name.size() - (is_gradient ? kTypeSuffix.size() : 0));
  for (const OpType& type : op_types()) {
    if (type.name == forward_name && (!is_gradient || has_gradient(type))) return type;
  }
  std::vector<std::string> valid;
  for (const OpType& type : op_types()) {
    valid.emplace_back(type.name);
    if (has_gradient(type)) valid.push_back(formatted("{}{}", type.name, kTypeSuffix));
  }
  refuse_name("type", name, valid);
}

/// Checks all the buffers first, so that an error leaves every one unchanged.
void check_outputs(const Slots& outputs) {
  for (const Slot& output : outputs) {
    const Tensor& buffer = output.tensor;
    if (buffer.defined() && TensorAccess::storage(buffer).read_only) {
      fail<ValueError>(kRunOp, "{} is read-only", output.name);
    }
    if (buffer.defined() && may_overlap_itself(buffer)) {
      fail<ValueError>(kRunOp, "the elements of {} overlap", output.name);
    }
    for (const Slot* other = outputs.data(); other != &output; ++other) {
      if (other->name == output.name) fail<ValueError>(kRunOp, "{} is wanted twice", output.name);
      if (buffer.defined() && other->tensor.defined() && may_overlap(buffer, other->tensor)) {
        fail<ValueError>(kRunOp, "the buffers of {} and {} overlap", other->name, output.name);
      }
    }
  }
}

Slots run_forward(const Request& request, const std::optional<Slots>& outputs) {
  const OpType& type = request.type();
  Slots results = outputs ? *outputs : Slots(1, {std::string(kOut)});
  Slot* out = nullptr;
  Slot* side = nullptr;
  for (Slot& slot : results) {
    if (slot.name != kOut && (slot.name != type.side_output || slot.name.empty())) {
      std::vector valid = {std::string(kOut)};
      if (!type.side_output.empty()) valid.emplace_back(type.side_output);
      refuse_name("output slot", slot.name, valid);
    }
    (slot.name == kOut ? out : side) = &slot;
  }
  const auto fill = [](Slot& slot, Result result) {
    slot.tensor = std::move(result.tensor);
    slot.lod.assign(result.lod.begin(), result.lod.end());
  };
  // The side output is computed before Out overwrites an input, and written once Out has succeeded.
  Result side_result = side != nullptr ? type.compute_side_output(request) : Result();
  const bool has_side_buffer = side != nullptr && side->tensor.defined();
  if (has_side_buffer) require_like(*side, "the result", side_result.tensor);
  if (out != nullptr) fill(*out, type.forward(request, out->tensor));
  if (has_side_buffer) {
    side_result.tensor =
        cast(side_result.tensor, side_result.tensor.dtype(), {side->tensor, request.context()});
  }
  if (side != nullptr) fill(*side, std::move(side_result));
  return results;
}

/// Rethrows with Paddle's name for the operator in place of ours.
template <class E>
[[noreturn]] void rethrow_renamed(std::string_view type, const E& error) {
  const std::string_view message = error.what();
  const size_t colon = message.find(": ");
  fail<E>(type, "{}", colon != std::string_view::npos ? message.substr(colon + 2) : message);
}

}  // namespace

const Slot& Slots::named(std::string_view name) const {
  std::vector<std::string> others;
  for (const Slot& slot : *this) {
    if (slot.name == name) return slot;
    others.push_back(slot.name);
  }
  refuse_name("slot", name, others);
}

Slots run_op(std::string_view type, const Slots& inputs, const Attributes& attrs,
             const Outputs& outputs, const Context& context) {
  const bool is_gradient = type.ends_with(kTypeSuffix);
  const OpType& known = find_type(type, is_gradient);
  try {
    Request request(known, is_gradient, inputs, attrs, context);
    if (outputs.list()) check_outputs(*outputs.list());
    return is_gradient ? run_gradient(request, outputs.list())
                       : run_forward(request, outputs.list());
  } catch (const IndexError& error) {
    rethrow_renamed(type, error);
  } catch (const ValueError& error) {
    rethrow_renamed(type, error);
  } catch (const TypeError& error) {
    rethrow_renamed(type, error);
  } catch (const MemoryError& error) {
    rethrow_renamed(type, error);
  }
}

}  // namespace oarlock::paddle_ops
