#pragma once

#include "core/fail.h"
#include "paddle_ops/op_type.h"

namespace oarlock::paddle_ops {

/// Starts this layer's messages. `run_op` puts the type in its place.
inline constexpr const char* kRunOp = "run_op";

inline constexpr std::string_view kOut = "Out";
inline constexpr std::string_view kOutGradient = "Out@GRAD";
inline constexpr std::string_view kGradientSuffix = "@GRAD";

[[noreturn]] void refuse_name(const char* kind, std::string_view name,
                              const std::vector<std::string>& valid);

/// Whether it is an attribute that Paddle may pass to any type, and that changes no result.
bool is_ignored_attribute(std::string_view name);

/// Throws unless the slot has the type, shape and device of `model`.
void require_like(const Slot& slot, std::string_view model_name, const Tensor& model);

/// The inputs and attributes of one call, which it borrows, with their names and LoD checked.
class Request {
 public:
  Request(const OpType& type, bool is_gradient, const Slots& inputs, const Attributes& attributes,
          const Context& context);

  const OpType& type() const { return type_; }
  const Context& context() const { return context_; }

  /// Null if it was not given. A slot is found by its name, also if it came under its alias.
  const Slot* find(std::string_view name) const;
  const Slot& operator[](std::string_view name) const;
  /// Adds an input that the caller left out.
  void add_placeholder(const Slot& slot) { given_.emplace_back(slot.name, &slot); }
  bool uses_aliases() const;

  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback) const { return integer(name, fallback) != 0; }
  Scalar number(std::string_view name, Scalar fallback) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;
  bool is_text(std::string_view name) const;
  /// One integer counts as a list.
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  /// The values of the slot `tensor`, or else those of the slot `list`; absent if neither is given.
  std::optional<std::vector<int64_t>> integers_in(std::string_view tensor,
                                                  std::string_view list = {}) const;

 private:
  void add_input(const Slot& slot, bool is_gradient);
  void check_attribute_names() const;
  const Attribute* attribute(std::string_view name) const;
  std::vector<int64_t> download(const Slot& slot) const;

  const OpType& type_;
  const Attributes& attributes_;
  const Context& context_;
  /// Each input under its slot's name, which is never the alias.
  std::vector<std::pair<std::string_view, const Slot*>> given_;
};

}  // namespace oarlock::paddle_ops
