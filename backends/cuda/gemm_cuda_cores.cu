// The GEMM inner loop for float32 and float64, by fused multiply-adds on the CUDA cores.
#include "cuda/gemm_kernel.h"

namespace oarlock::cuda {
namespace {

constexpr int kThreadTile = 4;
/// A block is 16 by 16 threads, so their tiles cover a square with this side.
constexpr int kSquare = 16 * kThreadTile;
static_assert(16 * 16 == kBlockThreads);

/// A thread has a 4 by 4 tile of accumulators in each of `kRepeats` by `kRepeats` such squares.
template <class T, int kRepeats>
struct SimtMma {
  using Stored = T;
  using Number = T;
  static constexpr int kSide = kRepeats * kSquare;
  static constexpr int kResidentBlocks = kRepeats > 1 ? 1 : 2;
  /// Adjacent threads read rows that are 4 apart.
  static constexpr int kSwizzleShift = 2;

  OARLOCK_DEVICE SimtMma(int rows, int columns)
      : first_i(threadIdx.x / 16 * kThreadTile),
        first_j(threadIdx.x % 16 * kThreadTile),
        has_results(first_i < rows && first_j < columns) {}

  /// The rows from `i` and the terms from `k`, as [row][term].
  template <class SharedTile>
  OARLOCK_DEVICE static void read(T (&values)[kThreadTile][kThreadTile], SharedTile& tile, int i,
                                  int k) {
#pragma unroll
    for (int line = 0; line < kThreadTile; ++line) {
#pragma unroll
      for (int along = 0; along < kThreadTile; along += SharedTile::kVector) {
        const typename SharedTile::Vector vector =
            SharedTile::kAlongK ? tile.at(i + line, k + along) : tile.at(i + along, k + line);
#pragma unroll
        for (int e = 0; e < SharedTile::kVector; ++e) {
          (SharedTile::kAlongK ? values[line][along + e] : values[along + e][line]) =
              vector.items[e];
        }
      }
    }
  }

  template <class XTile, class YTile>
  OARLOCK_DEVICE void add(XTile& x, YTile& y, int terms) {
    if (!has_results) return;
    if (terms == XTile::kTerms && kRepeats > 1) {
#pragma unroll 4
      for (int k = 0; k < XTile::kTerms; k += kThreadTile) add_terms(x, y, k);
    } else {
#pragma unroll 1
      for (int k = 0; k < terms; k += kThreadTile) add_terms(x, y, k);
    }
  }

  template <class XTile, class YTile>
  OARLOCK_DEVICE void add_terms(XTile& x, YTile& y, int k) {
    T left[kRepeats][kThreadTile][kThreadTile];
#pragma unroll
    for (int a = 0; a < kRepeats; ++a) read(left[a], x, first_i + a * kSquare, k);
#pragma unroll
    for (int b = 0; b < kRepeats; ++b) {
      T right[kThreadTile][kThreadTile];
      read(right, y, first_j + b * kSquare, k);
#pragma unroll
      for (int term = 0; term < kThreadTile; ++term) {
#pragma unroll
        for (int i = 0; i < kRepeats * kThreadTile; ++i) {
#pragma unroll
          for (int j = 0; j < kThreadTile; ++j) {
            T& sum = sums[i][b].items[j];
            sum = std::fma(left[i / kThreadTile][i % kThreadTile][term], right[j][term], sum);
          }
        }
      }
    }
  }

  template <class Tile>
  OARLOCK_DEVICE void put(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kRepeats * kThreadTile; ++i) {
#pragma unroll
      for (int b = 0; b < kRepeats; ++b) {
        T* to = &tile[first_i + i / kThreadTile * kSquare + i % kThreadTile][first_j + b * kSquare];
        *reinterpret_cast<Pack<T, kThreadTile>*>(to) = sums[i][b];
      }
    }
  }

  int first_i;
  int first_j;
  bool has_results;
  Pack<T, kThreadTile> sums[kRepeats * kThreadTile][kRepeats] = {};
};

}  // namespace

void multiply_on_cuda_cores(const Queue& queue, const Tiling& job) {
  if (job.out.dtype == OARLOCK_FLOAT64) return multiply_with<SimtMma<double, 1>>(queue, job);
  job.side == kSquare ? multiply_with<SimtMma<float, 1>>(queue, job)
                      : multiply_with<SimtMma<float, 2>>(queue, job);
}

}  // namespace oarlock::cuda
