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

// The entries that take an index, which are in fallbacks_indexed.cpp.
namespace fallbacks {
OarlockStatus resolve(OarlockCall* call, const OarlockResolve* args);
OarlockStatus gather(OarlockCall* call, const OarlockGather* args);
OarlockStatus scatter(OarlockCall* call, const OarlockScatter* args);
OarlockStatus group_by(OarlockCall* call, const OarlockGroups* out, int32_t* in_order,
                       const OarlockIndex* ids);
OarlockStatus expand_offsets(OarlockCall* call, const OarlockView* ids, const OarlockView* offsets);
}  // namespace fallbacks

}  // namespace oarlock
