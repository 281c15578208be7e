#pragma once

#include "cuda/queue.h"

// Reporting a bad index. A device assert would kill the context and a copy would need a wait, so
// kernels write their faults to mapped host memory.
namespace oarlock::cuda {

/// One record per component of an index tuple. Threads that race on a record agree on its extent,
/// so any mix of their writes is still a true report.
struct Faults {
  OarlockFault of_component[OARLOCK_MAX_RANK];
};

/// Where a check reports. A deferred check has a `tag`, which names the call in the later error,
/// and uses the stream's buffer. A check that will be waited for uses this thread's.
Faults* faults_for(const Queue& queue, const OarlockNote* tag);
/// Records the event that `await_checks` waits for, after the kernel of a check with no tag.
void end_awaited_check(const Queue& queue);

void await_checks(const Queue& queue);
void take_fault(const Queue& queue, OarlockFault* fault);
/// For a stream that is idle, and about to be destroyed.
void forget_faults(const Queue& queue);

}  // namespace oarlock::cuda
