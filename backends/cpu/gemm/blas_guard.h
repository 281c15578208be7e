#pragma once

namespace oarlock::cpu {

/// Held around each call of OpenBLAS, which is not safe in four ways:
/// - it keeps a buffer for each caller, in a table of fixed size;
/// - it ends the process if it cannot map such a buffer;
/// - a `fork` may find the lock of that table held;
/// - it unmaps the buffers as the process ends, whoever is using them.
class BlasGuard {
 public:
  static constexpr int kCount = 64;

  /// Throws `std::bad_alloc` if there is no room for a buffer.
  BlasGuard();
  ~BlasGuard();
  BlasGuard(const BlasGuard&) = delete;
  BlasGuard& operator=(const BlasGuard&) = delete;
};

}  // namespace oarlock::cpu
