#pragma once

#include <algorithm>
#include <cstdint>

#include "oarlock/backend.h"

namespace oarlock::cpu {

/// Work that moves fewer bytes than this is not worth handing to another thread.
inline constexpr int64_t kBytesPerTask = int64_t{96} << 10;

/// How many threads `call` may use; 1 inside a parallel loop.
int threads_for(const OarlockCall& call);

void run_ranges(const OarlockCall& call, int64_t count, int64_t grain, const void* body,
                void (*run)(const void* body, int64_t begin, int64_t end));

/// Calls `body(begin, end)` on ranges that cover `[0, count)`. One item costs as much as moving
/// `item_bytes`. The ranges depend on the thread count, so a result must not depend on them. The
/// first exception is rethrown once all threads have stopped.
template <class Body>
void parallel_for(const OarlockCall& call, int64_t count, int64_t item_bytes, const Body& body) {
  if (count <= 1 || count * std::min(item_bytes, kBytesPerTask) < 2 * kBytesPerTask) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  run_ranges(call, count, std::max<int64_t>(1, kBytesPerTask / item_bytes), &body,
             [](const void* erased, int64_t begin, int64_t end) {
               (*static_cast<const Body*>(erased))(begin, end);
             });
}

/// As `parallel_for`, with `body(i)` called for each item.
template <class Body>
void parallel_each(const OarlockCall& call, int64_t count, int64_t item_bytes, const Body& body) {
  parallel_for(call, count, item_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace oarlock::cpu
