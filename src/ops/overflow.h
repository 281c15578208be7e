#pragma once

#include <cfenv>

#include "dispatch/call.h"

// Keeps a sum or a product that fits its type from being lost to a partial one that does not.
//
// The CPU's kernels take no care of this, and lose no time. The processor raises a flag when any
// step overflows, and only then is the call run again, more slowly, to repair what went wrong.
namespace oarlock::ops {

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

/// `lower_sum`, as the `lower` of a record.
template <Lower kLower, unsigned kScaledInputs>
void lower_linear(const Call& call, const Launch& launch, const Target& target) {
  lower_sum(kLower, kScaledInputs, call, launch, target);
}

/// What `repair_products` needs to know of a product.
struct Factors {
  Tensor values;
  /// Gives each of `values` its entry of a table in the shape of the result, or 0 if it is absent.
  std::function<Tensor(const Tensor&)> look_up;
  /// If defined, each product has its entry of this as one more factor.
  Tensor first{};
};

/// The flags to watch for a product.
inline constexpr int kRangeFlags = FE_OVERFLOW | FE_UNDERFLOW;

/// False if those flags cannot have spoilt a product of the elements of `values` and `first`.
bool may_have_lost_products(const Launch& launch, const Tensor& values, const Tensor& first,
                            int raised);

/// Repairs `out` after its computing has `raised` one of those.
void repair_products(const Launch& launch, const Tensor& out, const Factors& factors, int raised);

/// `Launch::reduce` for a product, repaired.
void reduce_products(const Launch& launch, const Tensor& out, const Tensor& in);

/// The gradient of a product over `axes`, at any magnitude. It is slow.
void products_of_the_others(const Launch& launch, const Tensor& out, const Tensor& x,
                            const Tensor& upstream, uint32_t axes);

/// False if adding all of `terms` to any finite number cannot overflow. It reads them once.
bool has_huge_values(const Launch& launch, const Tensor& terms);

/// Whether the flags tell of this result. Other back ends guard against overflow in their kernels.
inline bool is_watched(const Launch& launch, const Tensor& out) {
  return launch.device().is_cpu() && is_float(out.dtype());
}

}  // namespace oarlock::ops
