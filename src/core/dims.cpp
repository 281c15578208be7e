#include "oarlock/dims.h"

#include "core/fail.h"

namespace oarlock {

void Dims::refuse_rank() { fail<ValueError>("Dims", "there can be at most {} axes", kMaxRank); }

}  // namespace oarlock
