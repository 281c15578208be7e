// The fast reader, for the common case: float rows at a constant stride, with int32 indices. With
// the type and layout known at compile time, a row costs few instructions besides its additions.
#include "cuda/instructions.h"
#include "cuda/reduce_columns.h"

namespace oarlock::cuda {
namespace {

/// Each row is multiplied by `kFactors` weights: none, one for the whole pack, or one a column.
template <class Reduction, class S, int kWidth, int kFactors>
struct FastReader {
  using Int = int32_t;
  static constexpr int V = kWidth;
  static constexpr int U = kFactors > 0 || V == 8 ? 4 : 8;
  /// The lightest sums say how few registers they need, or `finish_large_sums` would take 64.
  static constexpr bool kIsLight = kIsFloatSum<Reduction> && (V <= 2 || (V == 8 && kFactors == 0));
  static constexpr int kResidentBlocks = kIsLight        ? (V + kFactors == 1 ? 6 : 5)
                                         : kFactors == 8 ? 3
                                                         : 4;
  using Words = Bytes<V * sizeof(S)>;
  /// Pads the last batch of members. It is not loaded, and unlike -1 it gives no NaN.
  static constexpr int kPastTheEnd = -2;
  int32_t row_stride;

  /// Returns whether it met a bad index.
  OARLOCK_DEVICE bool accumulate(const ReduceParams& params, Reduction reduction,
                                 typename Reduction::State (&states)[V], int first, int length,
                                 const Offsets<4>&, int column) const {
    const EdgeEffects& edges = params.edges;
    const char* row_zero = params.source.data + column * params.column_stride.of[kSource];
    const char* source = in_register(row_zero);
    const char* weight_zero = edges.weights.data;
    if constexpr (kFactors > 0) {
      weight_zero += edges.depth.divmod(column).quotient * params.column_stride.of[kWeights];
    }
    const char* factors = kFactors > 0 ? in_register(weight_zero) : nullptr;
    const auto weight_stride = static_cast<int32_t>(edges.weight_stride);
    uint32_t largest = 0;
#pragma unroll 1
    for (int slot = first, left = length; left > 0; slot += U, left -= U) {
      int members[U];
      int numbers[U] = {};
      read_indices(members, params.members, slot, left, kPastTheEnd);
      if constexpr (kFactors > 0) read_indices(numbers, edges.order, slot, left, 0);
      // Nothing is converted until every load has been issued.
      Words rows[U] = {};
#pragma unroll
      for (int u = 0; u < U; ++u) {
        if (static_cast<uint32_t>(members[u]) > largest) largest = members[u];
        if (members[u] >= 0) rows[u] = as<Words>(row_at(source, members[u], row_stride));
      }
      float weights[U][kFactors > 0 ? kFactors : 1] = {};
      if constexpr (kFactors > 0) {
        load_native(weights, edges.weights.dtype,
                    [&](int u) { return row_at(factors, numbers[u], weight_stride); });
      }
#pragma unroll
      for (int u = 0; u < U; ++u) {
        Pack<S, V> row;
        memcpy(&row, &rows[u], sizeof row);
        // A padding row is all zeros, so an unweighted sum needs no select.
        const bool counts =
            members[u] >= 0 || (kFactors == 0 && std::is_same_v<Reduction, Sum<float>>);
#pragma unroll
        for (int v = 0; v < V; ++v) {
          float value = convert<float>(row.items[v]);
          if constexpr (kFactors > 0) value *= weights[u][v % kFactors];
          const auto combined = reduction.combine(states[v], reduction.term(value, members[u]));
          states[v] = counts ? combined : states[v];
        }
      }
    }
    return largest == UINT32_MAX;
  }

  /// As `entries`, with `absent` for all but the first `left` slots.
  OARLOCK_DEVICE static void read_indices(int (&values)[U], const Operand& vector, int slot,
                                          int left, int absent) {
    const int32_t* from = reinterpret_cast<const int32_t*>(vector.data);
    if (from == nullptr) {
#pragma unroll
      for (int u = 0; u < U; ++u) values[u] = u < left ? slot + u : absent;
    } else {
      from += slot;
#pragma unroll
      for (int u = 0; u < U; ++u) values[u] = u < left ? from[u] : absent;
    }
  }
};

bool suits_fast_reader(const ReduceJob& job, int64_t id_count) {
  const EdgeEffects& edges = job.edges;
  const auto fits_int32 = [](const Operand& x) { return x.data == nullptr || x.size == 4; };
  const int64_t row_stride = job.member_axes.inner().stride[0];
  const int64_t largest = std::max({std::abs(row_stride), std::abs(edges.weight_stride),
                                    job.slots + kMaxFloatTerms, job.columns.extent});
  return job.accumulator() == OARLOCK_FLOAT32 && job.batch_axes.count() == 1 &&
         job.member_axes.rank() <= 1 && fits_int32(job.members) && largest <= INT32_MAX &&
         id_count + job.groups <= INT32_MAX && edges.mask.data == nullptr &&
         (edges.weights.data == nullptr ||
          (!edges.adds && fits_int32(edges.order) && is_native<float>(edges.weights.dtype)));
}

/// Returns false unless the job can be read as packs of V elements of type S.
template <class Reduction, class S, int V>
bool try_width(const Queue& queue, const ReduceJob& job, const ReduceParams& params,
               const SplitGroups& split_groups) {
  const int64_t threads = (split_groups.partials.id_count + job.groups) * (job.columns.extent / V);
  if (threads > INT32_MAX || (V > 1 && !has_packed_columns<Reduction>(job, V))) return false;
  const auto run = [&]<int kFactors>(std::integral_constant<int, kFactors>) {
    using Reader = FastReader<Reduction, S, V, kFactors>;
    const Reader reader{static_cast<int32_t>(job.member_axes.inner().stride[0])};
    launch(queue, ReduceColumns<Reduction, Reader>(job, params, split_groups, reader));
    return true;
  };
  if (job.edges.weights.data == nullptr) return run(std::integral_constant<int, 0>());
  if constexpr (std::is_same_v<Reduction, Sum<float>>) {
    if (job.edges.depth.value() % V == 0) return run(std::integral_constant<int, 1>());
    return run(std::integral_constant<int, V>());
  }
  return false;
}

template <class Reduction>
bool try_reduction(const Queue& queue, const ReduceJob& job, const ReduceParams& params,
                   const SplitGroups& split_groups) {
  if (job.source.dtype == OARLOCK_FLOAT32) {
    if (try_width<Reduction, float, 4>(queue, job, params, split_groups)) return true;
    if constexpr ((Reduction::kWidths & 2) != 0) {
      if (try_width<Reduction, float, 2>(queue, job, params, split_groups)) return true;
    }
    return try_width<Reduction, float, 1>(queue, job, params, split_groups);
  }
  if constexpr ((Reduction::kWidths & 8) != 0) {
    return job.source.dtype == OARLOCK_BFLOAT16
               ? try_width<Reduction, BFloat16, 8>(queue, job, params, split_groups)
               : try_width<Reduction, Half, 8>(queue, job, params, split_groups);
  }
  return false;
}

}  // namespace

bool try_fast_reader(const Queue& queue, const ReduceJob& job, const ReduceParams& params,
                     const SplitGroups& split_groups) {
  bool is_launched = false;
  if (!suits_fast_reader(job, split_groups.partials.id_count)) return false;
  with_reduction(job.kind, OARLOCK_FLOAT32, [&](auto reduction) {
    using Reduction = decltype(reduction);
    if constexpr (std::is_same_v<typename Reduction::Number, float>) {
      is_launched = try_reduction<Reduction>(queue, job, params, split_groups);
    }
  });
  return is_launched;
}

}  // namespace oarlock::cuda
