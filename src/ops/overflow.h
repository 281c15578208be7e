#pragma once

#include <cfenv>

#include "ops/operator.h"

// Keeps a sum or a product that fits its type from being lost to a partial one that does not.
//
// The CPU's kernels take no care of this, and lose no time. The processor raises a flag when any
// step overflows, and only then is the call run again, more slowly, to mend what went wrong.
namespace oarlock::ops {

using Lower = void (*)(const Call&, const Launch&, const Target&);

/// Tells whether work on the CPU, on any of its threads, has raised one of `flags` since it was
/// made.
class RaisedFlags {
 public:
  explicit RaisedFlags(int flags) : flags_(flags), earlier_(std::fetestexcept(flags)) {
    if (earlier_ != 0) std::feclearexcept(earlier_);
  }
  ~RaisedFlags() {
    if (earlier_ != 0) fesetexcept(earlier_);
  }
  RaisedFlags(const RaisedFlags&) = delete;
  RaisedFlags& operator=(const RaisedFlags&) = delete;

  int raised() const { return std::fetestexcept(flags_); }

 private:
  int flags_;
  int earlier_;
};

/// Runs `lower`, whose result is a sum that scales with the inputs in the mask `scaled_inputs`.
void lower_sum(Lower lower, unsigned scaled_inputs, const Call& call, const Launch& launch,
               const Target& target);

/// What `mend_products` needs to know of a product.
struct Factors {
  Tensor values;
  /// Gives each of `values` its entry of a table in the shape of the result, or 0 if it is absent.
  std::function<Tensor(const Tensor&)> look_up;
  /// If defined, each product has its entry of this as one more factor.
  Tensor first{};
};

/// The flags to watch for a product.
inline constexpr int kOutOfRange = FE_OVERFLOW | FE_UNDERFLOW;

/// Mends `out` after its computing has `raised` one of those.
void mend_products(const Launch& launch, const Tensor& out, const Factors& factors, int raised);

/// `Launch::reduce` for a product, mended.
void reduce_products(const Launch& launch, const Tensor& out, const Tensor& in);

/// Whether a result can be mended. In place, the values that it started from are gone.
inline bool is_watched(const Launch& launch, const Target& target) {
  return launch.device().is_cpu() && is_float(target.tensor.dtype()) && !target.in_place;
}

}  // namespace oarlock::ops
