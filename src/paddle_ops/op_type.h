#pragma once

#include <span>

#include "oarlock/paddle_ops.h"

namespace oarlock::paddle_ops {

class Request;

using LoDView = std::span<const std::vector<int64_t>>;

enum class Role {
  /// Has a gradient.
  data,
  required,
  optional,
  list,
};

struct SlotRule {
  std::string_view name;
  Role role = Role::data;
  /// The slot's name in early versions of Paddle.
  std::string_view alias{};
};

struct Result {
  Tensor tensor;
  /// All or part of an input's.
  LoDView lod{};
};

/// One of Paddle's operators, and with it its `_grad`.
struct OpType {
  std::string_view name;
  std::vector<SlotRule> inputs;
  std::vector<std::string_view> attributes;
  /// Gives `Out`, in `out` if that is defined. The gradient is derived from the calls that it
  /// makes, so the data slots go straight into one operator, whose result may pass through others.
  /// None of these may be a view.
  Result (*forward)(const Request&, const Tensor& out);
  /// The shape of a data slot that the `_grad` was not given, if the other slots tell it. Where
  /// its own gradient is not wanted, any shape that fits will do.
  std::optional<Dims> (*absent_shape)(const Request&, std::string_view slot, const Dims& out_shape,
                                      bool wanted) = nullptr;
  /// An output that is computed only if it is named.
  std::string_view side_output{};
  Result (*compute_side_output)(const Request&) = nullptr;
};

std::span<const OpType> op_types();

}  // namespace oarlock::paddle_ops
