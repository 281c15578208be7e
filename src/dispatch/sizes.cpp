#include "dispatch/sizes.h"

#include <utility>

#include "core/layout.h"

namespace oarlock::ops {
namespace {

thread_local const SymbolicScope* current_scope = nullptr;

/// Placeholders are told by this address.
char no_elements;

}  // namespace

SymbolicScope::SymbolicScope(Apply apply)
    : apply(std::move(apply)), outer_(std::exchange(current_scope, this)) {}

SymbolicScope::~SymbolicScope() { current_scope = outer_; }

const SymbolicScope* SymbolicScope::current() { return current_scope; }

Size count_from(const Dims& shape, int first) {
  Size count = 1;
  for (int i = first; i < shape.size(); ++i) count = count * shape[i];
  return count;
}

Dims broadcast_shapes(const char* name, const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (int i = 0, axis = shape.size() - other.size(); i < other.size(); ++i, ++axis) {
    if (other[i] == 1 || other[i] == shape[axis]) continue;
    if (shape[axis] == 1) {
      shape[axis] = other[i];
    } else if (Size(shape[axis]).is_symbol() || Size(other[i]).is_symbol()) {
      shape[axis] = current_scope->apply("broadcast", shape[axis], other[i]);
    } else {
      refuse_sizes(name, "shapes {} and {} do not broadcast", a, b);
    }
  }
  return shape;
}

void require_broadcast(const char* name, const char* argument, const Dims& from, const Dims& to) {
  const int missing = to.size() - from.size();
  bool fits = missing >= 0;
  for (int i = 0; fits && i < from.size(); ++i) fits = from[i] == 1 || from[i] == to[i + missing];
  if (!fits)
    refuse_sizes(name, "{} has shape {}, which does not broadcast to {}", argument, from, to);
}

Tensor placeholder(const Dims& shape, DType dtype, Device device) {
  // Of a tensor with symbolic sizes, only a vector's count is ever read.
  const int64_t count = current_scope == nullptr ? checked_count("a tensor", shape, dtype)
                        : shape.size() == 1      ? shape[0]
                                                 : 1;
  return TensorAccess::make(adopt_storage(&no_elements, {}), device, dtype, shape,
                            Dims::filled(shape.size(), 0), count);
}

bool is_placeholder(const Tensor& x) {
  return x.defined() && TensorAccess::storage(x).buffer == &no_elements;
}

}  // namespace oarlock::ops
