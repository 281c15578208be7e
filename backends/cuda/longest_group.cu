#include "cuda/longest_group.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "cuda/elements.h"

namespace oarlock::cuda {
namespace {

/// cudaHostAlloc is slow, so bounds are allocated in bulk and never freed.
constexpr int kBoundsAtOnce = 4096;

/// 0 until the device has written it, and then 1 + the bit width of the longest group's length. It
/// is one byte, so it cannot be torn.
using Bound = uint8_t;

int read(Bound* bound) { return std::atomic_ref(*bound).load(); }

struct BoundCache {
  std::mutex mutex;
  std::unordered_map<const char*, Bound*> by_offsets;
  /// Oldest first. One that is still 0 cannot be reused, since the device may yet write it.
  std::deque<Bound*> spare;

  Bound* take_spare() {
    if (spare.empty() || read(spare.front()) == 0) {
      void* memory = nullptr;
      check(cudaHostAlloc(&memory, kBoundsAtOnce, cudaHostAllocPortable), "cudaHostAlloc");
      std::memset(memory, 1, kBoundsAtOnce);
      for (int i = 0; i < kBoundsAtOnce; ++i) spare.push_front(static_cast<Bound*>(memory) + i);
    }
    Bound* bound = spare.front();
    spare.pop_front();
    return bound;
  }
};

/// Leaked, because plans may be released after static destructors have run.
BoundCache& cache() {
  static auto* const kCache = new BoundCache;
  return *kCache;
}

struct MeasureGroups {
  static constexpr int kSteps = 8;
  int64_t count;
  Operand offsets;
  long long* bound;

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    int64_t lengths = 0;
#pragma unroll
    for (const int64_t g : steps.number) lengths |= entry(offsets, g + 1) - entry(offsets, g);
    long long own = 1;
    for (; lengths != 0; lengths >>= 1) ++own;
    if (*static_cast<volatile long long*>(bound) < own) atomicMax(bound, own);
  }
};

}  // namespace

void survey_offsets(const Queue& queue, const OarlockView* offsets) {
  const Scratch found(queue, 1, sizeof(long long));
  set_bytes(queue, found.get(), 0, sizeof(long long));
  launch(queue, MeasureGroups{offsets->shape[0] - 1, *offsets, found.get<long long>()});
  BoundCache& all = cache();
  const std::lock_guard lock(all.mutex);
  if (all.by_offsets.contains(Operand(*offsets).data)) return;
  Bound* bound = all.take_spare();
  *bound = 0;
  check(cudaMemcpyAsync(bound, found.get(), 1, cudaMemcpyDeviceToHost, queue.stream),
        "cudaMemcpyAsync");
  all.by_offsets.emplace(Operand(*offsets).data, bound);
}

void forget_offsets(const Operand& offsets) {
  BoundCache& all = cache();
  const std::lock_guard lock(all.mutex);
  const auto known = all.by_offsets.extract(offsets.data);
  if (!known.empty()) all.spare.push_back(known.mapped());
}

int64_t longest_group(const Operand& offsets, int64_t slots) {
  BoundCache& all = cache();
  const std::lock_guard lock(all.mutex);
  const auto known = all.by_offsets.find(offsets.data);
  const int bound = known != all.by_offsets.end() ? read(known->second) : 0;
  return bound == 0 ? slots : std::min(slots, (int64_t{1} << (bound - 1)) - 1);
}

}  // namespace oarlock::cuda
