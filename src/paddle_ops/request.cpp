#include "paddle_ops/request.h"

#include "core/launch.h"
#include "dispatch/checks.h"

namespace oarlock::paddle_ops {
namespace {

void check_lod(const Slot& slot) {
  if (slot.lod.empty()) return;
  if (slot.tensor.rank() == 0) {
    fail<ValueError>(kRunOp, "{} has LoD, but its shape is [], with no rows", slot.name);
  }
  // From the innermost level out, since each level must end at the length of the next.
  int64_t entries = slot.tensor.size(0);
  for (size_t level = slot.lod.size(); level-- > 0;) {
    const std::vector<int64_t>& offsets = slot.lod[level];
    const auto refuse = [&](std::string_view rule) {
      fail<ValueError>(kRunOp, "level {} of the LoD of {} must {}", level, slot.name, rule);
    };
    if (offsets.empty()) refuse("start at 0, but it is empty");
    if (offsets[0] != 0) refuse(formatted("start at 0, but it starts at {}", offsets[0]));
    if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
      refuse(formatted("never fall, but it has {} after {}", fall[0], fall[-1]));
    }
    if (offsets.back() != entries) {
      refuse(formatted("end at the number of {}, {}, but it ends at {}",
                       level + 1 == slot.lod.size() ? "rows" : "inner sequences", entries,
                       offsets.back()));
    }
    entries = std::ssize(offsets) - 1;
  }
}

[[noreturn]] void refuse_kind(const Attribute& attribute, const char* wanted) {
  const auto* number = std::get_if<Scalar>(&attribute.value);
  const auto* text = std::get_if<std::string>(&attribute.value);
  fail<TypeError>(kRunOp, "{} must be {}, but it is {}", attribute.name, wanted,
                  number != nullptr
                      ? formatted("{}{}", number->is_integer() ? "" : "the float ", *number)
                  : text != nullptr ? formatted("\"{}\"", *text)
                                    : "a list");
}

template <class T>
const T& value_of(const Attribute& attribute, const char* wanted) {
  const T* value = std::get_if<T>(&attribute.value);
  if (value == nullptr) refuse_kind(attribute, wanted);
  return *value;
}

int64_t integer_of(const Attribute& attribute, const char* wanted) {
  const Scalar number = value_of<Scalar>(attribute, wanted);
  if (!number.is_integer()) refuse_kind(attribute, wanted);
  return number.integer();
}

}  // namespace

void refuse_name(const char* kind, std::string_view name, const std::vector<std::string>& valid) {
  std::string list;
  for (const std::string& entry : valid) list += (list.empty() ? "only " : ", ") + entry;
  fail<ValueError>(kRunOp, "there is no {} \"{}\", {}", kind, name,
                   valid.empty() ? "nor any other" : list);
}

bool is_ignored_attribute(std::string_view name) {
  static constexpr std::string_view kNames[] = {
      // These choose among Paddle's kernels.
      "use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type", "use_cudnn",
      "use_quantizer", "is_test",
      // These place an operator in its program.
      "op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "with_quant_attr",
      "stop_gradient", "struct_name"};
  return std::ranges::contains(kNames, name);
}

void require_like(const Slot& slot, std::string_view model_name, const Tensor& model) {
  const Tensor& x = slot.tensor;
  if (x.dtype() != model.dtype()) {
    fail<TypeError>(kRunOp, "{} is {}, but {} is {}", slot.name, x.dtype(), model_name,
                    model.dtype());
  }
  if (x.shape() != model.shape()) {
    fail<ValueError>(kRunOp, "{} has shape {}, but {} has {}", slot.name, x.shape(), model_name,
                     model.shape());
  }
  if (x.device() != model.device()) {
    fail<ValueError>(kRunOp, "{} is on {}, but {} is on {}", slot.name, x.device().name(),
                     model_name, model.device().name());
  }
}

Request::Request(const OpType& type, bool is_gradient, const Slots& inputs,
                 const Attributes& attributes, const Context& context)
    : type_(type), attributes_(attributes), context_(context) {
  given_.reserve(inputs.size());
  for (const Slot& slot : inputs) add_input(slot, is_gradient);
  check_attribute_names();
}

void Request::add_input(const Slot& slot, bool is_gradient) {
  const SlotRule results[] = {{kOut}, {type_.side_output}, {kOutGradient}};
  const std::span<const SlotRule> groups[] = {
      type_.inputs, std::span(results).first(is_gradient ? std::size(results) : 0)};
  for (const auto rules : groups) {
    for (const SlotRule& rule : rules) {
      if (slot.name.empty() || (slot.name != rule.name && slot.name != rule.alias)) continue;
      if (!slot.tensor.defined()) return;
      if (const Slot* first = rule.role != Role::list ? find(rule.name) : nullptr) {
        fail<ValueError>(kRunOp, "one slot is given twice, as {} and {}", first->name, slot.name);
      }
      check_lod(slot);
      given_.emplace_back(rule.name, &slot);
      return;
    }
  }
  std::vector<std::string> valid;
  for (const auto rules : groups) {
    for (const SlotRule& rule : rules) {
      if (!rule.name.empty()) valid.emplace_back(rule.name);
      if (!rule.alias.empty()) valid.back() += formatted(" (or {})", rule.alias);
    }
  }
  refuse_name("input slot", slot.name, valid);
}

void Request::check_attribute_names() const {
  const auto& valid = type_.attributes;
  for (const Attribute& given : attributes_) {
    if (!std::ranges::contains(valid, given.name) && !is_ignored_attribute(given.name)) {
      refuse_name("attribute", given.name, {valid.begin(), valid.end()});
    }
    if (attribute(given.name) != &given) fail<ValueError>(kRunOp, "{} is given twice", given.name);
  }
}

const Slot* Request::find(std::string_view name) const {
  for (const auto& [known_as, slot] : given_) {
    if (known_as == name) return slot;
  }
  return nullptr;
}

const Slot& Request::operator[](std::string_view name) const {
  const Slot* slot = find(name);
  if (slot == nullptr) fail<ValueError>(kRunOp, "the input slot {} is missing", name);
  return *slot;
}

bool Request::uses_aliases() const {
  return std::ranges::any_of(given_, [](auto entry) { return entry.first != entry.second->name; });
}

const Attribute* Request::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found != attributes_.end() ? &*found : nullptr;
}

int64_t Request::integer(std::string_view name, int64_t fallback) const {
  const Attribute* given = attribute(name);
  return given != nullptr ? integer_of(*given, "an integer") : fallback;
}

Scalar Request::number(std::string_view name, Scalar fallback) const {
  const Attribute* given = attribute(name);
  return given != nullptr ? value_of<Scalar>(*given, "a number") : fallback;
}

std::string_view Request::text(std::string_view name, std::string_view fallback) const {
  const Attribute* given = attribute(name);
  return given != nullptr ? value_of<std::string>(*given, "a string") : fallback;
}

bool Request::is_text(std::string_view name) const {
  const Attribute* given = attribute(name);
  return given != nullptr && std::holds_alternative<std::string>(given->value);
}

std::vector<int64_t> Request::integers(std::string_view name, std::vector<int64_t> fallback) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return fallback;
  if (const auto* list = std::get_if<std::vector<int64_t>>(&given->value)) return *list;
  return {integer_of(*given, "a list of integers")};
}

std::vector<int64_t> Request::download(const Slot& slot) const {
  ops::require_integer(kRunOp, slot.name.c_str(), slot.tensor);
  // Paddle keeps bounds on the CPU, wherever the data is.
  const Device device = slot.tensor.device();
  const Context context = context_.stream.device() == device ? context_ : Context();
  return Launch(kRunOp, device, context).download_integers(slot.tensor);
}

std::optional<std::vector<int64_t>> Request::integers_in(std::string_view tensor,
                                                         std::string_view list) const {
  if (const Slot* slot = find(tensor)) return download(*slot);
  std::vector<int64_t> values;
  for (const auto& [known_as, slot] : given_) {
    if (known_as != list) continue;
    if (slot->tensor.numel() != 1) {
      fail<ValueError>(kRunOp, "{}[{}] must have one element, but its shape is {}", list,
                       values.size(), slot->tensor.shape());
    }
    values.push_back(download(*slot)[0]);
  }
  return values.empty() ? std::nullopt : std::optional(std::move(values));
}

}  // namespace oarlock::paddle_ops
