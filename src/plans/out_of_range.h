#pragma once

#include "core/launch.h"
#include "oarlock/plans.h"

// What happens to an index that is out of range. Every operator and plan decides it here.
//
//   mode    a call                                   a plan that was built with it
//   raise   throws, if need be after a wait          has only good ids
//   skip    leaves the position out                  has -1 for each id that is left out
//   defer   gives NaN there; the error comes later   has -1 for each id whose error is pending
namespace oarlock::ops {

inline constexpr const char* kOutOfRangeNames[] = {"raise", "skip", "defer"};

/// Refuses a number that was cast to `OutOfRange` and names no mode.
OutOfRange checked_mode(const char* name, OutOfRange mode);

/// For a call that is given a plan: what the plan has skipped or deferred must not raise now.
constexpr OutOfRange combined(OutOfRange call, OutOfRange plan) {
  return plan == OutOfRange::skip || call == OutOfRange::raise ? plan : call;
}

/// For a check that cannot fail, or that repeats one already made, as in a backward pass.
constexpr OutOfRange without_waiting(OutOfRange mode) { return combined(mode, OutOfRange::defer); }

/// What the device will really do. Only one that queues its checks can defer, and while a CUDA
/// graph is captured it must.
inline OutOfRange on_device(const Launch& launch, OutOfRange mode) {
  if (mode == OutOfRange::skip) return mode;
  return launch.defers(mode == OutOfRange::defer) ? OutOfRange::defer : OutOfRange::raise;
}

/// `OarlockIndex::skip` for the ids of a plan, which have been checked.
constexpr int32_t skip_flag(OutOfRange plan) {
  return plan == OutOfRange::defer ? OARLOCK_SKIP_AS_NAN : plan == OutOfRange::skip ? 1 : 0;
}

/// `OarlockIndex::skip` for a call's own index. A device that queues its checks runs the kernel
/// before their outcome is known. Any other device is told to skip if no position can be bad, so
/// that it need not wait to report that none was.
inline int32_t skip_flag(const Launch& launch, OutOfRange mode, bool is_in_range) {
  if (mode == OutOfRange::skip) return 1;
  if (launch.queues_checks()) return OARLOCK_SKIP_AS_NAN;
  return is_in_range && !launch.device().is_cpu() ? 1 : 0;
}

}  // namespace oarlock::ops
