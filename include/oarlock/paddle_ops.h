#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "oarlock/tensor.h"

// The operators under Paddle's names for types, slots and attributes.
namespace oarlock::paddle_ops {

/// One list of offsets for each level of nesting. Each addresses the entries of the next level,
/// and the last one the rows of a tensor.
using LoD = std::vector<std::vector<int64_t>>;

/// A tensor under a slot's name. A slot that takes a list is named once for each entry. An input
/// with no tensor counts as left out.
struct Slot {
  std::string name;
  Tensor tensor{};
  LoD lod{};
};

class OARLOCK_API Slots : public std::vector<Slot> {
 public:
  using vector::vector;

  /// Throws `ValueError` if there is no such slot.
  const Slot& named(std::string_view name) const;
};

struct Attribute {
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_same_v<T, Scalar>
  Attribute(std::string name, T value) : name(std::move(name)), value(Scalar(value)) {}
  Attribute(std::string name, std::initializer_list<int64_t> values)
      : name(std::move(name)), value(std::vector(values)) {}
  Attribute(std::string name, std::vector<int64_t> values)
      : name(std::move(name)), value(std::move(values)) {}
  Attribute(std::string name, std::string text) : name(std::move(name)), value(std::move(text)) {}

  std::string name;
  std::variant<Scalar, std::vector<int64_t>, std::string> value;
};

using Attributes = std::vector<Attribute>;

/// The wanted output slots, each with its buffer or with no tensor. The default is `Out`, or every
/// gradient.
class Outputs {
 public:
  Outputs() = default;
  Outputs(std::initializer_list<Slot> slots) : list_(Slots(slots)) {}
  Outputs(Slots slots) : list_(std::move(slots)) {}

  const std::optional<Slots>& list() const { return list_; }

 private:
  std::optional<Slots> list_;
};

/// Runs an operator such as "gather" or "gather_grad" on the device of its inputs. The results
/// come in the order of `outputs`; one that was given no buffer is dense, in memory of its own.
OARLOCK_API Slots run_op(std::string_view type, const Slots& inputs, const Attributes& attrs = {},
                         const Outputs& outputs = {}, const Context& context = {});

}  // namespace oarlock::paddle_ops
