#pragma once

#include "oarlock/backend.h"
#include "oarlock/dtype.h"

// The types that every back end computes in. The traits behind them are in oarlock/dtype.h.
namespace oarlock::backends {

constexpr int64_t size_of(OarlockDType dtype) { return size_of(static_cast<DType>(dtype)); }
constexpr bool is_float(OarlockDType dtype) { return is_float(static_cast<DType>(dtype)); }
constexpr bool is_half(OarlockDType dtype) { return is_half(static_cast<DType>(dtype)); }

constexpr OarlockDType promote(OarlockDType a, OarlockDType b) {
  return static_cast<OarlockDType>(promote(static_cast<DType>(a), static_cast<DType>(b)));
}
constexpr OarlockDType compute_type(OarlockDType dtype) {
  return static_cast<OarlockDType>(compute_type(static_cast<DType>(dtype)));
}

/// float64 or int64: the type in which the partial results of a long reduction are joined.
constexpr OarlockDType widest_of_kind(OarlockDType dtype) {
  return is_float(dtype) ? OARLOCK_FLOAT64 : OARLOCK_INT64;
}

/// The type in which values of type `source` are reduced, for a result of type `out`. A back end
/// may take a narrower integer where that gives the same result.
constexpr OarlockDType accumulator_type(OarlockReduce reduce, OarlockDType source,
                                        OarlockDType out) {
  if (!is_float(source)) return widest_of_kind(out);
  // A float32 partial product could overflow or vanish where the whole product does not.
  return reduce == OARLOCK_PROD || out == OARLOCK_FLOAT64 ? OARLOCK_FLOAT64 : compute_type(source);
}

}  // namespace oarlock::backends
