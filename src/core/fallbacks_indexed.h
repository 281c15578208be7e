#pragma once

#include "oarlock/backend.h"

// The entries of `kFallbacks` that take an index.
namespace oarlock::fallbacks {

OarlockStatus resolve(OarlockCall* call, const OarlockResolve* args);
OarlockStatus gather(OarlockCall* call, const OarlockGather* args);
OarlockStatus scatter(OarlockCall* call, const OarlockScatter* args);
OarlockStatus group_by(OarlockCall* call, const OarlockGroups* out, int32_t* in_order,
                       const OarlockIndex* ids);
OarlockStatus expand_offsets(OarlockCall* call, const OarlockView* ids, const OarlockView* offsets);

}  // namespace oarlock::fallbacks
