#pragma once

#include "cuda/loops.h"

// What the host learns of a plan's groups, with no wait. The device sends the length of the longest
// to pinned memory. Once that has arrived, folds leave out the kernels that would find no work.
// Their results are the same either way.
namespace oarlock::cuda {

void survey_offsets(const Queue& queue, const OarlockView* offsets);
void forget_offsets(const Operand& offsets);
/// No group has more slots than this.
int64_t longest_group(const Operand& offsets, int64_t slots);

}  // namespace oarlock::cuda
