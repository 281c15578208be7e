#pragma once

#include "oarlock/backend.h"

namespace oarlock {

class Launch;

struct FallbackCall : OarlockCall {
  const Launch* launch;
};

/// What the core does for each slot that a back end leaves null or answers with "unsupported".
/// These take a `FallbackCall`, and may throw.
extern const OarlockBackend kFallbacks;

}  // namespace oarlock
