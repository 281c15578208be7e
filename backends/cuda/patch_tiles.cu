// Tiles of float32 and float64, by fused multiply-adds.
#include "cuda/tile_kernel.h"

namespace oarlock::cuda {
namespace {

constexpr int kPatch = 4;
/// The threads of a block lie 16 by 16, so their patches cover a square with this side.
constexpr int kCovered = 16 * kPatch;
static_assert(16 * 16 == kBlockThreads);

/// A thread has a 4 by 4 patch of sums in each of `kRepeats` by `kRepeats` such squares.
template <class T, int kRepeats>
struct Patches {
  using Stored = T;
  using Number = T;
  static constexpr int kSide = kRepeats * kCovered;
  static constexpr int kResidentBlocks = kRepeats > 1 ? 1 : 2;
  /// Adjacent threads read rows that are a patch apart.
  static constexpr int kSwizzleShift = 2;

  OARLOCK_DEVICE Patches(int rows, int columns)
      : first_i(threadIdx.x / 16 * kPatch),
        first_j(threadIdx.x % 16 * kPatch),
        has_results(first_i < rows && first_j < columns) {}

  /// The rows from `i` and the terms from `k`, as [row][term].
  template <class Slice>
  OARLOCK_DEVICE static void read(T (&values)[kPatch][kPatch], Slice& slice, int i, int k) {
#pragma unroll
    for (int line = 0; line < kPatch; ++line) {
#pragma unroll
      for (int along = 0; along < kPatch; along += Slice::kChunk) {
        const typename Slice::Chunk chunk =
            Slice::kAlongK ? slice.at(i + line, k + along) : slice.at(i + along, k + line);
#pragma unroll
        for (int e = 0; e < Slice::kChunk; ++e) {
          (Slice::kAlongK ? values[line][along + e] : values[along + e][line]) = chunk.lanes[e];
        }
      }
    }
  }

  template <class XSlice, class YSlice>
  OARLOCK_DEVICE void add(XSlice& x, YSlice& y, int terms) {
    if (!has_results) return;
    if (terms == XSlice::kTerms && kRepeats > 1) {
#pragma unroll 4
      for (int k = 0; k < XSlice::kTerms; k += kPatch) add_terms(x, y, k);
    } else {
#pragma unroll 1
      for (int k = 0; k < terms; k += kPatch) add_terms(x, y, k);
    }
  }

  template <class XSlice, class YSlice>
  OARLOCK_DEVICE void add_terms(XSlice& x, YSlice& y, int k) {
    T left[kRepeats][kPatch][kPatch];
#pragma unroll
    for (int a = 0; a < kRepeats; ++a) read(left[a], x, first_i + a * kCovered, k);
#pragma unroll
    for (int b = 0; b < kRepeats; ++b) {
      T right[kPatch][kPatch];
      read(right, y, first_j + b * kCovered, k);
#pragma unroll
      for (int term = 0; term < kPatch; ++term) {
#pragma unroll
        for (int i = 0; i < kRepeats * kPatch; ++i) {
#pragma unroll
          for (int j = 0; j < kPatch; ++j) {
            T& sum = sums[i][b].lanes[j];
            sum = std::fma(left[i / kPatch][i % kPatch][term], right[j][term], sum);
          }
        }
      }
    }
  }

  template <class Tile>
  OARLOCK_DEVICE void put(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kRepeats * kPatch; ++i) {
#pragma unroll
      for (int b = 0; b < kRepeats; ++b) {
        T* to = &tile[first_i + i / kPatch * kCovered + i % kPatch][first_j + b * kCovered];
        *reinterpret_cast<Pack<T, kPatch>*>(to) = sums[i][b];
      }
    }
  }

  int first_i;
  int first_j;
  bool has_results;
  Pack<T, kPatch> sums[kRepeats * kPatch][kRepeats] = {};
};

}  // namespace

void multiply_patches(const Queue& queue, const Tiling& job) {
  if (job.out.dtype == OARLOCK_FLOAT64) return multiply_with<Patches<double, 1>>(queue, job);
  job.side == kCovered ? multiply_with<Patches<float, 1>>(queue, job)
                       : multiply_with<Patches<float, 2>>(queue, job);
}

}  // namespace oarlock::cuda
