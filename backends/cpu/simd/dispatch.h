#pragma once

#include <cstddef>

namespace oarlock::cpu::simd {

/// The chosen target's index in a Highway dispatch table. We keep our own, so that choosing one
/// does not affect other users of Highway in the process.
extern size_t chosen_slot;

/// A function that is compiled once for each SIMD target. Calling it runs the chosen one.
template <class Signature>
class Dispatched;

template <class Result, class... Args>
class Dispatched<Result(Args...)> {
 public:
  using Function = Result (*)(Args...);

  /// A build for one target has tables of one entry.
  template <size_t kSize>
  constexpr Dispatched(const Function (&table)[kSize]) : table_(table), mask_(kSize > 1 ? -1 : 0) {}
  Result operator()(Args... args) const { return table_[chosen_slot & mask_](args...); }

 private:
  const Function* table_;
  size_t mask_;
};

}  // namespace oarlock::cpu::simd

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations
/// Declares a kernel, which is called like a function with that signature.
#define OARLOCK_KERNEL(name, signature) extern const Dispatched<signature> name

/// Defines a declared kernel, from the function of that name in each target's namespace.
#define OARLOCK_EXPORT(name) \
  HWY_EXPORT(name);          \
  constinit decltype(name) name { HWY_DISPATCH_TABLE(name) }
// NOLINTEND(bugprone-macro-parentheses)
