#pragma once

#include <span>

#include "core/fail.h"
#include "oarlock/plans.h"

// Checks that many operators share. `name` is the operator's, and `argument` the tensor's.
namespace oarlock::ops {

inline constexpr const char* kReduceNames[] = {"assign", "sum",       "mean",   "prod",  "max",
                                               "min",    "logsumexp", "argmax", "argmin"};

inline void require_defined(const char* name, const char* argument, const Tensor& x) {
  if (!x.defined()) fail<ValueError>(name, "{} is undefined", argument);
}

void require_rank(const char* name, const char* argument, const Tensor& x, int rank);
void require_float(const char* name, const char* argument, const Tensor& x);
/// A float, int32 or int64.
void require_arithmetic(const char* name, const char* argument, const Tensor& x);
void require_integer(const char* name, const char* argument, const Tensor& x);
void require_type_of(const char* name, const char* argument, const Tensor& x,
                     const char* model_argument, const Tensor& model);
void require_broadcast(const char* name, const char* argument, const Dims& from, const Dims& to);

/// The reductions that each kind of operator takes.
inline constexpr Reduce kScatterReduces[] = {Reduce::assign, Reduce::sum, Reduce::mean,
                                             Reduce::prod,   Reduce::max, Reduce::min};
inline constexpr Reduce kSegmentReduces[] = {Reduce::sum,    Reduce::mean,  Reduce::prod,
                                             Reduce::max,    Reduce::min,   Reduce::logsumexp,
                                             Reduce::argmax, Reduce::argmin};
inline constexpr Reduce kEdgeReduces[] = {Reduce::sum, Reduce::mean, Reduce::max, Reduce::min};
[[noreturn]] void refuse_reduce(const char* name, std::string_view given,
                                std::span<const Reduce> allowed);
void require_reduce(const char* name, Reduce reduce, std::span<const Reduce> allowed);

/// Whether `mode` is `skip`.
bool skips(const char* name, OutOfRange mode);
/// `axis` of the argument, counted from the front.
int checked_axis(const char* name, const char* argument, const Tensor& x, int64_t axis);
/// Refuses repeats.
uint32_t checked_axes(const char* name, const Tensor& x, const Dims& axes);
Dims broadcast_shapes(const char* name, const Dims& a, const Dims& b);

/// Of a sum, mean or product.
constexpr DType default_result_type(Reduce kind, DType source) {
  return is_float(source) ? source : kind == Reduce::mean ? DType::float64 : DType::int64;
}
/// The type of a sum, mean or product that the caller wants as `wanted`.
DType checked_result_type(const char* name, Reduce kind, DType source, DType wanted);

}  // namespace oarlock::ops
