#include "cuda/reduce_columns.h"

namespace oarlock::cuda {
namespace {

/// Chunks of 64 and 32 slots. Narrow rows have few threads each, and shorter chunks restore the
/// parallelism. The last chunk of a group is under twice as long, hence the assertion.
constexpr Chunking kWideChunks{6};
constexpr Chunking kNarrowChunks{5};
constexpr int64_t kNarrowRow = 8;
static_assert(2 << kWideChunks.shift <= kMaxFloatTerms);

/// The general reader: any type, layout and edge effect.
template <class Reduction, int kWidth, bool kHasEdges>
struct GeneralReader {
  using T = typename Reduction::Number;
  using State = typename Reduction::State;
  using Int = int64_t;
  static constexpr int V = kWidth;
  static constexpr int U = kHasEdges ? 4 : packs_in_flight<T>(V);
  static constexpr int kResidentBlocks = V * sizeof(State) > 16 || (kHasEdges && V > 1) ? 3 : 4;

  /// Returns whether it met a bad index.
  OARLOCK_DEVICE bool accumulate(const ReduceParams& params, Reduction reduction,
                                 State (&states)[V], int64_t first, int length,
                                 const Offsets<4>& batch, int64_t column) const {
    const EdgeEffects& edges = params.edges;
    const int64_t source_at = batch.of[kSource] + column * params.column_stride.of[kSource];
    const int64_t weights_at = kHasEdges
                                   ? batch.of[kWeights] + edges.depth.divmod(column).quotient *
                                                              params.column_stride.of[kWeights]
                                   : 0;
    bool has_bad_index = false;
#pragma unroll 1
    for (int done = 0; done < length; done += U) {
      int64_t slots[U];
      unsigned counted[U];
#pragma unroll
      for (int u = 0; u < U; ++u) {
        slots[u] = first + (done + u < length ? done + u : length - 1);
        counted[u] = done + u < length ? ~0U : 0;
      }
      int64_t members[U];
      int64_t numbers[U] = {};
      entries(members, params.members, slots);
      if constexpr (kHasEdges) entries(numbers, edges.order, slots);
#pragma unroll
      for (int64_t& member : members) {
        has_bad_index |= member < 0;
        if (member < 0) member = 0;
      }
      int64_t at[U];
      params.member_axes.locate_from(source_at, members, at);
      T values[U][V];
      load(values, params.source, at);
      if (kHasEdges && edges.mask.data != nullptr) {
#pragma unroll
        for (int u = 0; u < U; ++u) counted[u] &= mask_bits(edges, numbers[u], column);
      }
      if (kHasEdges && edges.weights.data != nullptr) {
#pragma unroll
        for (int u = 0; u < U; ++u) at[u] = weights_at + numbers[u] * edges.weight_stride;
        T weights[U][V];
        load_or_repeat(weights, edges.weights, at, edges.depth.value() > 1);
        apply_weights(values, weights, edges);
      }
#pragma unroll
      for (int u = 0; u < U; ++u) {
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if ((counted[u] >> (kHasEdges ? v : 0) & 1) == 0) continue;
          states[v] = reduction.combine(states[v], reduction.term(values[u][v], members[u]));
        }
      }
    }
    return has_bad_index;
  }
};

template <class Reduction, bool kHasEdges>
void launch_general(const Queue& queue, const ReduceJob& job, const ReduceParams& params,
                    const SplitGroups& split_groups) {
  using T = typename Reduction::Number;
  constexpr unsigned kWidths =
      Reduction::kWidths & (kHasEdges ? widths_for<T>(4, 0, 0) : widths_for<T>(4, 2, 4));
  with_width<kWidths>([&](int width) { return has_packed_columns<Reduction>(job, width); },
                      [&](auto width) {
                        using Reader = GeneralReader<Reduction, decltype(width)::value, kHasEdges>;
                        launch(queue,
                               ReduceColumns<Reduction, Reader>(job, params, split_groups, {}));
                      });
}

template <class Word>
struct AssignLast {
  int64_t count;
  ReduceParams params;
  FastDivisor words;
  FastDivisor groups;
  Word fill;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const DivMod column = words.divmod(thread);
    const DivMod group = groups.divmod(column.quotient);
    const Span span = params.offsets.data != nullptr ? params.span_of(group.remainder)
                                                     : Span{group.remainder, group.remainder + 1};
    const int64_t member = span.length() > 0 ? entry(params.members, span.end - 1) : -1;
    if (member < 0 && params.in_place) return;
    const Offsets<4> batch = params.batch_axes.at(group.quotient);
    const Offsets<2> at = params.locate(batch, group.remainder, column.remainder);
    Word word = fill;
    if (member >= 0) {
      word = as<Word>(params.source.data + batch.of[kSource] + params.member_axes.at(member).of[0] +
                      column.remainder * params.column_stride.of[kSource]);
    } else if (params.base.data != nullptr) {
      word = as<Word>(params.base.data + at.of[kBase]);
    }
    as<Word>(params.out.data + at.of[kOut]) = word;
  }
};

}  // namespace

void reduce_columns(const Queue& queue, const ReduceJob& job) {
  const ReduceParams params(job);
  const SplitGroups split_groups(queue, job,
                                 job.columns.extent < kNarrowRow ? kNarrowChunks : kWideChunks);
  const bool has_edges = job.edges.weights.data != nullptr || job.edges.mask.data != nullptr;
  if (!try_fast_reader(queue, job, params, split_groups)) {
    with_reduction(job.kind, job.accumulator(), [&](auto reduction) {
      using Reduction = decltype(reduction);
      if constexpr (Reduction::kTakesEdges) {
        if (has_edges) return launch_general<Reduction, true>(queue, job, params, split_groups);
      }
      launch_general<Reduction, false>(queue, job, params, split_groups);
    });
  }
  split_groups.combine(params);
}

void assign_last(const Queue& queue, const ReduceJob& job) {
  const int size = job.out.size;
  uint64_t bits = job.columns.extent * size;
  for (const ReduceOperand k : {kOut, kBase, kSource}) {
    if (k == kBase && job.base.data == nullptr) continue;
    bits |= job.columns.stride[k] == size ? job.row_bits(k) : size;
  }
  with_bytes(widest_access(bits), [&](auto word) {
    using Word = decltype(word);
    ReduceJob in_words = job;
    in_words.columns = in_steps_of(sizeof word / size, job.columns);
    const int64_t words = in_words.columns.extent;
    launch(queue, AssignLast<Word>{job.batch_axes.count() * job.groups * words,
                                   ReduceParams(in_words), FastDivisor(words),
                                   FastDivisor(job.groups), repeated<Word>(job.fill, size)});
  });
}

}  // namespace oarlock::cuda
