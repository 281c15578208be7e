#pragma once

#include "cuda/accumulators.h"
#include "cuda/chunking.h"
#include "cuda/reduce_job.h"

// What the kernels of a `ReduceJob` share.
namespace oarlock::cuda {

/// The partial results of split groups, as [batch, chunk id, column].
struct Partials {
  Chunking chunking;
  int64_t id_count;
  char* states;
};

/// A `ReduceJob` as a kernel parameter.
struct ReduceParams : ReduceArgs {
  explicit ReduceParams(const ReduceJob& job)
      : ReduceArgs(job),
        width(job.columns.extent),
        fill_bits(std::bit_cast<uint64_t>(job.fill)),
        batch_axes(job.batch_axes),
        member_axes(job.member_axes),
        out_row_axes(job.out_row_axes) {
    std::copy_n(job.columns.stride.begin(), 4, column_stride.of);
  }

  OARLOCK_DEVICE Span span_of(int64_t group) const {
    if (offsets.data == nullptr) return {0, slots};
    return {entry(offsets, group), entry(offsets, group + 1)};
  }

  /// Where a column of a group's row lies in `out` and in `base`.
  OARLOCK_DEVICE Offsets<2> locate(const Offsets<4>& batch, int64_t group, int64_t column) const {
    Offsets<2> at = out_row_axes.at(entry(out_rows, group));
#pragma unroll
    for (int k = 0; k < 2; ++k) at.of[k] += batch.of[k] + column * column_stride.of[k];
    return at;
  }

  template <class State>
  OARLOCK_DEVICE State& partial(const Partials& partials, int64_t batch, int64_t chunk_id,
                                int64_t column) const {
    State* states = reinterpret_cast<State*>(partials.states);
    return states[(batch * partials.id_count + chunk_id) * width + column];
  }

  /// Writes V adjacent results of a group of `count` members.
  template <class Reduction, int V>
  OARLOCK_DEVICE void finish(Reduction reduction, typename Reduction::State (&states)[V],
                             const Offsets<2>& at, int64_t count) const {
    using Result = typename Reduction::Result;
    using Number = typename Reduction::Number;
    Result results[1][V] = {};
    if (count == 0 || include_self) {
      const int64_t from[] = {at.of[kBase]};
      if (base.data != nullptr) {
        load_or_repeat(results, base, from, column_stride.of[kBase] == 0);
      } else if (fill_bits != 0) {
        const Result value = decode<Result>(fill_bits, out.dtype);
#pragma unroll
        for (Result& result : results[0]) result = value;
      }
    }
    if constexpr (std::is_same_v<Reduction, LogSumExp<Number>>) {
      if (totals.data != nullptr) {
        Result sums[V];
#pragma unroll
        for (int v = 0; v < V; ++v) results[0][v] = states[v].value, sums[v] = states[v].total;
        store(totals, at.of[kOut], sums);
        return store(out, at.of[kOut], results[0]);
      }
    }
    if (count > 0) {
#pragma unroll
      for (int v = 0; v < V; ++v) {
        if (include_self) {
          const auto self = reduction.term(static_cast<Number>(results[0][v]), 0);
          states[v] = reduction.combine(self, states[v]);
        }
        results[0][v] = reduction.result(states[v], count + include_self);
      }
    }
    store(out, at.of[kOut], results[0]);
  }

  int64_t width;
  uint64_t fill_bits;
  Offsets<4> column_stride{};
  Loops<4> batch_axes;
  Loops<1> member_axes;
  Loops<2> out_row_axes;
};

/// Owns the partial results of groups that are split into chunks, and combines them.
class SplitGroups {
 public:
  SplitGroups(const Queue& queue, const ReduceJob& job, Chunking chunking);

  /// Launches what finishes the split groups. It follows the kernel that writes `partials`.
  void combine(const ReduceParams& params) const;

  Partials partials{};
  /// If the job has offsets, that kernel also writes the group of each chunk id here, or -1.
  int64_t* chunk_groups = nullptr;

 private:
  /// Its `id_count` is 0 if no group is long enough to be split.
  Partials level_of(Chunking chunking, char* states) const;
  /// The next level, which follows this one in memory.
  Partials after(const Partials& level) const;

  const Queue& queue_;
  const ReduceJob& job_;
  int64_t longest_;
  /// Rows narrower than a warp leave threads spare, so a subwarp works on each column.
  int subwarp_shift_;
  int64_t bytes_per_id_ = 0;
  Scratch memory_;
};

/// How many loads of `width` elements a thread issues before it uses the first.
template <class T>
constexpr int packs_in_flight(int width) {
  return width * sizeof(T) >= kPackBytes ? 4 : 8;
}

}  // namespace oarlock::cuda
