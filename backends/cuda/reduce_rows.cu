// The reduction along the densest axis: a subwarp reduces a row, or a chunk of a long one.
#include "cuda/reduce_params.h"

namespace oarlock::cuda {
namespace {

/// Rows are split until there are about this many warps, which fills the largest GPUs. It is a
/// constant so that every GPU rounds alike.
constexpr int64_t kEnoughWarps = 4096;
constexpr int kMinChunkShift = 10;
static_assert(kEnoughWarps <= 1 << (kFanInShift + kWarpShift), "one level, so no counters to zero");

template <class Reduction, int V>
struct ReduceRows {
  using T = typename Reduction::Number;
  using Wide = typename Reduction::Wide;
  using WideState = typename Wide::State;
  static constexpr int U = packs_in_flight<T>(V);
  static constexpr int kResidentBlocks = V * sizeof(typename Reduction::State) > 16 ? 3 : 4;
  int64_t count;
  ReduceParams params;
  Partials partials;
  Interleaving interleaving;
  FastDivisor chunks;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const int rank = static_cast<int>(thread) & ((1 << interleaving.subwarp_shift) - 1);
    const DivMod chunk = chunks.divmod(thread >> interleaving.subwarp_shift);
    const Span whole{0, params.slots};
    const Span span =
        partials.id_count > 0 ? partials.chunking.chunk(whole, chunk.remainder) : whole;
    const Offsets<4> batch = params.batch_axes.at(chunk.quotient);

    const Reduction reduction{params.kind};
    const Wide wide{params.kind};
    WideState total = wide.identity();
#pragma unroll 1
    for (int64_t k = 0; interleaving.position(rank, k) < span.length(); k += kMaxFloatTerms) {
      const WideState run = reduction.widen(accumulate(span, batch.of[kSource], rank, k));
      total = k == 0 ? run : wide.combine(total, run);
    }
    if constexpr (kIsFloatSum<Reduction>) {
      if (!std::isfinite(total.value)) [[unlikely]] {
        total = reduction.widen_downscaled(
            params.sum_downscaled(chunk.quotient, 0, span, interleaving, rank));
      }
    }
    WideState states[] = {
        subwarp_reduce(total, interleaving.subwarp_shift,
                       [&](WideState a, WideState b) { return wide.combine(a, b); })};
    if (rank != 0) return;
    if (partials.id_count > 0) {
      params.partial<WideState>(partials, chunk.quotient, chunk.remainder, 0) = states[0];
    } else {
      params.finish(wide, states, {batch.of[kOut], 0}, params.slots);
    }
  }

  OARLOCK_DEVICE typename Reduction::State accumulate(Span span, int64_t row, int rank,
                                                      int64_t first) const {
    const Reduction reduction{params.kind};
    auto state = reduction.identity();
#pragma unroll 1
    for (int64_t k = first; k < first + kMaxFloatTerms; k += U * V) {
      int64_t members[U];
      bool counts[U];
#pragma unroll
      for (int u = 0; u < U; ++u) {
        const int64_t member = span.begin + interleaving.position(rank, k + u * V);
        counts[u] = member < span.end;
        members[u] = counts[u] ? member : span.end - V;
      }
      if (!counts[0]) break;
      int64_t at[U];
      params.member_axes.locate_from(row, members, at);
      T values[U][V];
      load(values, params.source, at);
#pragma unroll
      for (int u = 0; u < U; ++u) {
        if (!counts[u]) continue;
#pragma unroll
        for (int v = 0; v < V; ++v) {
          state = reduction.combine(state, reduction.term(values[u][v], members[u] + v));
        }
      }
    }
    return state;
  }
};

template <class Reduction>
void run(const Queue& queue, const ReduceJob& job) {
  using T = typename Reduction::Number;
  constexpr unsigned kWidths = Reduction::kWidths & (std::is_same_v<T, float> ? 8 | 4 : ~0U);
  LoopNest<1> outer = job.member_axes;
  const Axis<1> inner = outer.take_inner();
  const uint64_t stride_bits =
      address_bits(nullptr, job.batch_axes, kSource) | address_bits(nullptr, outer, 0);
  const auto fits_at = [&](const void* data, int width) {
    return inner.extent % width == 0 && (width < 8 || is_half(job.source.dtype)) &&
           has_packs<T>(job.source, inner.stride[0], stride_bits | reinterpret_cast<uint64_t>(data),
                        width);
  };
  int vector = 1;
  with_width<kWidths>([&](int width) { return fits_at(nullptr, width); },
                      [&](auto width) { vector = width; });
  const Interleaving interleaving(job.slots, vector);

  const int64_t batches = job.batch_axes.count();
  const int64_t wanted = ceil_div(job.slots, ceil_div(kEnoughWarps, batches));
  const SplitGroups split_groups(queue, job, {std::max(floor_log2(wanted), kMinChunkShift)});
  const Partials& partials = split_groups.partials;
  const int64_t chunks = partials.id_count > 0 ? partials.chunking.chunk_count({0, job.slots}) : 1;
  const ReduceParams params(job);
  with_width<kWidths>([&](int width) { return fits_at(job.source.data, width); },
                      [&](auto width) {
                        launch(queue, ReduceRows<Reduction, decltype(width)::value>{
                                          batches * chunks << interleaving.subwarp_shift, params,
                                          partials, interleaving, FastDivisor(chunks)});
                      });
  split_groups.combine(params);
}

}  // namespace

void reduce_rows(const Queue& queue, const ReduceJob& job) {
  with_reduction(job.kind, job.accumulator(),
                 [&](auto reduction) { run<decltype(reduction)>(queue, job); });
}

}  // namespace oarlock::cuda
