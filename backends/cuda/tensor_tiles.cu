// Tiles of 16-bit floats, on the tensor cores.
#include <mma.h>

#include "cuda/tiles.h"

namespace oarlock::cuda {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int kTile = 128;
constexpr int kSlice = 32;
constexpr int kFragment = 16;
/// The warps of a block lie 2 by 4, and each has this many fragments.
constexpr int kDown = 4;
constexpr int kAcross = 2;
constexpr int kChunk = kPackBytes / 2;
using Chunk = Unit<kPackBytes>;

/// One operand's way into shared memory, where it keeps its denser axis.
template <bool kAlongK>
struct Stage {
  static constexpr int kLineChunks = (kAlongK ? kSlice : kTile) / kChunk;
  static constexpr int kLines = kAlongK ? kTile : kSlice;
  static constexpr int kLoads = kLines * kLineChunks / kBlockThreads;
  /// A spare chunk on each line keeps the lines of a fragment in different banks.
  static constexpr int kLeading = (kLineChunks + 1) * kChunk;
  struct alignas(32) Slice {
    Chunk chunks[kLines][kLineChunks + 1];
  };

  OARLOCK_DEVICE static int line(int u) { return (threadIdx.x + u * kBlockThreads) / kLineChunks; }
  OARLOCK_DEVICE static int chunk() { return threadIdx.x % kLineChunks; }

  /// What lies outside the spans is 0.
  OARLOCK_DEVICE void fetch(const Stack& matrix, int64_t run, Span rows, Span terms) {
    const int64_t stride = kAlongK ? matrix.j_stride : matrix.i_stride;
#pragma unroll
    for (int u = 0; u < kLoads; ++u) {
      const int64_t i = rows.begin + (kAlongK ? line(u) : chunk() * kChunk);
      const int64_t k = terms.begin + (kAlongK ? chunk() * kChunk : line(u));
      const int64_t present =
          i >= rows.end || k >= terms.end ? 0 : (kAlongK ? terms.end - k : rows.end - i);
      held[u] = {};
      if (present == 0) continue;
      const char* from = matrix.data + matrix.at(run, i, k);
      if (present >= kChunk && stride == 2 && Tiling<kTile>::is_aligned(from)) {
        held[u] = as<Chunk>(from);
        continue;
      }
#pragma unroll
      for (int e = 0; e < kChunk; ++e) {
        if (e < present)
          held[u].lanes[e / 2] |= uint32_t{as<uint16_t>(from + e * stride)} << e % 2 * 16;
      }
    }
  }

  OARLOCK_DEVICE void put(const Stack&, Slice& slice) const {
#pragma unroll
    for (int u = 0; u < kLoads; ++u) slice.chunks[line(u)][chunk()] = held[u];
  }

  template <class S, class Fragment>
  OARLOCK_DEVICE static void read(Fragment& fragment, const Slice& slice, int i, int k) {
    const S* first = reinterpret_cast<const S*>(&slice);
    wmma::load_matrix_sync(fragment, first + (kAlongK ? i * kLeading + k : k * kLeading + i),
                           kLeading);
  }

  Chunk held[kLoads];
};

template <class S, bool kXAlongK, bool kYAlongK>
struct MultiplyFragments {
  static constexpr int kResidentBlocks = 2;
  using XStage = Stage<kXAlongK>;
  using YStage = Stage<kYAlongK>;
  using Left = wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, S,
                              std::conditional_t<kXAlongK, wmma::row_major, wmma::col_major>>;
  using Right = wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, S,
                               std::conditional_t<kYAlongK, wmma::col_major, wmma::row_major>>;
  using Sums = wmma::fragment<wmma::accumulator, kFragment, kFragment, kFragment, float>;
  struct alignas(32) Results {
    Pack<float, kChunk> of_lane[32];
  };
  Tiling<kTile> job;

  OARLOCK_DEVICE void operator()() const {
    __shared__ typename XStage::Slice x_slice;
    __shared__ typename YStage::Slice y_slice;
    __shared__ Results results[kBlockThreads / 32];
    const Tile tile = job.own_tile();
    if (tile.rows.length() <= 0) return;
    const int warp = threadIdx.x / 32;
    const int first_i = warp / 4 * kDown * kFragment;
    const int first_j = warp % 4 * kAcross * kFragment;
    const bool has_results = first_i < tile.rows.length() && first_j < tile.columns.length();

    Sums sums[kDown * kAcross];
#pragma unroll
    for (Sums& fragment : sums) wmma::fill_fragment(fragment, 0.0F);
    job.template for_each_slice<kSlice, XStage, YStage>(tile, x_slice, y_slice, [&] {
      if (has_results) multiply(sums, x_slice, y_slice, first_i, first_j);
    });
    if (!has_results) return;

    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int f = 0; f < kDown * kAcross; ++f) {
      // Fragments stay in registers only if constants index them.
#pragma unroll
      for (int which = 0; which < kDown * kAcross; ++which) {
        if (which != f) continue;
        wmma::store_matrix_sync(reinterpret_cast<float*>(&results[warp]), sums[which], kFragment,
                                wmma::mem_row_major);
      }
      __syncwarp();
      job.write(tile, first_i + f / kAcross * kFragment + lane / 2,
                first_j + f % kAcross * kFragment + lane % 2 * kChunk, results[warp].of_lane[lane]);
      __syncwarp();
    }
  }

  OARLOCK_DEVICE static void multiply(Sums (&sums)[kDown * kAcross],
                                      const typename XStage::Slice& x_slice,
                                      const typename YStage::Slice& y_slice, int first_i,
                                      int first_j) {
#pragma unroll
    for (int k = 0; k < kSlice; k += kFragment) {
      Right rights[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        YStage::template read<S>(rights[j], y_slice, first_j + j * kFragment, k);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        Left left;
        XStage::template read<S>(left, x_slice, first_i + i * kFragment, k);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          Sums& fragment = sums[i * kAcross + j];
          wmma::mma_sync(fragment, left, rights[j], fragment);
        }
      }
    }
  }
};

template <class S>
void multiply_as(const Queue& queue, const Tiling<kTile>& job) {
  const auto run = [&](const auto& kernel) { launch_blocks(queue, job.blocks(), kernel); };
  // A product and its two gradients. Any other layout is only read more slowly.
  if (!job.x.is_denser_along_j) return run(MultiplyFragments<S, false, false>{job});
  if (job.y.is_denser_along_j) return run(MultiplyFragments<S, true, true>{job});
  run(MultiplyFragments<S, true, false>{job});
}

}  // namespace

void multiply_on_tensor_cores(const Queue& queue, const MatrixProduct& product) {
  const Tiling<kTile> job(product);
  job.out.dtype == OARLOCK_FLOAT16 ? multiply_as<__half>(queue, job)
                                   : multiply_as<__nv_bfloat16>(queue, job);
}

}  // namespace oarlock::cuda
