#pragma once

#include "cuda/accumulators.h"
#include "cuda/chunking.h"
#include "cuda/messages.h"

// What the kernels of a `ReduceJob` share.
namespace oarlock::cuda {

/// A thread combines 128 partial results, or up to twice that at the end of a group.
constexpr int kFanInShift = 7;

/// One level of the partial results of split groups, as [batch, chunk id, column].
struct Partials {
  Chunking chunking;
  /// 0 if no group is long enough to reach this level.
  int64_t id_count;
  char* states;
  /// Above the first level: at the first of the ids that are combined, how many have been written.
  unsigned* arrivals;
};

/// Enough for 2^62 slots, with the two empty levels that `CombinePartials` looks at.
struct Levels {
  Partials of[62 / kFanInShift + 3];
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

  OARLOCK_DEVICE int64_t index_in(const Partials& level, int64_t batch, int64_t chunk_id,
                                  int64_t column) const {
    return (batch * level.id_count + chunk_id) * width + column;
  }

  template <class State>
  OARLOCK_DEVICE State& partial(const Partials& level, int64_t batch, int64_t chunk_id,
                                int64_t column) const {
    return reinterpret_cast<State*>(level.states)[index_in(level, batch, chunk_id, column)];
  }

  /// The float sum of one column over the slots that `rank` takes, times `kDownscale`. It is slow,
  /// and only for a sum that was not finite.
  OARLOCK_NOINLINE double sum_downscaled(int64_t batch, int64_t column, Span span,
                                         Interleaving interleaving = {}, int rank = 0) const {
    const Offsets<4> origin = batch_axes.at(batch);
    const char* row_zero = source.data + origin.of[kSource] + column * column_stride.of[kSource];
    const int64_t weight_at =
        origin.of[kWeights] + edges.depth.divmod(column).quotient * column_stride.of[kWeights];
    double sum = 0;
#pragma unroll 1
    for (int64_t k = 0; interleaving.position(rank, k) < span.length() && !is_nan(sum); ++k) {
      const int64_t slot = span.begin + interleaving.position(rank, k);
      const int64_t member = entry(members, slot);
      const int64_t edge = entry(edges.order, slot);
      if (member < 0) return NAN;
      if (edges.mask.data != nullptr && (mask_bits(edges, edge, column) & 1) == 0) continue;
      double term =
          kDownscale * load_any<double>(row_zero + member_axes.at(member).of[0], source.dtype);
      if (edges.weights.data != nullptr) {
        const auto weight = load_any<double>(
            edges.weights.data + weight_at + edge * edges.weight_stride, edges.weights.dtype);
        term = edges.adds ? term + kDownscale * weight : term * weight;
      }
      sum += term;
    }
    return sum;
  }

  /// `values` must start as zeros.
  template <class T, int V>
  OARLOCK_DEVICE void load_base(T (&values)[1][V], const Offsets<2>& at) const {
    const int64_t from[] = {at.of[kBase]};
    if (base.data != nullptr) {
      load_or_repeat(values, base, from, column_stride.of[kBase] == 0);
    } else if (fill_bits != 0) {
      const T filler = decode<T>(fill_bits, out.dtype);
#pragma unroll
      for (T& value : values[0]) value = filler;
    }
  }

  /// Writes V adjacent results of a group of `count` members.
  template <class Reduction, int V>
  OARLOCK_DEVICE void finish(Reduction reduction, typename Reduction::State (&states)[V],
                             const Offsets<2>& at, int64_t count) const {
    using Result = typename Reduction::Result;
    using Number = typename Reduction::Number;
    Result results[1][V] = {};
    if (count == 0 || include_self) load_base(results, at);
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

/// What the first kernel of a reduction must write for `SplitGroups::combine`.
struct ChunkOutputs {
  Partials partials{};
  /// If the job has offsets: the group of each chunk id, or -1 if the id is unused.
  int64_t* chunk_groups = nullptr;
  /// The counters of all levels, to be zeroed. That saves a memset, and the kernel has more threads
  /// than there are counters.
  unsigned* arrivals = nullptr;
  int64_t arrival_count = 0;
};

/// Owns the partial results of groups that are split into chunks, and combines them.
class SplitGroups : public ChunkOutputs {
 public:
  SplitGroups(const Queue& queue, const ReduceJob& job, Chunking chunking);

  /// Finishes the split groups with one kernel, or none if no group can be split.
  void combine(const ReduceParams& params) const;

 private:
  const Queue& queue_;
  const ReduceJob& job_;
  /// Rows narrower than a warp leave threads spare, so a subwarp works on each column.
  int subwarp_shift_;
  Levels levels_{};
  Scratch memory_;
};

/// How many loads of `width` elements a thread issues before it uses the first.
template <class T>
constexpr int packs_in_flight(int width) {
  return width * sizeof(T) >= kPackBytes ? 4 : 8;
}

}  // namespace oarlock::cuda
