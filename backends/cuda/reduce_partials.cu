// Combines the partial results of split groups, in a fixed order and in the wide accumulator.
#include "cuda/longest_group.h"
#include "cuda/reduce_params.h"

namespace oarlock::cuda {
namespace {

/// A thread combines 128 partial results, or up to twice that at the end of a group.
constexpr int kFanInShift = 7;

template <class Reduction>
struct Combine {
  using State = typename Reduction::State;
  static constexpr int kSteps = 1;
  static constexpr int kInFlight = 8;
  int64_t count;
  ReduceParams params;
  Partials from;
  Partials to;
  const int64_t* chunk_groups;
  /// Turns a chunk id into one of the first level.
  int owner_shift;
  int subwarp_shift;
  FastDivisor column_threads;
  /// With one group, only ids a whole fan-in apart can have work.
  FastDivisor items;
  int item_shift;

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_index();
    if (thread >= count) return;
    const int rank = static_cast<int>(thread) & ((1 << subwarp_shift) - 1);
    const DivMod first_column = column_threads.divmod(thread >> subwarp_shift);
    const DivMod item = items.divmod(first_column.quotient);
    const int64_t batch = item.quotient;
    const int64_t chunk_id = item.remainder << item_shift;
    const int64_t group = chunk_groups != nullptr ? chunk_groups[chunk_id << owner_shift] : 0;
    if (group < 0) return;
    const Span whole = params.span_of(group);
    const Span mine = from.chunking.combined_with(whole, chunk_id, to.chunking);
    if (mine.length() == 0) return;

    // The ids that are combined share out the columns.
    const Reduction reduction{params.kind};
    for (int64_t column = (chunk_id - mine.begin) * column_threads.value() + first_column.remainder;
         column < params.width; column += mine.length() * column_threads.value()) {
      State states[] = {subwarp_reduce(combine_share(reduction, batch, mine, column, rank),
                                       subwarp_shift,
                                       [&](State a, State b) { return reduction.combine(a, b); })};
      if (rank != 0) continue;
      if (to.chunking.splits(whole)) {
        const int64_t number = (mine.begin - from.chunking.first_id(whole)) >>
                               (to.chunking.shift - from.chunking.shift);
        params.partial<State>(to, batch, to.chunking.first_id(whole) + number, column) = states[0];
      } else {
        params.finish(reduction, states, params.locate(params.batch_axes.at(batch), group, column),
                      whole.length());
      }
    }
  }

  OARLOCK_DEVICE State combine_share(Reduction reduction, int64_t batch, Span ids, int64_t column,
                                     int rank) const {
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
      longest_(longest_group(job.offsets, job.slots)),
      subwarp_shift_(std::max(kWarpShift - ceil_log2(job.columns.extent), 0)) {
  partials = level_of(chunking, nullptr);
  if (partials.id_count == 0) return;
  with_reduction(job.kind, job.accumulator(), [&](auto reduction) {
    bytes_per_id_ = job.batch_axes.count() * job.columns.extent *
                    sizeof(typename decltype(reduction)::Wide::State);
  });
  int64_t id_count = 0;
  for (Partials level = partials; level.id_count > 0; level = after(level))
    id_count += level.id_count;
  const int64_t group_count = job.offsets.data != nullptr ? partials.id_count : 0;
  memory_ = Scratch(queue, {id_count * bytes_per_id_, group_count * int64_t{sizeof *chunk_groups}});
  partials.states = memory_.get();
  chunk_groups = memory_.get<int64_t>(1);
}

Partials SplitGroups::level_of(Chunking chunking, char* states) const {
  return {chunking, chunking.splits({0, longest_}) ? chunking.id_count(job_.slots) : 0, states};
}

Partials SplitGroups::after(const Partials& level) const {
  return level_of(
      {std::min(level.chunking.shift + kFanInShift + subwarp_shift_, 62)},
      level.states != nullptr ? level.states + level.id_count * bytes_per_id_ : nullptr);
}

void SplitGroups::combine(const ReduceParams& params) const {
  // Among many groups few ids have work, so each gets one warp.
  const int64_t column_threads =
      chunk_groups != nullptr ? std::min<int64_t>(params.width, 1 << kWarpShift) : params.width;
  const int item_shift = chunk_groups != nullptr ? 0 : kFanInShift + subwarp_shift_;
  for (Partials from = partials; from.id_count > 0; from = after(from)) {
    const int64_t items = ceil_div(from.id_count, int64_t{1} << item_shift);
    with_reduction(params.kind, job_.accumulator(), [&](auto reduction) {
      launch(queue_,
             Combine<typename decltype(reduction)::Wide>{
                 job_.batch_axes.count() * items * column_threads << subwarp_shift_, params, from,
                 after(from), chunk_groups, from.chunking.shift - partials.chunking.shift,
                 subwarp_shift_, FastDivisor(column_threads), FastDivisor(items), item_shift});
    });
  }
}

}  // namespace oarlock::cuda
