#include "dispatch/checks.h"

#include <utility>

#include "oarlock/backend.h"

namespace oarlock::ops {

static_assert(static_cast<int>(Reduce::argmin) == OARLOCK_ARGMIN);

void require_rank(const char* name, const char* argument, const Tensor& x, int rank) {
  require_defined(name, argument, x);
  if (x.rank() != rank) {
    fail<ValueError>(name, "{} must be {}-d, but its shape is {}", argument, rank, x.shape());
  }
}

void require_float(const char* name, const char* argument, const Tensor& x) {
  require_defined(name, argument, x);
  if (!is_float(x.dtype())) {
    fail<TypeError>(name, "{} must have a float type, but it is {}", argument, x.dtype());
  }
}

void require_arithmetic(const char* name, const char* argument, const Tensor& x) {
  require_defined(name, argument, x);
  if (!is_arithmetic(x.dtype())) {
    fail<TypeError>(name, "{} must have a float type, int32 or int64, but it is {}", argument,
                    x.dtype());
  }
}

void require_integer(const char* name, const char* argument, const Tensor& x) {
  require_defined(name, argument, x);
  if (x.dtype() == DType::boolean || is_float(x.dtype())) {
    fail<TypeError>(name, "{} must have an integer type, but it is {}", argument, x.dtype());
  }
}

void require_type_of(const char* name, const char* argument, const Tensor& x,
                     const char* model_argument, const Tensor& model) {
  require_defined(name, argument, x);
  if (x.dtype() != model.dtype()) {
    fail<TypeError>(name, "{} is {}, but {} is {}; they must have one type", argument, x.dtype(),
                    model_argument, model.dtype());
  }
}

void refuse_reduce(const char* name, std::string_view given, std::span<const Reduce> allowed) {
  std::string names;
  for (const Reduce each : allowed) {
    names += formatted("{}{}", names.empty() ? "" : ", ", kReduceNames[std::to_underlying(each)]);
  }
  fail<ValueError>(name, "reduce must be one of {}, but it is {}", names, given);
}

void require_reduce(const char* name, Reduce reduce, std::span<const Reduce> allowed) {
  if (std::ranges::contains(allowed, reduce)) return;
  const auto number = static_cast<size_t>(reduce);
  refuse_reduce(name,
                number < std::size(kReduceNames) ? kReduceNames[number] : std::to_string(number),
                allowed);
}

int checked_axis(const char* name, const char* argument, const Tensor& x, int64_t axis) {
  require_defined(name, argument, x);
  if (axis < -x.rank() || axis >= x.rank()) {
    fail<ValueError>(name, "axis {} is out of range for {} of shape {}", axis, argument, x.shape());
  }
  return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
}

uint32_t checked_axes(const char* name, const Tensor& x, const Dims& axes) {
  require_defined(name, "x", x);
  uint32_t mask = 0;
  for (const int64_t axis : axes) {
    const uint32_t bit = 1U << checked_axis(name, "x", x, axis);
    if ((mask & bit) != 0) fail<ValueError>(name, "axes {} name an axis twice", axes);
    mask |= bit;
  }
  return mask;
}

DType checked_result_type(const char* name, Reduce kind, DType source, DType wanted) {
  const bool needs_float = is_float(source) || kind == Reduce::mean;
  if (!is_known(wanted) || wanted == DType::boolean || (needs_float && !is_float(wanted))) {
    fail<TypeError>(name, "the {} of {} cannot have dtype {}",
                    kReduceNames[std::to_underlying(kind)], source, wanted);
  }
  return wanted;
}

}  // namespace oarlock::ops
