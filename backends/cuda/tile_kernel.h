#pragma once

#include "cuda/instructions.h"
#include "cuda/tiles.h"

// What the product kernels share: bringing slices of the operands into shared memory, and writing
// the tile of sums. Only the multiplication of two slices differs between them.
namespace oarlock::cuda {

/// A slice has this many bytes of each row's terms.
constexpr int kSliceBytes = 128;
/// One slice is multiplied while the next two are on their way.
constexpr int kStages = 3;

/// `kSide` rows of one operand's slice, in shared memory. It keeps its denser axis, so it is a
/// stack of lines along k or along i, which are moved in chunks of 16 bytes.
///
/// The chunks of a line are permuted by three bits of the line's number, from bit `kSwizzleShift`
/// up. Threads that read the same chunk of 8 such lines then meet no bank conflict.
template <class S, int kSide, bool kIsAlongK, int kSwizzleShift>
struct Slice {
  static constexpr bool kAlongK = kIsAlongK;
  static constexpr int kTerms = kSliceBytes / sizeof(S);
  static constexpr int kChunk = kPackBytes / sizeof(S);
  static constexpr int kLines = kAlongK ? kSide : kTerms;
  static constexpr int kLineChunks = (kAlongK ? kTerms : kSide) / kChunk;
  using Chunk = Pack<S, kChunk>;

  /// The chunk that starts at row `i` and term `k`.
  OARLOCK_DEVICE Chunk& at(unsigned i, unsigned k) {
    const unsigned line = kAlongK ? i : k;
    return chunks[line][(kAlongK ? k : i) / kChunk ^ (line >> kSwizzleShift & 7)];
  }

  /// Starts to copy from `corner` on. What lies past `rows` or `terms` becomes 0.
  OARLOCK_DEVICE void fetch(const Stack& matrix, const char* corner, int rows, int terms,
                            bool is_aligned) {
    constexpr unsigned kLinesAtOnce = kBlockThreads / kLineChunks;
    const unsigned along = threadIdx.x % kLineChunks * kChunk;
    const unsigned first_line = threadIdx.x / kLineChunks;
    const int64_t line_stride = kAlongK ? matrix.i_stride : matrix.j_stride;
    const int64_t stride = kAlongK ? matrix.j_stride : matrix.i_stride;
    const int left = (kAlongK ? terms : rows) - static_cast<int>(along);
    const int present = left < 0 ? 0 : left < kChunk ? left : kChunk;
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

  OARLOCK_DEVICE static void copy_elements(Chunk& to, const char* from, int64_t stride, int count) {
    Chunk chunk{};
#pragma unroll
    for (int e = 0; e < kChunk; ++e) {
      if (e < count) chunk.lanes[e] = as<S>(from + e * stride);
    }
    to = chunk;
  }

  Chunk chunks[kLines][kLineChunks];
};

/// A `Multiplier` holds a thread's sums. It has the types `Stored` and `Number`, the constants
/// `kSide`, `kSwizzleShift` and `kResidentBlocks`, and the methods `add` and `put`.
template <class Multiplier, bool kXAlongK, bool kYAlongK>
struct MultiplyTile {
  using S = typename Multiplier::Stored;
  using T = typename Multiplier::Number;
  static constexpr int kSide = Multiplier::kSide;
  static constexpr int kResidentBlocks = Multiplier::kResidentBlocks;
  static constexpr int kTerms = kSliceBytes / sizeof(S);
  /// A thread writes this many adjacent results.
  static constexpr int V = kPackBytes / sizeof(S);

  struct Stage {
    Slice<S, kSide, kXAlongK, Multiplier::kSwizzleShift> x;
    Slice<S, kSide, kYAlongK, Multiplier::kSwizzleShift> y;
  };
  /// They take the place of the stages. The padding spreads a column over the banks.
  using Sums = T[kSide][kSide + 8];
  static constexpr int kSharedBytes = kStages * sizeof(Stage);
  static_assert(sizeof(Sums) <= kSharedBytes);

  explicit MultiplyTile(const Tiling& job)
      : job(job),
        // Offsets that cut the lines may start a slice anywhere.
        is_x_aligned(job.x.has_aligned_lines(kXAlongK) &&
                     (job.offsets.data == nullptr || kXAlongK != job.cuts_depth)),
        is_y_aligned(job.y.has_aligned_lines(kYAlongK) && !(kYAlongK && job.cuts_depth)),
        is_out_aligned(job.out.has_aligned_lines(true)),
        are_partials_aligned(job.partials.has_aligned_lines(true)) {}

  OARLOCK_DEVICE void operator()() const {
    const Tile tile = job.own_tile<kSide>();
    if (tile.rows.length() <= 0) return;
    const auto rows = static_cast<int>(lesser(tile.rows.length(), kSide));
    const auto columns = static_cast<int>(lesser(tile.columns.length(), kSide));
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared_memory());
    const char* x = job.x.data + job.x.at(tile.run, tile.rows.begin, tile.terms.begin);
    const char* y = job.y.data + job.y.at(tile.run, tile.columns.begin, tile.terms.begin);

    Multiplier multiplier(rows, columns);
    // A round starts to fetch one slice, and multiplies the one that was started two rounds ago.
    constexpr int kLead = (kStages - 1) * kTerms;
    const int64_t depth = tile.terms.length();
    int stage = 0;
#pragma unroll 1
    for (int64_t left = depth; left > -kLead; left -= kTerms) {
      const bool multiplies = depth - left >= kLead;
      if (multiplies) {
        await_copies_but_the_latest();
        __syncthreads();  // which also frees the stage that the last round multiplied
      }
      if (left > 0) {
        const auto terms = static_cast<int>(lesser(left, kTerms));
        stages[stage].x.fetch(job.x, x, rows, terms, is_x_aligned);
        stages[stage].y.fetch(job.y, y, columns, terms, is_y_aligned);
        x += kTerms * job.x.j_stride;
        y += kTerms * job.y.j_stride;
      }
      commit_copies();
      stage = stage == kStages - 1 ? 0 : stage + 1;
      if (multiplies) {
        const auto terms = static_cast<int>(lesser(left + kLead, kTerms));
        multiplier.add(stages[stage].x, stages[stage].y, terms);
      }
    }
    __syncthreads();
    Sums& sums = *reinterpret_cast<Sums*>(stages);
    multiplier.put(sums);
    __syncthreads();
    write(tile, sums, rows, columns);
  }

  OARLOCK_DEVICE void write(const Tile& tile, const Sums& sums, int rows, int columns) const {
    const int j = threadIdx.x % (kSide / V) * V;
    const int first_i = threadIdx.x / (kSide / V);
    if (j >= columns) return;
    const bool is_piece = tile.marker >= 0;
    const Stack& out = is_piece ? job.partials : job.out;
    const bool is_packed = j + V <= columns && (is_piece ? are_partials_aligned : is_out_aligned);
    const bool has_input = job.input.data != nullptr && tile.run >= 0;
    const auto alpha = static_cast<T>(job.alpha);
    const auto beta = static_cast<T>(job.beta);
    const int64_t column = tile.columns.begin + j;
    T added[V] = {};
#pragma unroll 1
    for (int i = first_i; i < rows; i += kBlockThreads / (kSide / V)) {
      const int64_t row = tile.rows.begin + i;
      if (has_input && (i == first_i || job.input.i_stride != 0)) {
        const char* from = job.input.data + job.input.at(tile.run, row, column);
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if (j + v < columns) added[v] = beta * convert<T>(as<S>(from + v * job.input.j_stride));
        }
      }
      Pack<T, V> results = *reinterpret_cast<const Pack<T, V>*>(&sums[i][j]);
#pragma unroll
      for (int v = 0; v < V; ++v) {
        results.lanes[v] *= alpha;
        if (has_input) results.lanes[v] += added[v];
      }
      char* to = out.data + out.at(is_piece ? tile.marker : tile.run, row, column);
      is_piece ? store_some<T>(to, out.j_stride, results.lanes, is_packed, columns - j)
               : store_some<S>(to, out.j_stride, results.lanes, is_packed, columns - j);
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

/// It has the layouts of a product and of its two gradients. Any other is only read more slowly.
template <class Multiplier>
void multiply_with(const Queue& queue, const Tiling& job) {
  const auto run = [&](const auto& kernel) { launch_blocks(queue, job.blocks(), kernel); };
  if (!job.x.is_denser_along_j()) return run(MultiplyTile<Multiplier, false, false>(job));
  if (job.y.is_denser_along_j()) return run(MultiplyTile<Multiplier, true, true>(job));
  run(MultiplyTile<Multiplier, true, false>(job));
}

}  // namespace oarlock::cuda
