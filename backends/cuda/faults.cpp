#include "cuda/faults.h"

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

namespace oarlock::cuda {
namespace {

/// cudaHostAlloc is slow, so buffers are allocated in bulk and never freed.
constexpr int kBuffersAtOnce = 64;

struct FaultBuffers {
  std::mutex mutex;
  std::vector<Faults*> spare;
  std::map<std::pair<int, cudaStream_t>, Faults*> of_stream;
  /// A CUDA graph may be replayed on any stream, so the graphs of a device share one buffer.
  std::map<int, Faults*> of_graphs;

  Faults* take_spare() {
    if (spare.empty()) {
      void* memory = nullptr;
      check(cudaHostAlloc(&memory, kBuffersAtOnce * sizeof(Faults),
                          cudaHostAllocPortable | cudaHostAllocMapped),
            "cudaHostAlloc");
      for (int i = 0; i < kBuffersAtOnce; ++i) spare.push_back(static_cast<Faults*>(memory) + i);
    }
    Faults* faults = spare.back();
    spare.pop_back();
    *faults = {};
    return faults;
  }
};

/// Leaked, because threads may end after static destructors have run.
FaultBuffers& buffers() {
  static auto* const kBuffers = new FaultBuffers;
  return *kBuffers;
}

/// The checks that one thread has queued on one device, and will wait for.
class AwaitedChecks {
 public:
  AwaitedChecks() {
    const std::lock_guard lock(buffers().mutex);
    faults = buffers().take_spare();
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  ~AwaitedChecks() {
    ignore_error(cudaEventDestroy(event));
    const std::lock_guard lock(buffers().mutex);
    buffers().spare.push_back(faults);
  }
  AwaitedChecks(const AwaitedChecks&) = delete;
  AwaitedChecks& operator=(const AwaitedChecks&) = delete;

  Faults* faults = nullptr;
  cudaEvent_t event = nullptr;
};

AwaitedChecks& awaited_on(const Queue& queue) {
  thread_local std::map<int, AwaitedChecks> by_device;
  return by_device[queue.device()];
}

/// Gives the first fault, and clears them all.
OarlockFault take_from(Faults& faults) {
  OarlockFault first{};
  for (OarlockFault& fault : faults.of_component) {
    const std::atomic_ref found(fault.found);
    if (found.load() == 0) continue;
    if (first.found == 0) first = fault;
    found.store(0);
  }
  return first;
}

}  // namespace

Faults* faults_for(const Queue& queue, const OarlockNote* tag) {
  if (tag == nullptr) return awaited_on(queue).faults;
  const bool is_captured = queue.capture() != 0;
  FaultBuffers& all = buffers();
  const std::lock_guard lock(all.mutex);
  Faults*& faults =
      is_captured ? all.of_graphs[queue.device()] : all.of_stream[{queue.device(), queue.stream}];
  if (faults == nullptr) faults = all.take_spare();
  return faults;
}

void end_awaited_check(const Queue& queue) {
  check(cudaEventRecord(awaited_on(queue).event, queue.stream), "cudaEventRecord");
}

void await_checks(const Queue& queue) {
  AwaitedChecks& awaited = awaited_on(queue);
  check(cudaEventSynchronize(awaited.event), "cudaEventSynchronize");
  if (take_from(*awaited.faults).found != 0) throw Failure{OARLOCK_BAD_INDEX};
}

void take_fault(const Queue& queue, OarlockFault* fault) {
  FaultBuffers& all = buffers();
  const std::lock_guard lock(all.mutex);
  *fault = {};
  for (Faults* faults :
       {all.of_stream[{queue.device(), queue.stream}], all.of_graphs[queue.device()]}) {
    if (faults != nullptr && fault->found == 0) *fault = take_from(*faults);
  }
}

void forget_faults(const Queue& queue) {
  FaultBuffers& all = buffers();
  const std::lock_guard lock(all.mutex);
  const auto entry = all.of_stream.extract({queue.device(), queue.stream});
  if (!entry.empty() && entry.mapped() != nullptr) all.spare.push_back(entry.mapped());
}

}  // namespace oarlock::cuda
