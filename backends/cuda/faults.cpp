#include "cuda/faults.h"

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

namespace oarlock::cuda {
namespace {

/// Pinning memory is slow, so it is done in bulk and never undone.
constexpr int kPlacesAtOnce = 64;

struct Places {
  std::mutex mutex;
  std::vector<Faults*> spare;
  std::map<std::pair<int, cudaStream_t>, Faults*> of_stream;
  /// A graph is replayed on any stream, so all those of a device share a place.
  std::map<int, Faults*> of_graphs;

  Faults* take_spare() {
    if (spare.empty()) {
      void* memory = nullptr;
      check(cudaHostAlloc(&memory, kPlacesAtOnce * sizeof(Faults),
                          cudaHostAllocPortable | cudaHostAllocMapped),
            "cudaHostAlloc");
      for (int i = 0; i < kPlacesAtOnce; ++i) spare.push_back(static_cast<Faults*>(memory) + i);
    }
    Faults* faults = spare.back();
    spare.pop_back();
    *faults = {};
    return faults;
  }
};

/// Never destroyed, since threads may end after the process has begun to.
Places& places() {
  static auto* const kPlaces = new Places;
  return *kPlaces;
}

/// The checks that one thread has queued on one device, and will wait for.
class Awaited {
 public:
  Awaited() {
    const std::lock_guard lock(places().mutex);
    faults = places().take_spare();
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  ~Awaited() {
    overlook(cudaEventDestroy(event));
    const std::lock_guard lock(places().mutex);
    places().spare.push_back(faults);
  }
  Awaited(const Awaited&) = delete;
  Awaited& operator=(const Awaited&) = delete;

  Faults* faults = nullptr;
  cudaEvent_t event = nullptr;
};

Awaited& awaited_on(const Queue& queue) {
  thread_local std::map<int, Awaited> by_device;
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

Faults* faults_for(const Queue& queue, const OarlockNote* note) {
  if (note == nullptr) return awaited_on(queue).faults;
  const bool is_captured = queue.capture() != 0;
  Places& all = places();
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
  Awaited& awaited = awaited_on(queue);
  check(cudaEventSynchronize(awaited.event), "cudaEventSynchronize");
  if (take_from(*awaited.faults).found != 0) throw Failure{OARLOCK_BAD_INDEX};
}

void take_fault(const Queue& queue, OarlockFault* fault) {
  Places& all = places();
  const std::lock_guard lock(all.mutex);
  *fault = {};
  for (Faults* faults :
       {all.of_stream[{queue.device(), queue.stream}], all.of_graphs[queue.device()]}) {
    if (faults != nullptr && fault->found == 0) *fault = take_from(*faults);
  }
}

void forget_faults(const Queue& queue) {
  Places& all = places();
  const std::lock_guard lock(all.mutex);
  const auto entry = all.of_stream.extract({queue.device(), queue.stream});
  if (!entry.empty() && entry.mapped() != nullptr) all.spare.push_back(entry.mapped());
}

}  // namespace oarlock::cuda
