#pragma once

#include <span>

#include "dispatch/sizes.h"
#include "oarlock/plans.h"

// Checks that many operators share. `name` is the operator's, and `argument` the tensor's.
namespace oarlock::ops {

inline void require_defined(const char* name, const char* argument, const Tensor& x) {
  if (!x.defined()) fail<ValueError>(name, "{} is undefined", argument);
}

void require_rank(const char* name, const char* argument, const Tensor& x, int rank);
void require_float(const char* name, const char* argument, const Tensor& x);
/// A float, int32 or int64: the types that every kernel computes with.
constexpr bool is_arithmetic(DType dtype) { return is_float(dtype) || size_of(dtype) >= 4; }
void require_arithmetic(const char* name, const char* argument, const Tensor& x);
void require_integer(const char* name, const char* argument, const Tensor& x);
void require_type_of(const char* name, const char* argument, const Tensor& x,
                     const char* model_argument, const Tensor& model);

[[noreturn]] void refuse_reduce(const char* name, std::string_view given,
                                std::span<const Reduce> allowed);
void require_reduce(const char* name, Reduce reduce, std::span<const Reduce> allowed);

/// `axis` of the argument, counted from the front.
int checked_axis(const char* name, const char* argument, const Tensor& x, int64_t axis);
/// Refuses repeats.
uint32_t checked_axes(const char* name, const Tensor& x, const Dims& axes);

/// Of a sum, mean or product.
constexpr DType default_result_type(Reduce kind, DType source) {
  return is_float(source) ? source : kind == Reduce::mean ? DType::float64 : DType::int64;
}
/// The type of a sum, mean or product that the caller wants as `wanted`.
DType checked_result_type(const char* name, Reduce kind, DType source, DType wanted);

}  // namespace oarlock::ops
