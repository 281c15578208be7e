#pragma once

#include "cuda/loops.h"

// Caches a bound on the length of a plan's longest group. The device copies it to pinned memory,
// and nobody waits for that. Once it has arrived, reductions skip the scratch memory and the kernel
// that only split groups need. Results are the same either way.
namespace oarlock::cuda {

void survey_offsets(const Queue& queue, const OarlockView* offsets);
void forget_offsets(const Operand& offsets);
/// An upper bound, which is `slots` while nothing is known.
int64_t longest_group(const Operand& offsets, int64_t slots);

}  // namespace oarlock::cuda
