// The fold for members that lie side by side: a team of threads shares a row, or a piece of one.
#include "cuda/fold_kernels.h"

namespace oarlock::cuda {
namespace {

/// Rows are cut until there are about this many warps, which fills the largest devices. It is not
/// asked of the device, so that all of them cut alike.
constexpr int64_t kEnoughWarps = 4096;
constexpr int kLeastPieceShift = 10;

template <class Reduction, int V>
struct FoldRows {
  using T = typename Reduction::Number;
  using Wide = typename Reduction::Wide;
  using WideState = typename Wide::State;
  static constexpr int kSteps = 1;
  static constexpr int U = packs_in_flight<T>(V);
  static constexpr int kResidentBlocks = V * sizeof(typename Reduction::State) > 16 ? 3 : 4;
  int64_t count;
  Fold fold;
  Partials partials;
  Interleaving interleaving;
  Divisor pieces;

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_number();
    if (thread >= count) return;
    const int rank = static_cast<int>(thread) & ((1 << interleaving.team_shift) - 1);
    const Quotient piece = pieces.split(thread >> interleaving.team_shift);
    const Span whole{0, fold.slots};
    const Span span = partials.markers > 0 ? partials.cutting.piece(whole, piece.rest) : whole;
    const Offsets<4> lane = fold.lanes.at(piece.whole);

    const Wide wide{fold.kind};
    WideState total = wide.identity();
#pragma unroll 1
    for (int64_t k = 0; interleaving.place(rank, k) < span.length(); k += kLongestRun) {
      const WideState run = widen(fold_run(span, lane.of[kSource], rank, k));
      total = k == 0 ? run : wide.join(total, run);
    }
    WideState states[] = {join_team(total, interleaving.team_shift,
                                    [&](WideState a, WideState b) { return wide.join(a, b); })};
    if (rank != 0) return;
    if (partials.markers > 0) {
      fold.partial<WideState>(partials, piece.whole, piece.rest, 0) = states[0];
    } else {
      fold.finish(wide, states, {lane.of[kOut], 0}, fold.slots);
    }
  }

  OARLOCK_DEVICE typename Reduction::State fold_run(Span span, int64_t row, int rank,
                                                    int64_t first) const {
    const Reduction reduction{fold.kind};
    auto state = reduction.identity();
#pragma unroll 1
    for (int64_t k = first; k < first + kLongestRun; k += U * V) {
      int64_t members[U];
      bool counts[U];
#pragma unroll
      for (int u = 0; u < U; ++u) {
        const int64_t member = span.begin + interleaving.place(rank, k + u * V);
        counts[u] = member < span.end;
        members[u] = counts[u] ? member : span.end - V;
      }
      if (!counts[0]) break;
      int64_t at[U];
      fold.member_axes.locate_from(row, members, at);
      T values[U][V];
      load(values, fold.source, at);
#pragma unroll
      for (int u = 0; u < U; ++u) {
        if (!counts[u]) continue;
#pragma unroll
        for (int v = 0; v < V; ++v) {
          state = reduction.join(state, reduction.term(values[u][v], members[u] + v));
        }
      }
    }
    return state;
  }
};

template <class Reduction>
void run(const Queue& queue, const FoldJob& job) {
  using T = typename Reduction::Number;
  constexpr unsigned kWidths = Reduction::kWidths & (std::is_same_v<T, float> ? 8 | 4 : ~0U);
  LoopNest<1> outer = job.member_axes;
  const Axis<1> inner = outer.take_inner();
  const uint64_t stride_bits =
      address_bits(nullptr, job.lanes, kSource) | address_bits(nullptr, outer, 0);
  const auto fits_at = [&](const void* data, int width) {
    return inner.extent % width == 0 && (width < 8 || job.source.size == 2) &&
           has_packs<T>(job.source, inner.stride[0], stride_bits | reinterpret_cast<uint64_t>(data),
                        width);
  };
  int chunk = 1;
  with_width<kWidths>([&](int width) { return fits_at(nullptr, width); },
                      [&](auto width) { chunk = width; });
  const Interleaving interleaving(job.slots, chunk);

  const int64_t lanes = job.lanes.count();
  const int64_t wanted = ceil_div(job.slots, ceil_div(kEnoughWarps, lanes));
  const LongGroups long_groups(queue, job, {std::max(floor_log2(wanted), kLeastPieceShift)});
  const Partials& partials = long_groups.partials;
  const int64_t pieces = partials.markers > 0 ? partials.cutting.pieces({0, job.slots}) : 1;
  const Fold fold(job);
  with_width<kWidths>([&](int width) { return fits_at(job.source.data, width); },
                      [&](auto width) {
                        launch(queue, FoldRows<Reduction, decltype(width)::value>{
                                          lanes * pieces << interleaving.team_shift, fold, partials,
                                          interleaving, Divisor(pieces)});
                      });
  long_groups.join(fold);
}

}  // namespace

void fold_rows(const Queue& queue, const FoldJob& job) {
  with_reduction(job.kind, job.number_type(),
                 [&](auto reduction) { run<decltype(reduction)>(queue, job); });
}

}  // namespace oarlock::cuda
