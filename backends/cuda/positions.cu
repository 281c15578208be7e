// Checking indices and offsets, and expanding offsets into ids.
#include "cuda/elements.h"
#include "cuda/faults.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

struct Report {
  /// Null if bad positions are skipped.
  Faults* faults;
  OarlockNote tag;

  OARLOCK_NOINLINE void operator()(int component, int64_t value, int64_t extent) const {
    if (faults == nullptr) return;
    volatile OarlockFault& fault = faults->of_component[component];
    if (fault.found != 0) return;
    fault.component = component;
    fault.value = value;
    fault.extent = extent;
    for (int i = 0; i < 4; ++i) fault.note.words[i] = tag.words[i];
    __threadfence_system();  // the host may look at any time
    fault.found = 1;
  }
};

Report report_for(const Queue& queue, const OarlockNote* tag) {
  return {faults_for(queue, tag), tag != nullptr ? *tag : OarlockNote{}};
}

struct Resolve {
  static constexpr int kSteps = 4;
  int64_t count;
  Loops<2> loops;
  Operand index;
  Operand out;
  OarlockResolve args;
  Report report;

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    Offsets<2> at[kSteps];
    loops.locate(steps.number, at);
    int64_t from[kSteps];
    pick(from, at, 0);
    int64_t keys[kSteps] = {};
    bool is_bad[kSteps] = {};
#pragma unroll 1
    for (int c = 0; c < args.components; ++c) {
      int64_t positions[kSteps];
      load_indices(positions, index, from);
#pragma unroll
      for (int u = 0; u < kSteps; ++u) {
        const int64_t row = checked_index(positions[u], args.extents[c], args.index.wrap != 0);
        if (row < 0 && steps.has(u)) report(c, positions[u], args.extents[c]);
        is_bad[u] |= row < 0;
        keys[u] += row * args.multipliers[c];
        from[u] += args.component_stride * index.size;
      }
    }
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (out.data == nullptr || !steps.has(u)) return;
      store_index(out, at[u].of[1], is_bad[u] ? -1 : args.origin + keys[u]);
    }
  }
};

/// Runs twice: to look for a fault, and then to copy the offsets or, if bad, harmless ones.
struct CheckOffsets {
  int64_t count;
  Operand offsets;
  int64_t stride;
  int64_t end;
  bool may_end_early;
  int32_t* is_bad;
  Report report;
  Operand out{};
  int64_t out_stride = 0;

  OARLOCK_DEVICE void operator()(int64_t i) const {
    const int64_t value = index_at(offsets, i * stride);
    const bool is_last = i == count - 1;
    if (out.data != nullptr) {
      return store_index(out, i * out_stride, *is_bad == 0 ? value : is_last && i > 0 ? end : 0);
    }
    const bool is_in_order = i == 0 ? value == 0 : value >= index_at(offsets, (i - 1) * stride);
    if (is_in_order && value <= end && (!is_last || may_end_early || value == end)) return;
    *is_bad = 1;
    report(0, value, end);
  }
};

/// Writes the group of each slot (CSR to COO) or, with no offsets, 0, 1, 2 and so on. A thread
/// takes adjacent slots, mostly of the same group or the next, so it seldom searches twice.
struct ExpandOffsets {
  static constexpr int kSteps = 8;
  int64_t count;
  Operand out;
  Operand offsets{};
  int64_t groups = 0;

  OARLOCK_DEVICE void operator()() const {
    const int64_t first = thread_index() * kSteps;
    int64_t group = -1;
    int64_t end = 0;
#pragma unroll 1
    for (int64_t slot = first; slot < min64(first + kSteps, count); ++slot) {
      if (offsets.data != nullptr && slot >= end) {
        const bool is_next = slot > first && group + 1 < groups && entry(offsets, group + 2) > slot;
        group = is_next ? group + 1 : group_of_slot(offsets, groups, slot);
        end = group >= 0 ? entry(offsets, group + 1) : count;
      }
      store_index(out, slot * out.size, offsets.data != nullptr ? group : slot);
    }
  }
};

}  // namespace

void iota(const Queue& queue, const OarlockView* out) {
  launch(queue, ExpandOffsets{count_of(*out), *out});
}

void expand_offsets(const Queue& queue, const OarlockView* ids, const OarlockView* offsets) {
  launch(queue, ExpandOffsets{count_of(*ids), *ids, *offsets, count_of(*offsets) - 1});
}

void queue_resolve(const Queue& queue, const OarlockResolve* args, const OarlockNote* tag) {
  const OarlockView& index = args->index.view;
  LoopNest<2> nest;
  for (const Axis<2>& axis : LoopNest<2>({&index, &args->out})) {
    // A broadcast index may be far larger than its memory.
    if (axis.stride[0] != 0 || axis.stride[1] != 0) nest.push(axis);
  }
  const bool reports = args->index.skip == 0;
  launch(queue, Resolve{nest.count(), Loops(nest), index, args->out, *args,
                        reports ? report_for(queue, tag) : Report{}});
  if (reports && tag == nullptr) end_awaited_check(queue);
}

void resolve(const Queue& queue, const OarlockResolve* args) {
  queue_resolve(queue, args, nullptr);
  if (args->index.skip == 0) await_checks(queue);
}

void require_in_range(const Queue& queue, const OarlockIndex& index) {
  if (index.skip != 0 || index.view.buffer == nullptr) return;
  const OarlockResolve args{.index = index, .components = 1, .extents = {index.extent}};
  resolve(queue, &args);
}

void queue_offsets(const Queue& queue, const OarlockOffsets* args, const OarlockNote* tag) {
  const Scratch is_bad(queue, 1, sizeof(int32_t));
  set_bytes(queue, is_bad.get(), 0, sizeof(int32_t));
  CheckOffsets kernel{
      args->offsets.shape[0],   args->offsets,         byte_stride(args->offsets, 0), args->end,
      args->may_end_early != 0, is_bad.get<int32_t>(), report_for(queue, tag)};
  launch(queue, kernel);
  kernel.out = args->out;
  kernel.out_stride = byte_stride(args->out, 0);
  launch(queue, kernel);
  if (tag == nullptr) end_awaited_check(queue);
}

}  // namespace oarlock::cuda
