// Tiles of float32 and float64, by fused multiply-adds.
#include "cuda/tiles.h"

#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kSlice = 16;
/// A thread has a square of results with this side.
constexpr int kPatch = 4;
static_assert(kTile * kTile == kPatch * kPatch * kBlockThreads);

/// One operand's way into shared memory. Adjacent threads go along its denser axis.
template <class T>
struct Stage {
  static constexpr int kLoads = kTile * kSlice / kBlockThreads;
  /// Padded, so that threads which store along k fall in different banks.
  using Slice = Pack<T, kPatch>[kSlice][kTile / kPatch + 1];

  OARLOCK_DEVICE static int i_of(const Stack& matrix, int u) {
    const int element = threadIdx.x + u * kBlockThreads;
    return matrix.is_denser_along_j ? element / kSlice : element % kTile;
  }
  OARLOCK_DEVICE static int k_of(const Stack& matrix, int u) {
    const int element = threadIdx.x + u * kBlockThreads;
    return matrix.is_denser_along_j ? element % kSlice : element / kTile;
  }

  /// What lies outside the spans is 0.
  OARLOCK_DEVICE void fetch(const Stack& matrix, int64_t run, Span rows, Span terms) {
    const char* corner = matrix.data + matrix.at(run, rows.begin, terms.begin);
#pragma unroll
    for (int u = 0; u < kLoads; ++u) {
      const int i = i_of(matrix, u);
      const int k = k_of(matrix, u);
      held[u] = i < rows.length() && k < terms.length() ? as<T>(corner + matrix.at(0, i, k)) : 0;
    }
  }

  OARLOCK_DEVICE void put(const Stack& matrix, Slice& slice) const {
#pragma unroll
    for (int u = 0; u < kLoads; ++u) {
      slice[k_of(matrix, u)][i_of(matrix, u) / kPatch].lanes[i_of(matrix, u) % kPatch] = held[u];
    }
  }

  T held[kLoads];
};

template <class T>
struct MultiplyPatches {
  static constexpr int kResidentBlocks = 2;
  Tiling<kTile> job;

  OARLOCK_DEVICE void operator()() const {
    __shared__ typename Stage<T>::Slice x_slice;
    __shared__ typename Stage<T>::Slice y_slice;
    const Tile tile = job.own_tile();
    if (tile.rows.length() <= 0) return;
    const int down = threadIdx.x / (kTile / kPatch);
    const int across = threadIdx.x % (kTile / kPatch);
    const bool has_results =
        down * kPatch < tile.rows.length() && across * kPatch < tile.columns.length();

    Pack<T, kPatch> sums[kPatch] = {};
    job.template for_each_slice<kSlice, Stage<T>, Stage<T>>(tile, x_slice, y_slice, [&] {
      if (!has_results) return;
#pragma unroll
      for (int k = 0; k < kSlice; ++k) {
        const Pack<T, kPatch> column = x_slice[k][down];
        const Pack<T, kPatch> row = y_slice[k][across];
#pragma unroll
        for (int e = 0; e < kPatch * kPatch; ++e) {
          T& sum = sums[e / kPatch].lanes[e % kPatch];
          sum = std::fma(column.lanes[e / kPatch], row.lanes[e % kPatch], sum);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kPatch; ++i) job.write(tile, down * kPatch + i, across * kPatch, sums[i]);
  }
};

void multiply(const Queue& queue, const MatrixProduct& product) {
  if (product.out.size == 2) return multiply_on_tensor_cores(queue, product);
  const Tiling<kTile> job(product);
  with_real(job.out.dtype, [&](auto number) {
    launch_blocks(queue, job.blocks(), MultiplyPatches<decltype(number)>{job});
  });
}

}  // namespace

void tiled_gemm(const Queue& queue, const OarlockGemm& args) {
  multiply(queue, {.out = {args.out, -1, 0, 1},
                   .input = {args.input, -1, 0, 1},
                   .x = {args.x, -1, 0, 1},
                   .y = {args.y, -1, 1, 0},
                   .rows = args.out.shape[0],
                   .columns = args.out.shape[1],
                   .depth = args.x.shape[1],
                   .alpha = args.alpha,
                   .beta = args.beta});
}

void segment_gemm(const Queue& queue, const OarlockSegmentGemm* args) {
  multiply(queue, {.out = {args->out, -1, 0, 1},
                   .input = {args->input, 0, -1, 1},
                   .x = {args->x, -1, 0, 1},
                   .y = {args->y, 0, 2, 1},
                   .rows = args->out.shape[0],
                   .columns = args->out.shape[1],
                   .depth = args->x.shape[1],
                   .offsets = args->offsets,
                   .runs = args->y.shape[0]});
}

void segment_outer(const Queue& queue, const OarlockSegmentGemm* args) {
  multiply(queue, {.out = {args->out, 0, 1, 2},
                   .input = {args->input, 0, -1, 1},
                   .x = {args->x, -1, 1, 0},
                   .y = {args->y, -1, 1, 0},
                   .rows = args->out.shape[1],
                   .columns = args->out.shape[2],
                   .depth = args->x.shape[0],
                   .offsets = args->offsets,
                   .runs = args->out.shape[0],
                   .cuts_depth = true});
}

}  // namespace oarlock::cuda
