#pragma once

#include "cuda/grouped_gemm.h"
#include "cuda/instructions.h"

// The GEMM kernel: a cp.async pipeline and an epilogue, around an inner loop that is a parameter.
namespace oarlock::cuda {

/// The extent of a shared-memory tile along K, in bytes.
constexpr int kTileKBytes = 128;
/// One tile is multiplied while the next two are being loaded.
constexpr int kStages = 3;

/// `kSide` rows of one operand in shared memory. It keeps the operand's denser axis, so it consists
/// of lines along k or along i, which are moved as 16-byte vectors.
///
/// The vectors of a line are swizzled by three bits of the line's number, from bit `kSwizzleShift`
/// up. Threads that read the same vector of 8 such lines then have no bank conflict.
template <class S, int kSide, bool kIsAlongK, int kSwizzleShift>
struct SharedTile {
  static constexpr bool kAlongK = kIsAlongK;
  static constexpr int kTerms = kTileKBytes / sizeof(S);
  static constexpr int kVector = kPackBytes / sizeof(S);
  static constexpr int kLines = kAlongK ? kSide : kTerms;
  static constexpr int kLineVectors = (kAlongK ? kTerms : kSide) / kVector;
  using Vector = Pack<S, kVector>;

  /// The vector that starts at row `i` and term `k`.
  OARLOCK_DEVICE Vector& at(unsigned i, unsigned k) {
    const unsigned line = kAlongK ? i : k;
    return vectors[line][(kAlongK ? k : i) / kVector ^ (line >> kSwizzleShift & 7)];
  }

  /// Starts to copy from `corner` on. What lies past `rows` or `terms` becomes 0.
  OARLOCK_DEVICE void fetch(const Matrices& matrix, const char* corner, int rows, int terms,
                            bool is_aligned) {
    constexpr unsigned kLinesAtOnce = kBlockThreads / kLineVectors;
    const unsigned along = threadIdx.x % kLineVectors * kVector;
    const unsigned first_line = threadIdx.x / kLineVectors;
    const int64_t line_stride = kAlongK ? matrix.i_stride : matrix.j_stride;
    const int64_t stride = kAlongK ? matrix.j_stride : matrix.i_stride;
    const int left = (kAlongK ? terms : rows) - static_cast<int>(along);
    const int present = left < 0 ? 0 : left < kVector ? left : kVector;
    const auto lines = static_cast<unsigned>(kAlongK ? rows : terms);
    const auto place = [&](unsigned line) { return kAlongK ? &at(line, along) : &at(along, line); };
    const char* from = corner + first_line * line_stride;
    if (is_aligned) {
      from += along * sizeof(S);
#pragma unroll
      for (unsigned u = 0; u < kLines; u += kLinesAtOnce, from += kLinesAtOnce * line_stride) {
        const int bytes = first_line + u < lines ? present * static_cast<int>(sizeof(S)) : 0;
        start_copy(place(first_line + u), bytes > 0 ? from : corner, bytes);
      }
    } else {
      from += along * stride;
#pragma unroll 2
      for (unsigned u = 0; u < kLines; u += kLinesAtOnce, from += kLinesAtOnce * line_stride) {
        copy_elements(*place(first_line + u), from, stride, first_line + u < lines ? present : 0);
      }
    }
  }

  OARLOCK_DEVICE static void copy_elements(Vector& to, const char* from, int64_t stride,
                                           int count) {
    Vector vector{};
#pragma unroll
    for (int e = 0; e < kVector; ++e) {
      if (e < count) vector.items[e] = as<S>(from + e * stride);
    }
    to = vector;
  }

  Vector vectors[kLines][kLineVectors];
};

/// An `Mma` is the inner loop, and holds a thread's accumulators. It has the types `Stored` and
/// `Number`, the constants `kSide`, `kSwizzleShift` and `kResidentBlocks`, and the methods `add`
/// and `put`.
template <class Mma, bool kXAlongK, bool kYAlongK>
struct MultiplyTile {
  using S = typename Mma::Stored;
  using T = typename Mma::Number;
  static constexpr int kSide = Mma::kSide;
  static constexpr int kResidentBlocks = Mma::kResidentBlocks;
  static constexpr int kTerms = kTileKBytes / sizeof(S);
  /// A thread writes this many adjacent results.
  static constexpr int V = kPackBytes / sizeof(S);

  struct Stage {
    SharedTile<S, kSide, kXAlongK, Mma::kSwizzleShift> x;
    SharedTile<S, kSide, kYAlongK, Mma::kSwizzleShift> y;
  };
  /// The epilogue reuses the memory of the stages. The padding avoids bank conflicts.
  using Sums = T[kSide][kSide + 8];
  static constexpr int kSharedBytes = kStages * sizeof(Stage);
  static_assert(sizeof(Sums) <= kSharedBytes);

  explicit MultiplyTile(const Tiling& job)
      : job(job),
        // A segment may start anywhere, so lines along the segmented axis are not aligned.
        is_x_aligned(job.x.has_aligned_lines(kXAlongK) &&
                     (job.offsets.data == nullptr || kXAlongK != job.is_k_segmented)),
        is_y_aligned(job.y.has_aligned_lines(kYAlongK) && !(kYAlongK && job.is_k_segmented)),
        is_out_aligned(job.out.has_aligned_lines(true)),
        are_partials_aligned(job.partials.has_aligned_lines(true)) {}

  OARLOCK_DEVICE void operator()() const {
    const Tile tile = job.own_tile<kSide>();
    if (tile.rows.length() <= 0) return;
    const auto rows = static_cast<int>(min64(tile.rows.length(), kSide));
    const auto columns = static_cast<int>(min64(tile.columns.length(), kSide));
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared_memory());
    const char* x = job.x.data + job.x.at(tile.segment, tile.rows.begin, tile.terms.begin);
    const char* y = job.y.data + job.y.at(tile.segment, tile.columns.begin, tile.terms.begin);

    Mma mma(rows, columns);
    // Each round starts to load one tile, and multiplies the one that was started two rounds ago.
    constexpr int kLead = (kStages - 1) * kTerms;
    const int64_t depth = tile.terms.length();
    int stage = 0;
#pragma unroll 1
    for (int64_t left = depth; left > -kLead; left -= kTerms) {
      const bool multiplies = depth - left >= kLead;
      if (multiplies) {
        wait_for_all_copies_but_latest();
        __syncthreads();  // which also frees the stage that the last round multiplied
      }
      if (left > 0) {
        const auto terms = static_cast<int>(min64(left, kTerms));
        stages[stage].x.fetch(job.x, x, rows, terms, is_x_aligned);
        stages[stage].y.fetch(job.y, y, columns, terms, is_y_aligned);
        x += kTerms * job.x.j_stride;
        y += kTerms * job.y.j_stride;
      }
      commit_copies();
      stage = stage == kStages - 1 ? 0 : stage + 1;
      if (multiplies) {
        const auto terms = static_cast<int>(min64(left + kLead, kTerms));
        mma.add(stages[stage].x, stages[stage].y, terms);
      }
    }
    __syncthreads();
    Sums& sums = *reinterpret_cast<Sums*>(stages);
    mma.put(sums);
    __syncthreads();
    write(tile, sums, rows, columns);
  }

  OARLOCK_DEVICE void write(const Tile& tile, const Sums& sums, int rows, int columns) const {
    const int j = threadIdx.x % (kSide / V) * V;
    const int first_i = threadIdx.x / (kSide / V);
    if (j >= columns) return;
    const bool is_chunk = tile.chunk_id >= 0;
    const Matrices& out = is_chunk ? job.partials : job.out;
    const bool is_packed = j + V <= columns && (is_chunk ? are_partials_aligned : is_out_aligned);
    const bool has_input = job.input.data != nullptr && tile.segment >= 0;
    const auto alpha = static_cast<T>(job.alpha);
    const auto beta = static_cast<T>(job.beta);
    const int64_t column = tile.columns.begin + j;
    T added[V] = {};
#pragma unroll 1
    for (int i = first_i; i < rows; i += kBlockThreads / (kSide / V)) {
      const int64_t row = tile.rows.begin + i;
      if (has_input && (i == first_i || job.input.i_stride != 0)) {
        const char* from = job.input.data + job.input.at(tile.segment, row, column);
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if (j + v < columns) added[v] = beta * convert<T>(as<S>(from + v * job.input.j_stride));
        }
      }
      Pack<T, V> results = *reinterpret_cast<const Pack<T, V>*>(&sums[i][j]);
#pragma unroll
      for (int v = 0; v < V; ++v) {
        results.items[v] *= alpha;
        if (has_input) results.items[v] += added[v];
      }
      char* to = out.data + out.at(is_chunk ? tile.chunk_id : tile.segment, row, column);
      is_chunk ? store_some<T>(to, out.j_stride, results.items, is_packed, columns - j)
               : store_some<S>(to, out.j_stride, results.items, is_packed, columns - j);
    }
  }

  template <class To>
  OARLOCK_DEVICE static void store_some(char* to, int64_t stride, const T (&values)[V],
                                        bool is_packed, int count) {
    if (is_packed) return store_as<To>(to, values);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if (v < count) as<To>(to + v * stride) = convert<To>(values[v]);
    }
  }

  Tiling job;
  bool is_x_aligned;
  bool is_y_aligned;
  bool is_out_aligned;
  bool are_partials_aligned;
};

/// Compiled for the three layouts of a product and its gradients. The fourth is only slower.
template <class Mma>
void multiply_with(const Queue& queue, const Tiling& job) {
  const auto start = [&](const auto& kernel) { launch_blocks(queue, job.blocks(), kernel); };
  if (!job.x.is_denser_along_j()) return start(MultiplyTile<Mma, false, false>(job));
  if (job.y.is_denser_along_j()) return start(MultiplyTile<Mma, true, true>(job));
  start(MultiplyTile<Mma, true, false>(job));
}

}  // namespace oarlock::cuda
