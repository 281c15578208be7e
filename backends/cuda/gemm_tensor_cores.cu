// The GEMM inner loop for float16 and bfloat16, on tensor cores.
#include "cuda/gemm_kernel.h"

namespace oarlock::cuda {
namespace {

constexpr int kFragment = 16;
/// The warps of a block lie 2 by 4, and each has this many 16 by 16 fragments of sums.
constexpr int kDown = 4;
constexpr int kAcross = 2;

template <class S>
struct TensorCoreMma {
  using Stored = S;
  using Number = float;
  static constexpr int kSide = 128;
  static constexpr int kResidentBlocks = 2;
  static constexpr int kSwizzleShift = 0;

  OARLOCK_DEVICE TensorCoreMma(int rows, int columns)
      : first_i(threadIdx.x / 32 / 4 * kDown * kFragment),
        first_j(threadIdx.x / 32 % 4 * kAcross * kFragment),
        has_results(first_i < rows && first_j < columns) {}

  /// The 16 rows from `i` and the 16 terms from `k`, as four 8 by 8 matrices: the upper and the
  /// lower rows for the first 8 terms, and then for the others.
  template <class SharedTile>
  OARLOCK_DEVICE static void read(uint32_t (&fragment)[4], SharedTile& tile, int i, int k) {
    const int line = threadIdx.x % 8;
    i += threadIdx.x / 8 % 2 * 8;
    k += threadIdx.x / 16 % 2 * 8;
    load_matrices(fragment, SharedTile::kAlongK ? &tile.at(i + line, k) : &tile.at(i, k + line),
                  !SharedTile::kAlongK);
  }

  /// The tile is padded with zeros along K, so all of it is multiplied.
  template <class XTile, class YTile>
  OARLOCK_DEVICE void add(XTile& x, YTile& y, int) {
    if (!has_results) return;
#pragma unroll
    for (int k = 0; k < XTile::kTerms; k += kFragment) {
      uint32_t rights[kAcross][4];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) read(rights[j], y, first_j + j * kFragment, k);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t left[4];
        read(left, x, first_i + i * kFragment, k);
#pragma unroll
        for (int j = 0; j < 2 * kAcross; ++j) {
          multiply_add(sums[i][j], left, rights[j / 2][j % 2], rights[j / 2][j % 2 + 2],
                       std::is_same_v<S, BFloat16>);
        }
      }
    }
  }

  /// Of each [16, 8] matrix of sums, a lane has a pair in row `lane / 4`, and one 8 rows below.
  template <class Tile>
  OARLOCK_DEVICE void put(Tile& tile) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        float* to = &tile[first_i + i * 8 + lane / 4][first_j + j * 8 + lane % 4 * 2];
        const float (&own)[4] = sums[i / 2][j];
        *reinterpret_cast<Pack<float, 2>*>(to) = {{own[i % 2 * 2], own[i % 2 * 2 + 1]}};
      }
    }
  }

  int first_i;
  int first_j;
  bool has_results;
  float sums[kDown][2 * kAcross][4] = {};
};

}  // namespace

void multiply_on_tensor_cores(const Queue& queue, const Tiling& job) {
  job.out.dtype == OARLOCK_FLOAT16 ? multiply_with<TensorCoreMma<Half>>(queue, job)
                                   : multiply_with<TensorCoreMma<BFloat16>>(queue, job);
}

}  // namespace oarlock::cuda
