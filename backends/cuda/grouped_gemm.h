#pragma once

#include "cuda/chunking.h"
#include "cuda/elements.h"

// A grouped GEMM, for segments whose offsets are on the device, for batches of small products, and
// for those that cuBLASLt refuses. Each block computes one square output tile; this file maps
// blocks to tiles.
namespace oarlock::cuda {

/// A matrix for each segment. One that all segments share has a `segment_stride` of 0.
struct Matrices : Operand {
  Matrices() = default;
  Matrices(const OarlockView& view, int segment_axis, int i_axis, int j_axis)
      : Operand(view),
        segment_stride(segment_axis < 0 ? 0 : byte_stride(view, segment_axis)),
        i_stride(i_axis < 0 ? 0 : byte_stride(view, i_axis)),
        j_stride(byte_stride(view, j_axis)) {}

  OARLOCK_DEVICE int64_t at(int64_t g, int64_t i, int64_t j) const {
    return g * segment_stride + i * i_stride + j * j_stride;
  }
  bool is_denser_along_j() const { return std::abs(j_stride) <= std::abs(i_stride); }
  /// Whether every line along that axis is dense, and starts at a multiple of 16 bytes.
  bool has_aligned_lines(bool along_j) const {
    const uint64_t bits =
        reinterpret_cast<uint64_t>(data) | segment_stride | (along_j ? i_stride : j_stride);
    return (along_j ? j_stride : i_stride) == size && bits % kPackBytes == 0;
  }

  int64_t segment_stride = 0;
  int64_t i_stride = 0;
  int64_t j_stride = 0;
};

/// out[i, j] = beta * input[i, j] + alpha * the sum of x[i, k] * y[j, k].
struct MatrixProduct {
  Matrices out;
  Matrices input;
  Matrices x;
  Matrices y;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  double alpha = 1;
  double beta = 1;
  /// If present, they divide the rows into segments or, with `is_k_segmented`, the K axis. Without
  /// them, each segment is a whole member of a batch.
  Operand offsets{};
  int64_t segments = 1;
  bool is_k_segmented = false;

  OARLOCK_HOST_DEVICE bool is_row_segmented() const {
    return offsets.data != nullptr && !is_k_segmented;
  }
};

/// A block's work. Its spans may go on past the tile.
struct Tile {
  /// -1 for the rows past the last offset, which have no terms.
  int64_t segment;
  Span rows;
  Span columns;
  Span terms;
  /// The chunk id under split-K, and otherwise -1.
  int64_t chunk_id = -1;
};

struct Tiling : MatrixProduct {
  Tiling(const MatrixProduct& product, int side);

  int64_t blocks() const {
    const int64_t down = row_tiles.value();
    return column_tiles.value() * (offsets.data == nullptr ? down * segments
                                   : is_k_segmented        ? down * (id_count + segments)
                                                           : down + segments + 1);
  }

  OARLOCK_DEVICE Span span_of(int64_t segment) const {
    return {entry(offsets, segment), entry(offsets, segment + 1)};
  }

  /// It has no rows if the block has no work.
  template <int kSide>
  OARLOCK_DEVICE Tile own_tile() const {
    const DivMod block = column_tiles.divmod(int64_t{blockIdx.x});
    const int64_t number = block.quotient;
    const Span across{block.remainder * kSide, columns};
    if (!is_row_segmented()) {
      const DivMod tile = row_tiles.divmod(number);
      const Span down{tile.remainder * kSide, rows};
      if (is_k_segmented) return tile_of_k_range(tile.quotient, down, across);
      return {tile.quotient, down, across, {0, depth}};
    }
    // Segment g starts at tile offsets[g] / kSide + g, which leaves it enough without a prefix sum.
    const auto first_tile = [&](int64_t g) { return entry(offsets, g) / kSide + g; };
    const int64_t segment =
        first_where(segments, [&](int64_t g) { return first_tile(g + 1) > number; });
    const int64_t first_row = entry(offsets, segment) + (number - first_tile(segment)) * kSide;
    if (segment == segments) return {-1, {first_row, rows}, across, {0, 0}};
    return {segment, {first_row, entry(offsets, segment + 1)}, across, {0, depth}};
  }

  /// The chunk ids come first among the items, and then the segments.
  OARLOCK_DEVICE Tile tile_of_k_range(int64_t item, Span down, Span across) const {
    if (item >= id_count) {
      const Span terms = span_of(item - id_count);
      return {item - id_count, chunking.splits(terms) ? Span{} : down, across, terms};
    }
    const int64_t segment = group_of_slot(offsets, segments, item << chunking.shift);
    const Span terms = segment < 0 ? Span{} : chunking.chunk(span_of(segment), item);
    return {segment, terms.length() > 0 ? down : Span{}, across, terms, item};
  }

  int side;
  FastDivisor row_tiles;
  FastDivisor column_tiles;
  /// Split-K, for `is_k_segmented`: a few long segments would leave most of the GPU idle.
  Chunking chunking{0};
  int64_t id_count = 0;
  /// The partial sums of split-K, as [chunk id, row, column] in the compute type.
  Matrices partials;
};

/// For float32 and float64, with a side of 64 or, for float32, of 128.
void multiply_on_cuda_cores(const Queue& queue, const Tiling& job);
/// For float16 and bfloat16, with a side of 128.
void multiply_on_tensor_cores(const Queue& queue, const Tiling& job);

/// After the product, computes again those of its elements that are not finite.
void repair_overflow(const Queue& queue, const MatrixProduct& product);

}  // namespace oarlock::cuda
