// What a quick look at a scatter's index can tell.
#include <atomic>
#include <bit>
#include <numeric>

#include "cpu/index/read_ahead.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kFewestOrdered = int64_t{16} << 10;

/// Whether one of the `steps` positions after the first is negative, or less than the one before.
template <class Index>
bool has_fall(const Rows& index, int64_t steps) {
  using Bits = std::make_unsigned_t<Index>;
  const auto signs_by = [&](int64_t stride) {
    Bits signs = 0;
    for (int64_t i = 0; i < steps; ++i) {
      const auto next = load<Bits>(index.data + (i + 1) * stride);
      signs |= next | (next - load<Bits>(index.data + i * stride));
    }
    return static_cast<Index>(signs);
  };
  // The constant lets the compiler use vectors.
  return (index.row_stride == sizeof(Index) ? signs_by(sizeof(Index))
                                            : signs_by(index.row_stride)) < 0;
}

/// An upper bound on the updates that any one place gets, from counters that places share.
bool has_only_short_groups(const OarlockCall& call, const ScatterJob& job) {
  const int bits =
      std::max(1, static_cast<int>(std::bit_width(static_cast<uint64_t>(job.count / 32))));
  const int64_t size = int64_t{1} << bits;
  const int64_t parts = std::clamp<int64_t>(job.count >> 15, 1, std::min(8, threads_for(call)));
  const Scratch<uint16_t> counters(parts * size);
  const ScatterJob column = job.part(0, 0, 1);
  parallel_each(call, parts, kBytesPerTask, [&](int64_t part) {
    uint16_t* own = counters.get() + part * size;
    std::fill_n(own, size, 0);
    const int64_t stretch = ceil_div(job.count, parts);
    UpdateReader reader(column, part * stretch, std::min(job.count, (part + 1) * stretch), false, 1,
                        0);
    unsigned seen = 0;  // once any counter is past the limit, the answer is known
    for (const UpdateBlock* block; seen < simd::kMaxRun && (block = reader.next()) != nullptr;) {
      const auto slot_of = [keys = block->keys, shift = 64 - bits](int64_t i) {
        return static_cast<uint64_t>(keys[i]) * 0x9E3779B97F4A7C15U >> shift;
      };
      for_each_read_ahead(0, block->count, slot_of,
                          [&](int64_t, uint64_t slot) { seen |= own[slot]++; });
    }
  });
  uint16_t* totals = counters.get();
  for (int64_t part = 1; part < parts; ++part) {
    std::transform(totals, totals + size, totals + part * size, totals, std::plus());
  }
  return std::reduce(totals, totals + size, uint16_t{0},
                     [](uint16_t a, uint16_t b) { return std::max(a, b); }) <= simd::kMaxRun;
}

}  // namespace

void find_order(const OarlockCall& call, ScatterJob& job) {
  constexpr int64_t kStretch = simd::kMaxRun / 2;
  if (job.count < kFewestOrdered || job.positions.rank() > 1 || !job.has_one_index() ||
      job.position(0) < 0 || job.position(job.count - 1) >= job.extent) {
    return;
  }
  std::atomic<bool> falls = false;
  std::atomic<bool> has_long_group = false;
  const auto look = [&](int64_t stretch, int64_t end) {
    for (; stretch < end && !falls.load(std::memory_order_relaxed); ++stretch) {
      const int64_t first = stretch * kStretch;
      const int64_t last = std::min(first + kStretch, job.count - 1);
      const Rows index = job.index.from(first, 0);
      if ((index.dtype == OARLOCK_INT64 ? has_fall<int64_t> : has_fall<int32_t>)(index,
                                                                                 last - first))
        falls = true;
      if (last - first == kStretch && job.position(first) == job.position(last)) {
        has_long_group.store(true, std::memory_order_relaxed);
      }
    }
  };
  look(0, 1);  // most fall at once
  if (!falls) parallel_for(call, ceil_div(job.count, kStretch), 8 * kStretch, look);
  job.in_order = !falls;
  if (job.in_order && !has_long_group) job.most_per_place = simd::kMaxRun;
}

void find_short_groups(const OarlockCall& call, ScatterJob& job) {
  if (job.most_per_place > simd::kMaxRun && !job.in_order && job.has_one_index() &&
      has_only_short_groups(call, job)) {
    job.most_per_place = simd::kMaxRun;
  }
}

}  // namespace oarlock::cpu
