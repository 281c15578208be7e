// Graph kernels. Those that write a row per edge are parallel over edges, whatever the degrees.
#include "cuda/accumulators.h"
#include "cuda/grouping.h"
#include "cuda/messages.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

/// An operand with a row for each node or edge.
struct Matrix : Operand {
  Matrix(const OarlockView& view)
      : Operand(view), row_stride(byte_stride(view, 0)), column_stride(byte_stride(view, 1)) {}

  template <class T>
  bool has_packs_of(int width) const {
    return has_packs<T>(*this, column_stride, reinterpret_cast<uint64_t>(data) | row_stride, width);
  }
  OARLOCK_DEVICE int64_t at(int64_t row, int64_t column) const {
    return row * row_stride + column * column_stride;
  }

  int64_t row_stride;
  int64_t column_stride;
};

EdgeEffects effects_of(const OarlockMessages& messages, const OarlockView& mask,
                       const OarlockEdges& edges) {
  const OarlockView& weight = messages.weight;
  return {
      .weights = weight,
      .mask = mask,
      .weight_stride = byte_stride(weight, 0),
      .mask_stride = byte_stride(mask, 0),
      .depth = FastDivisor(weight.buffer != nullptr ? messages.x.shape[1] / weight.shape[1] : 1),
      .adds = messages.combine == OARLOCK_ADD,
      .order = edges.groups.order};
}

/// The destination node of each slot (CSR to COO), or -1 for a skipped edge.
IndexBuffer destinations_of(const Queue& queue, const OarlockEdges& edges) {
  const int64_t slots = edges.sources.shape[0];
  IndexBuffer destinations(queue, slots, edges.groups.offsets.dtype);
  const OarlockView view = vector_view(destinations.operand, slots);
  expand_offsets(queue, &view, &edges.groups.offsets);
  return destinations;
}

/// Sets a bit where a message equals the max or min of its destination. One thread per byte.
template <class T, int V>
struct WriteWinnerMask {
  static constexpr int U = 8 / V;
  static constexpr int kResidentBlocks = V == 1 ? 2 : 4;
  int64_t count;
  FastDivisor bytes;
  int64_t width;
  Matrix x;
  Matrix best;
  EdgeEffects edges;
  int64_t weight_column_stride;
  Operand sources;
  Operand destinations;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const DivMod byte = bytes.divmod(thread);
    const int64_t destination = entry(destinations, byte.quotient);
    const int64_t source = entry(sources, byte.quotient);
    const int64_t edge = entry(edges.order, byte.quotient);
    if (destination < 0) return;
    int64_t x_at[U];
    int64_t best_at[U];
    int64_t weights_at[U];
#pragma unroll
    for (int u = 0; u < U; ++u) {
      const int64_t column = min64(byte.remainder * 8 + u * V, width - V);
      x_at[u] = x.at(source < 0 ? 0 : source, column);
      best_at[u] = best.at(destination, column);
      weights_at[u] =
          edge * edges.weight_stride + edges.depth.divmod(column).quotient * weight_column_stride;
    }
    T values[U][V];
    T bests[U][V];
    load(values, x, x_at);
    load(bests, best, best_at);
    if (edges.weights.data != nullptr) {
      T weights[U][V];
      load_or_repeat(weights, edges.weights, weights_at, edges.depth.value() > 1);
      apply_weights(values, weights, edges);
    }
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const T value = values[i / V][i % V];
      const T winner = bests[i / V][i % V];
      const bool wins = value == winner || (is_nan(value) && is_nan(winner));
      if (wins && source >= 0 && byte.remainder * 8 + i < width) bits |= 1U << i;
    }
    as<uint8_t>(edges.mask.data + edge * edges.mask_stride + byte.remainder) = bits;
  }
};

/// One subwarp per edge and head.
template <class T, int V>
struct EdgeDot {
  /// Terms are summed in T in batches, and the batches in double. The batch length does not depend
  /// on V, so neither does the rounding.
  static constexpr int kBatch = std::is_same_v<T, float> ? 16 : 8;
  static constexpr int U = V == 1 ? 4 : kBatch / V;
  int64_t count;
  Interleaving interleaving;
  FastDivisor heads;
  int64_t depth;
  Matrix out;
  Matrix x;
  Matrix y;
  EdgeEffects edges;
  Operand sources;
  Operand destinations;

  OARLOCK_DEVICE void operator()(int64_t thread) const {
    const int rank = static_cast<int>(thread) & ((1 << interleaving.subwarp_shift) - 1);
    const DivMod head = heads.divmod(thread >> interleaving.subwarp_shift);
    const int64_t destination = entry(destinations, head.quotient);
    const int64_t source = entry(sources, head.quotient);
    const int64_t edge = entry(edges.order, head.quotient);
    if (destination < 0) return;
    double total = source < 0 ? NAN : 0;
    T batch = 0;
#pragma unroll 1
    for (int64_t k = 0; source >= 0 && interleaving.position(rank, k) < depth; k += U * V) {
      if (k % kBatch == 0) total += batch, batch = 0;
      int64_t x_at[U];
      int64_t y_at[U];
      unsigned counted[U];
#pragma unroll
      for (int u = 0; u < U; ++u) {
        const int64_t position = interleaving.position(rank, k + u * V);
        const int64_t column = head.remainder * depth + min64(position, depth - V);
        x_at[u] = x.at(source, column);
        y_at[u] = y.at(destination, column);
        counted[u] = position < depth ? ~0U : 0;
        if (edges.mask.data != nullptr) counted[u] &= mask_bits(edges, edge, column);
      }
      T left[U][V];
      T right[U][V];
      load(left, x, x_at);
      load(right, y, y_at);
#pragma unroll
      for (int u = 0; u < U; ++u) {
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if ((counted[u] >> v & 1) != 0) batch = std::fma(left[u][v], right[u][v], batch);
        }
      }
    }
    total = subwarp_reduce(total + batch, interleaving.subwarp_shift,
                           [](double a, double b) { return a + b; });
    if (rank != 0) return;
    if (!std::isfinite(total)) total = dot_without_overflow();
    const T results[] = {static_cast<T>(total)};
    store(out, out.at(edge, head.remainder), results);
  }

  /// The whole product again, in case only a partial sum overflowed. It finds its edge anew, since
  /// arguments would hold registers during the loop above.
  OARLOCK_NOINLINE double dot_without_overflow() const {
    const DivMod head = heads.divmod(thread_index() >> interleaving.subwarp_shift);
    const int64_t destination = entry(destinations, head.quotient);
    const int64_t source = entry(sources, head.quotient);
    const int64_t edge = entry(edges.order, head.quotient);
    double sum = source < 0 ? NAN : 0;
#pragma unroll 1
    for (int64_t c = head.remainder * depth; c < (head.remainder + 1) * depth && !is_nan(sum);
         ++c) {
      if (edges.mask.data != nullptr && (mask_bits(edges, edge, c) & 1) == 0) continue;
      sum += kDownscale * load_any<double>(x.data + x.at(source, c), x.dtype) *
             load_any<double>(y.data + y.at(destination, c), y.dtype);
    }
    return sum / kDownscale;
  }
};

}  // namespace

void aggregate(const Queue& queue, const OarlockAggregate* args) {
  const OarlockView& x = args->messages.x;
  ReduceJob job{{.kind = args->reduce,
                 .out = args->out,
                 .fill = args->fill,
                 .source = x,
                 .groups = args->out.shape[0],
                 .slots = args->edges.sources.shape[0],
                 .offsets = args->edges.groups.offsets,
                 .members = args->edges.sources,
                 .edges = effects_of(args->messages, args->mask, args->edges)}};
  job.columns = {
      x.shape[1],
      {byte_stride(args->out, 1), 0, byte_stride(x, 1), byte_stride(args->messages.weight, 1)}};
  job.member_axes.push({x.shape[0], {byte_stride(x, 0)}});
  job.out_row_axes.push({job.groups, {byte_stride(args->out, 0), 0}});
  reduce_columns(queue, job);
}

void edge_winners(const Queue& queue, const OarlockEdgeWinners* args) {
  const OarlockView& weight = args->messages.weight;
  const Matrix x = args->messages.x;
  const Matrix best = args->best;
  const EdgeEffects edges = effects_of(args->messages, args->mask, args->edges);
  const IndexBuffer destinations = destinations_of(queue, args->edges);
  const int64_t width = args->messages.x.shape[1];
  const int64_t bytes = ceil_div(width, 8);
  with_compute_type(promote(x.dtype, best.dtype), [&](auto number) {
    using T = decltype(number);
    const auto fits = [&](int pack) {
      const uint64_t bits = reinterpret_cast<uint64_t>(edges.weights.data) | edges.weight_stride;
      return width % pack == 0 && x.has_packs_of<T>(pack) && best.has_packs_of<T>(pack) &&
             weights_fit<T>(edges, byte_stride(weight, 1), bits, pack);
    };
    with_width<std::is_same_v<T, float> ? 4 : 0>(fits, [&](auto pack) {
      launch(queue, WriteWinnerMask<T, decltype(pack)::value>{
                        args->edges.sources.shape[0] * bytes, FastDivisor(bytes), width, x, best,
                        edges, byte_stride(weight, 1), args->edges.sources, destinations.operand});
    });
  });
}

void edge_dot(const Queue& queue, const OarlockEdgeDot* args) {
  const Matrix x = args->x;
  const Matrix y = args->y;
  const IndexBuffer destinations = destinations_of(queue, args->edges);
  const int64_t heads = args->out.shape[1];
  const int64_t depth = args->x.shape[1] / heads;
  const int widest = kPackBytes / x.size;
  const Interleaving interleaving(depth, depth % widest == 0 ? widest : std::min(widest, 4));
  const int64_t threads = args->edges.sources.shape[0] * heads << interleaving.subwarp_shift;
  with_float_type(promote(x.dtype, args->out.dtype), [&](auto number) {
    using T = decltype(number);
    const auto fits = [&](int pack) {
      return pack <= 1 << interleaving.vector_shift && x.has_packs_of<T>(pack) &&
             y.has_packs_of<T>(pack);
    };
    with_width<std::is_same_v<T, float> ? 8 | 4 : 2>(fits, [&](auto pack) {
      launch(queue, EdgeDot<T, decltype(pack)::value>{threads, interleaving, FastDivisor(heads),
                                                      depth, args->out, x, y,
                                                      effects_of({}, args->mask, args->edges),
                                                      args->edges.sources, destinations.operand});
    });
  });
}

}  // namespace oarlock::cuda
