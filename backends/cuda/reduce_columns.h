#pragma once

#include "cuda/reduce_params.h"

// The reduction in which a thread owns a few columns of one group, or of one chunk of a long group.
// It takes the members in order, so the result does not depend on the vector width.
namespace oarlock::cuda {

/// A sum below this cannot overflow when any finite base is added to it.
template <class T>
constexpr T kSafeSum = static_cast<T>(std::is_same_v<T, float> ? 0x1p100 : 0x1p960);

/// Writes the sums of a thread in which one is not below that. Only those that have overflowed are
/// added again, so a column's bits do not depend on its neighbours. `chunk_id` is -1 for a group.
template <class T>
OARLOCK_NOINLINE void finish_large_sums(const ReduceParams& params, const Partials& partials,
                                        int64_t batch, int64_t group, int64_t chunk_id,
                                        int64_t first_column, const T* sums, int count) {
  using Wide = typename Sum<T>::Wide;
  const Sum<T> sum{params.kind};
  const bool is_chunk = chunk_id >= 0;
  Span span = params.span_of(group);
  if (is_chunk) span = partials.chunking.chunk(span, chunk_id);
#pragma unroll 1
  for (int v = 0; v < count; ++v) {
    const int64_t column = first_column + v;
    const Offsets<2> at = params.locate(params.batch_axes.at(batch), group, column);
    T self[1][1] = {};
    if (!is_chunk && params.include_self) params.load_base(self, at);
    Single<T> narrow[] = {{sums[v]}};
    const bool fits = std::isfinite(self[0][0] + narrow[0].value);
    typename Wide::State wide[] = {
        fits ? sum.widen(narrow[0])
             : sum.widen_downscaled(params.sum_downscaled(batch, column, span))};
    if (is_chunk) {
      params.partial<typename Wide::State>(partials, batch, chunk_id, column) = wide[0];
    } else if (fits) {
      params.finish(sum, narrow, at, span.length());
    } else {
      params.finish(Wide{params.kind}, wide, at, span.length());
    }
  }
}

/// A `Reader` accumulates a span of slots into `Reader::V` columns. One with a 32-bit `Int` needs a
/// job with a single batch, and fewer than 2^31 threads.
template <class Reduction, class Reader>
struct ReduceColumns : ChunkOutputs {
  using T = typename Reduction::Number;
  using State = typename Reduction::State;
  using Int = typename Reader::Int;
  static constexpr int V = Reader::V;
  static constexpr bool kHasBatches = sizeof(Int) == 8;
  static constexpr int kResidentBlocks = Reader::kResidentBlocks;

  ReduceColumns(const ReduceJob& job, const ReduceParams& params, const ChunkOutputs& outputs,
                Reader reader)
      : ChunkOutputs(outputs),
        params(params),
        reader(reader),
        packs(job.columns.extent / V),
        items(partials.id_count + job.groups),
        count(job.batch_axes.count() * items.value() * packs.value()) {}

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    if (thread < arrival_count) arrivals[thread] = 0;
    const DivModOf<Int> pack = packs.divmod(static_cast<Int>(thread));
    const DivModOf<Int> item =
        kHasBatches ? items.divmod(pack.quotient) : DivModOf<Int>{0, pack.quotient};
    const Int column = pack.remainder * V;
    const auto id_count = static_cast<Int>(partials.id_count);
    const bool is_chunk = item.remainder < id_count;
    Int group = is_chunk ? 0 : item.remainder - id_count;
    Span span{};
    if (is_chunk) {
      const int64_t slot = int64_t{item.remainder} << partials.chunking.shift;
      if (chunk_groups != nullptr) group = group_of_slot(params.offsets, params.groups, slot);
      if (group >= 0) span = partials.chunking.chunk(params.span_of(group), item.remainder);
      if (chunk_groups != nullptr && column == 0 && item.quotient == 0) {
        chunk_groups[item.remainder] = span.length() > 0 ? group : -1;
      }
      if (span.length() == 0) return;
    } else {
      span = params.span_of(group);
      if (span.length() == 0 ? params.in_place : partials.chunking.splits(span)) return;
    }

    const Reduction reduction{params.kind};
    const Offsets<4> batch = kHasBatches ? params.batch_axes.at(item.quotient) : Offsets<4>{};
    const auto length = static_cast<int>(span.length());
    State states[V];
#pragma unroll
    for (State& state : states) state = reduction.identity();
    const bool has_bad_index = reader.accumulate(
        params, reduction, states, static_cast<Int>(span.begin), length, batch, column);
    if constexpr (kIsFloatSum<Reduction>) {
      bool is_safe = !has_bad_index;
#pragma unroll
      for (const State& state : states) is_safe &= std::abs(state.value) < kSafeSum<T>;
      if (!is_safe) [[unlikely]] {
        T sums[V];
#pragma unroll
        for (int v = 0; v < V; ++v) sums[v] = has_bad_index ? NAN : states[v].value;
        return finish_large_sums(params, partials, item.quotient, group,
                                 is_chunk ? item.remainder : -1, column, sums, V);
      }
    } else if constexpr (kIsFloat<T>) {
#pragma unroll
      for (State& state : states) state.value = has_bad_index ? NAN : state.value;
    }
    if (!is_chunk) {
      return params.finish(reduction, states, params.locate(batch, group, column), length);
    }
#pragma unroll
    for (int v = 0; v < V; ++v) {
      params.partial<typename Reduction::Wide::State>(partials, item.quotient, item.remainder,
                                                      column + v) = reduction.widen(states[v]);
    }
  }

  ReduceParams params;
  Reader reader;
  FastDivisor packs;
  /// The chunk ids, and then the groups. Chunks take longest, so they are scheduled first.
  FastDivisor items;
  int64_t count;
};

/// Whether a thread can read and write `width` columns as one.
template <class Reduction>
bool has_packed_columns(const ReduceJob& job, int width) {
  using T = typename Reduction::Number;
  using Result = typename Reduction::Result;
  const auto& stride = job.columns.stride;
  return job.columns.extent % width == 0 &&
         has_packs<T>(job.source, stride[kSource], job.row_bits(kSource), width) &&
         has_packs<Result>(job.out, stride[kOut], job.row_bits(kOut), width) &&
         has_packs_or_repeats<Result>(job.base, stride[kBase], job.row_bits(kBase), width) &&
         weights_fit<T>(job.edges, stride[kWeights], job.row_bits(kWeights), width);
}

/// Launches `ReduceColumns` with the fast reader. Returns false if the job does not suit it.
bool try_fast_reader(const Queue& queue, const ReduceJob& job, const ReduceParams& params,
                     const SplitGroups& split_groups);

}  // namespace oarlock::cuda
