#include "cuda/fold_columns.h"

namespace oarlock::cuda {
namespace {

/// No piece reaches two units, so with these none is longer than a run. Narrow rows have few
/// threads each, which shorter pieces make up for.
constexpr Cutting kWideCutting{6};
constexpr Cutting kNarrowCutting{5};
constexpr int64_t kNarrowRow = 8;
static_assert(2 << kWideCutting.shift <= kLongestRun);

/// Reads rows of any type and layout.
template <class Reduction, int kWidth, bool kHasEdges>
struct AnyRows {
  using T = typename Reduction::Number;
  using State = typename Reduction::State;
  using Int = int64_t;
  static constexpr int V = kWidth;
  static constexpr int U = kHasEdges ? 4 : packs_in_flight<T>(V);
  static constexpr int kResidentBlocks = V * sizeof(State) > 16 || (kHasEdges && V > 1) ? 3 : 4;

  /// Returns whether a member was -1.
  OARLOCK_DEVICE bool fold_span(const Fold& fold, Reduction reduction, State (&states)[V],
                                int64_t first, int length, const Offsets<4>& lane,
                                int64_t column) const {
    const EdgeEffects& edges = fold.edges;
    const int64_t source_at = lane.of[kSource] + column * fold.column_stride.of[kSource];
    const int64_t weights_at = kHasEdges ? lane.of[kWeights] + edges.depth.split(column).whole *
                                                                   fold.column_stride.of[kWeights]
                                         : 0;
    bool is_poisoned = false;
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
      entries(members, fold.members, slots);
      if constexpr (kHasEdges) entries(numbers, edges.order, slots);
#pragma unroll
      for (int64_t& member : members) {
        is_poisoned |= member < 0;
        if (member < 0) member = 0;
      }
      int64_t at[U];
      fold.member_axes.locate_from(source_at, members, at);
      T values[U][V];
      load(values, fold.source, at);
      if (kHasEdges && edges.mask.data != nullptr) {
#pragma unroll
        for (int u = 0; u < U; ++u) {
          const char* byte = edges.mask.data + numbers[u] * edges.mask_stride + (column >> 3);
          counted[u] &= as<uint8_t>(byte) >> (column & 7);
        }
      }
      if (kHasEdges && edges.weights.data != nullptr) {
#pragma unroll
        for (int u = 0; u < U; ++u) at[u] = weights_at + numbers[u] * edges.weight_stride;
        T weights[U][V];
        load_or_repeat(weights, edges.weights, at, edges.depth.value() > 1);
        combine(values, weights, edges);
      }
#pragma unroll
      for (int u = 0; u < U; ++u) {
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if ((counted[u] >> (kHasEdges ? v : 0) & 1) == 0) continue;
          states[v] = reduction.join(states[v], reduction.term(values[u][v], members[u]));
        }
      }
    }
    return is_poisoned;
  }
};

template <class Reduction, bool kHasEdges>
void fold_any_rows(const Queue& queue, const FoldJob& job, const Fold& fold,
                   const LongGroups& long_groups) {
  using T = typename Reduction::Number;
  constexpr unsigned kWidths =
      Reduction::kWidths & (kHasEdges ? widths_for<T>(4, 0, 0) : widths_for<T>(4, 2, 4));
  with_width<kWidths>([&](int width) { return has_packed_columns<Reduction>(job, width); },
                      [&](auto width) {
                        using Reader = AnyRows<Reduction, decltype(width)::value, kHasEdges>;
                        launch(queue, FoldColumns<Reduction, Reader>(job, fold, long_groups, {}));
                      });
}

template <class U>
struct AssignLast {
  static constexpr int kSteps = 1;
  int64_t count;
  Fold fold;
  Divisor units;
  Divisor groups;
  U fill;

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_number();
    if (thread >= count) return;
    const Quotient column = units.split(thread);
    const Quotient group = groups.split(column.whole);
    const Span span =
        fold.offsets.data != nullptr ? fold.span_of(group.rest) : Span{group.rest, group.rest + 1};
    const int64_t member = span.length() > 0 ? entry(fold.members, span.end - 1) : -1;
    if (member < 0 && fold.in_place) return;
    const Offsets<4> lane = fold.lanes.at(group.whole);
    const Offsets<2> at = fold.locate(lane, group.rest, column.rest);
    U unit = fill;
    if (member >= 0) {
      unit = as<U>(fold.source.data + lane.of[kSource] + fold.member_axes.at(member).of[0] +
                   column.rest * fold.column_stride.of[kSource]);
    } else if (fold.base.data != nullptr) {
      unit = as<U>(fold.base.data + at.of[kBase]);
    }
    as<U>(fold.out.data + at.of[kOut]) = unit;
  }
};

}  // namespace

void fold_columns(const Queue& queue, const FoldJob& job) {
  const Fold fold(job);
  const LongGroups long_groups(queue, job,
                               job.columns.extent < kNarrowRow ? kNarrowCutting : kWideCutting);
  const bool has_edges = job.edges.weights.data != nullptr || job.edges.mask.data != nullptr;
  if (!fold_plain_rows(queue, job, fold, long_groups)) {
    with_reduction(job.kind, job.number_type(), [&](auto reduction) {
      using Reduction = decltype(reduction);
      if constexpr (Reduction::kTakesEdges) {
        if (has_edges) return fold_any_rows<Reduction, true>(queue, job, fold, long_groups);
      }
      fold_any_rows<Reduction, false>(queue, job, fold, long_groups);
    });
  }
  long_groups.join(fold);
}

void assign_last(const Queue& queue, const FoldJob& job) {
  const int size = job.out.size;
  uint64_t bits = job.columns.extent * size;
  for (const FoldOperand k : {kOut, kBase, kSource}) {
    if (k == kBase && job.base.data == nullptr) continue;
    bits |= job.columns.stride[k] == size ? job.row_bits(k) : size;
  }
  with_unit(unit_for(bits), [&](auto unit) {
    using U = decltype(unit);
    FoldJob in_units = job;
    in_units.columns = in_steps_of(sizeof unit / size, job.columns);
    const int64_t units = in_units.columns.extent;
    launch(queue, AssignLast<U>{job.lanes.count() * job.groups * units, Fold(in_units),
                                Divisor(units), Divisor(job.groups), repeated<U>(job.fill, size)});
  });
}

}  // namespace oarlock::cuda
