#pragma once

#include <utility>

#include "cpu/layout/rows.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {

/// A loop nest cut into two-dimensional tiles. The columns follow the innermost loop. The rows
/// follow the loop along which a transposed operand is dense, or else the next loop. If that makes
/// tiny tiles, the rows follow a longer loop, and the short loops repeat each tile while it is in
/// the cache.
///
/// With a capacity of 1024, loops of [100, 300] give tiles of 3 x 300, or of 32 x 32 if an operand
/// is transposed.
template <int N>
class Tiles {
 public:
  struct Tile {
    typename LoopNest<N>::Offsets offsets;
    int64_t rows;
    int64_t columns;
    int64_t first_column = 0;
  };

  /// A tile has at most `capacity` elements.
  Tiles(const LoopNest<N>& nest, int64_t capacity) : outer_(nest) {
    columns_ = outer_.take_inner();
    const int across = transposed_loop();
    rows_ = outer_.take(across >= 0 ? across : outer_.rank() - 1);
    const bool transposes = !lengthen_rows() && across >= 0;
    const int64_t least_rows = transposes ? std::min({rows_.extent, kTransposedRows, capacity}) : 1;
    tile_columns_ = std::min(columns_.extent, capacity / least_rows);
    tile_rows_ = std::min(rows_.extent, capacity / tile_columns_);
    if (repeats_.rank() > 0) {
      tile_rows_ = std::min(
          tile_rows_, std::max(kMinRepeatedRows, capacity / (tile_columns_ * repeats_.count())));
    }
  }

  Rows rows_of(const Tile& tile, int operand, char* data, DType dtype) const {
    return {data + tile.offsets[operand], dtype, rows_.stride[operand], columns_.stride[operand]};
  }
  const Axis<N>& rows() const { return rows_; }
  const Axis<N>& columns() const { return columns_; }

  /// Calls `body(tile)` for each, in parallel. One element costs as much as `element_bytes`.
  template <class Body>
  void run(const OarlockCall& call, int64_t element_bytes, const Body& body) const {
    const int64_t repeats = repeats_.count();
    if (outer_.rank() == 0 && repeats == 1 && tile_rows_ == rows_.extent &&
        tile_columns_ == columns_.extent) {
      return body(Tile{{}, tile_rows_, tile_columns_});
    }
    const int64_t across = ceil_div(columns_.extent, tile_columns_);
    const int64_t down = ceil_div(rows_.extent, tile_rows_);
    const int64_t tile_bytes = repeats * (tile_rows_ * tile_columns_ * element_bytes + 256);
    parallel_each(call, outer_.count() * down * across, tile_bytes, [&](int64_t i) {
      const int64_t column = i % across * tile_columns_;
      const int64_t row = i / across % down * tile_rows_;
      Tile tile{outer_.at(i / across / down), std::min(tile_rows_, rows_.extent - row),
                std::min(tile_columns_, columns_.extent - column), column};
      for (int k = 0; k < N; ++k) {
        tile.offsets[k] += row * rows_.stride[k] + column * columns_.stride[k];
      }
      for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        Tile moved = tile;
        const auto offsets = repeats_.at(repeat);
        for (int k = 0; k < N; ++k) moved.offsets[k] += offsets[k];
        body(moved);
      }
    });
  }

 private:
  static constexpr int64_t kTransposedRows = 32;
  static constexpr int64_t kTinyTile = 48;
  static constexpr int64_t kMinRepeatedRows = 128;

  /// If tiles would be tiny, makes the rows follow a longer loop. Returns whether it did.
  bool lengthen_rows() {
    if (outer_.rank() <= 0 || rows_.extent * columns_.extent >= kTinyTile) return false;
    int longer = outer_.rank() - 1;
    int64_t inside = rows_.extent * columns_.extent;
    while (longer > 0 && outer_[longer].extent < 4 * rows_.extent &&
           inside * outer_[longer].extent < 8 * kTinyTile) {
      inside *= outer_[longer--].extent;
    }
    if (outer_[longer].extent < 4 * rows_.extent) return false;
    while (outer_.rank() > longer + 1) repeats_.push(outer_.take(longer + 1));
    repeats_.push(std::exchange(rows_, outer_.take_inner()));
    return true;
  }

  /// The loop along which some input is denser than along the columns, or -1.
  int transposed_loop() const {
    for (int k = 1; k < N; ++k) {
      int best = -1;
      int64_t shortest = std::abs(columns_.stride[k]);
      for (int i = 0; i < outer_.rank(); ++i) {
        const int64_t stride = std::abs(outer_[i].stride[k]);
        if (stride != 0 && stride < shortest) best = i, shortest = stride;
      }
      if (best >= 0) return best;
    }
    return -1;
  }

  LoopNest<N> outer_;
  LoopNest<N> repeats_;
  Axis<N> rows_;
  Axis<N> columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
};

}  // namespace oarlock::cpu
