// Combines the partial results of split groups, in the wide accumulator.
//
// They form a tree, and one kernel does all its levels: the last subwarp to write an input of a
// node goes on to compute that node. Which one is last varies, but the order of the terms does not.
#include "cuda/longest_group.h"
#include "cuda/reduce_params.h"

namespace oarlock::cuda {
namespace {

template <class Reduction>
struct CombinePartials {
  using State = typename Reduction::State;
  static constexpr int kInFlight = 8;
  static constexpr int kResidentBlocks = 3;
  int64_t count;
  ReduceParams params;
  Levels levels;
  const int64_t* chunk_groups;
  int subwarp_shift;
  FastDivisor column_threads;
  /// The chunk ids. With one group, only those a whole fan-in apart, since only they have work.
  FastDivisor items;
  int item_shift;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const DivMod first_column = column_threads.divmod(thread >> subwarp_shift);
    const DivMod item = items.divmod(first_column.quotient);
    const int64_t chunk_id = item.remainder << item_shift;
    const int64_t group = chunk_groups != nullptr ? chunk_groups[chunk_id] : 0;
    if (group < 0) return;
    const Span slots = params.span_of(group);
    const Span ids = levels.of[0].chunking.combined_with(slots, chunk_id, levels.of[1].chunking);
    if (ids.length() == 0) return;
    // The threads of the ids that are combined share out the columns.
    for (int64_t column = (chunk_id - ids.begin) * column_threads.value() + first_column.remainder;
         column < params.width; column += ids.length() * column_threads.value()) {
      climb(item.quotient, group, slots, ids, column);
    }
  }

  OARLOCK_DEVICE void climb(int64_t batch, int64_t group, Span slots, Span ids,
                            int64_t column) const {
    const Reduction reduction{params.kind};
    const int rank = threadIdx.x & ((1 << subwarp_shift) - 1);
#pragma unroll 1
    for (int level = 0;; ++level) {
      const Partials& from = levels.of[level];
      const Partials& to = levels.of[level + 1];
      State states[] = {subwarp_reduce(combine_share(from, batch, ids, column, rank), subwarp_shift,
                                       [&](State a, State b) { return reduction.combine(a, b); })};
      if (!to.chunking.splits(slots)) {
        if (rank != 0) return;
        const Offsets<2> at = params.locate(params.batch_axes.at(batch), group, column);
        return params.finish(reduction, states, at, slots.length());
      }
      const int fan_in_shift = to.chunking.shift - from.chunking.shift;
      const int64_t id = to.chunking.first_id(slots) +
                         ((ids.begin - from.chunking.first_id(slots)) >> fan_in_shift);
      ids = to.chunking.combined_with(slots, id, levels.of[level + 2].chunking);
      unsigned arrived = 0;
      if (rank == 0) {
        params.partial<State>(to, batch, id, column) = states[0];
        __threadfence();  // release: the state is visible before the count
        arrived = atomicAdd(to.arrivals + params.index_in(to, batch, ids.begin, column), 1U) + 1;
        __threadfence();  // acquire: the other states are read after it
      }
      __syncwarp(subwarp_mask(subwarp_shift));
      arrived =
          subwarp_reduce(arrived, subwarp_shift, [](unsigned a, unsigned b) { return a | b; });
      if (arrived != ids.length()) return;
    }
  }

  OARLOCK_DEVICE State combine_share(const Partials& from, int64_t batch, Span ids, int64_t column,
                                     int rank) const {
    const Reduction reduction{params.kind};
    State state = reduction.identity();
#pragma unroll 1
    for (int64_t first = ids.begin + rank; first < ids.end; first += kInFlight << subwarp_shift) {
      State next[kInFlight];
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        const int64_t chunk_id = min64(first + (u << subwarp_shift), ids.end - 1);
        next[u] = params.partial<State>(from, batch, chunk_id, column);
      }
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (first + (u << subwarp_shift) < ids.end) state = reduction.combine(state, next[u]);
      }
    }
    return state;
  }
};

}  // namespace

SplitGroups::SplitGroups(const Queue& queue, const ReduceJob& job, Chunking chunking)
    : queue_(queue),
      job_(job),
      subwarp_shift_(std::max(kWarpShift - ceil_log2(job.columns.extent), 0)) {
  partials.chunking = chunking;
  const Span longest{0, longest_group(job.offsets, job.slots)};
  if (!chunking.splits(longest)) return;
  const int64_t states_per_id = job.batch_axes.count() * job.columns.extent;
  int64_t state_count = 0;
  for (Partials& level : levels_.of) {
    level = {chunking, chunking.splits(longest) ? chunking.id_count(job.slots) : 0};
    state_count += level.id_count * states_per_id;
    chunking.shift = std::min(chunking.shift + kFanInShift + subwarp_shift_, 62);
  }
  int64_t state_bytes = 0;
  with_reduction(job.kind, job.accumulator(), [&](auto reduction) {
    state_bytes = sizeof(typename decltype(reduction)::Wide::State);
  });
  const int64_t first_ids = levels_.of[0].id_count;
  arrival_count = state_count - first_ids * states_per_id;
  memory_ = Scratch(queue, {state_count * state_bytes, arrival_count * int64_t{sizeof *arrivals},
                            job.offsets.data != nullptr ? first_ids * 8 : 0});
  arrivals = memory_.get<unsigned>(1);
  chunk_groups = memory_.get<int64_t>(2);
  for (int64_t used = 0; Partials& level : levels_.of) {
    level.states = memory_.get() + used * state_bytes;
    if (used > 0) level.arrivals = arrivals + (used - first_ids * states_per_id);
    used += level.id_count * states_per_id;
  }
  partials = levels_.of[0];
}

void SplitGroups::combine(const ReduceParams& params) const {
  if (partials.id_count == 0) return;
  // Among many groups few ids have work, so each gets one warp.
  const int64_t column_threads =
      chunk_groups != nullptr ? std::min<int64_t>(params.width, 1 << kWarpShift) : params.width;
  const int item_shift = chunk_groups != nullptr ? 0 : kFanInShift + subwarp_shift_;
  const int64_t items = ceil_div(partials.id_count, int64_t{1} << item_shift);
  with_reduction(params.kind, job_.accumulator(), [&](auto reduction) {
    launch(queue_, CombinePartials<typename decltype(reduction)::Wide>{
                       job_.batch_axes.count() * items * column_threads << subwarp_shift_, params,
                       levels_, chunk_groups, subwarp_shift_, FastDivisor(column_threads),
                       FastDivisor(items), item_shift});
  });
}

}  // namespace oarlock::cuda
