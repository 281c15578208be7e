#include "cpu/index/elements.h"

#include <cmath>

#include "cpu/index/read_ahead.h"
#include "cpu/primitives.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kPrefetchDistance = 48;
constexpr int64_t kLongestStrip = 1024;

/// Calls `use(i, position)` until it nears one outside [0, extent), and returns how many it has
/// done. `foresee`, unless it is null, hears of each well before it is checked and used.
template <class Index, class Use, class Foresee = std::nullptr_t>
[[gnu::always_inline]] inline int64_t for_each_position(const char* index, int64_t count,
                                                        uint64_t extent, const Use& use,
                                                        const Foresee& foresee = {}) {
  const auto at = [index](int64_t i) { return int64_t{load<Index>(index + i * sizeof(Index))}; };
  int64_t i = 0;
  for (; i + kReadAhead <= count; i += kReadAhead) {
    if constexpr (!std::is_null_pointer_v<Foresee>) {
      const int64_t coming = std::min(i + kPrefetchDistance, count - kReadAhead);
#pragma GCC unroll 8
      for (int j = 0; j < kReadAhead; ++j) foresee(coming + j, at(coming + j));
    }
    int64_t positions[kReadAhead];
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) {
      positions[j] = at(i + j);
      if (static_cast<uint64_t>(positions[j]) >= extent) [[unlikely]] {
        return i;
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) use(i + j, positions[j]);
  }
  for (; i < count && static_cast<uint64_t>(at(i)) < extent; ++i) use(i, at(i));
  return i;
}

/// Addresses outside the table are made as integers, which may point anywhere.
char* address_at(const char* origin, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(reinterpret_cast<intptr_t>(origin) + offset);
}

/// The hardware is slow to follow several streams of short rows, and cannot foresee rows that lie
/// far apart.
[[gnu::always_inline]] inline void prefetch_past(const char* row, int64_t row_stride,
                                                 int64_t bytes) {
  if (row_stride <= kLongestStrip || bytes > kLongestStrip) {
    return prefetch_far(address_at(row, 2048));
  }
  for (int64_t i = 0; i < bytes + 63; i += 64) prefetch_far(address_at(row, 8 * row_stride + i));
}

/// Calls `use(offset_of)` with the cheapest function from an element's number and position to the
/// offset of its place.
template <class T, class Use>
[[gnu::always_inline]] inline auto with_addressing(const ElementGrid& grid, const Use& use) {
  const int64_t stride = grid.stride;
  const int64_t drift = grid.table.column_stride;
  return stride == sizeof(T) && drift == 0
             ? use([](int64_t, int64_t at) { return at * int64_t{sizeof(T)}; })
             : use([=](int64_t i, int64_t at) { return at * stride + i * drift; });
}

/// A function that prefetches the table's entry for a position that has not been checked yet.
[[gnu::always_inline]] inline auto prefetcher(const char* table, int64_t extent, auto offset_of) {
  return [=](int64_t i, uint64_t at) {
    prefetch_far(table + offset_of(i, std::min<uint64_t>(at, extent - 1)));
  };
}

bool has_short_rows(const ElementGrid& grid) { return grid.count > 0 && grid.count < kReadAhead; }

/// Calls `use(table, values, i, position)` for rows that are too short for any other work to be
/// spent on each. Returns the row and column at which it stopped, for a position out of range or at
/// the end.
template <class Index, class Use>
[[gnu::always_inline]] inline std::pair<int64_t, int64_t> for_short_rows(const ElementGrid& grid,
                                                                         const Use& use) {
  const char* index = grid.index.data;
  char* values = grid.values.data;
  char* table = grid.table.data;
  const auto extent = static_cast<uint64_t>(grid.extent);
  for (int64_t r = 0; r < grid.rows; ++r) {
    prefetch_far(address_at(index, kStreamAhead));
    prefetch_far(address_at(table, std::max(kStreamAhead, 16 * grid.table.row_stride)));
#pragma GCC unroll 7
    for (int64_t i = 0; i < kReadAhead - 1; ++i) {
      const int64_t at = load<Index>(index + i * sizeof(Index));
      if (static_cast<uint64_t>(at) >= extent) [[unlikely]]
        return {r, i};
      use(table, values, i, at);
      if (i + 1 == grid.count) break;
    }
    index = address_at(index, grid.index.row_stride);
    values = address_at(values, grid.values.row_stride);
    table = address_at(table, grid.table.row_stride);
  }
  return {grid.rows, 0};
}

template <class T, class Index>
bool gather_as(const ElementGrid& whole) {
  return with_addressing<T>(whole, [&](const auto offset_of) {
    const ElementGrid grid = whole;
    if (has_short_rows(grid)) {
      return for_short_rows<Index>(grid, [=](const char* table, char* out, int64_t i, int64_t at) {
               store(out + i * sizeof(T), load<T>(table + offset_of(i, at)));
             }).first == grid.rows;
    }
    const char* index = grid.index.data;
    const char* table = grid.table.data;
    char* out = grid.values.data;
    const bool is_far = grid.count > kPrefetchDistance && grid.extent * grid.stride > 6 * kFarBytes;
    for (int64_t r = 0; r < grid.rows; ++r) {
      prefetch_past(index, grid.index.row_stride, grid.count * sizeof(Index));
      prefetch_past(out, grid.values.row_stride, grid.count * sizeof(T));
      const auto move = [=](int64_t i, int64_t at) {
        store(out + i * sizeof(T), load<T>(table + offset_of(i, at)));
      };
      const auto foresee = prefetcher(table, grid.extent, offset_of);
      const int64_t done =
          is_far ? for_each_position<Index>(index, grid.count, grid.extent, move, foresee)
                 : for_each_position<Index>(index, grid.count, grid.extent, move);
      if (done < grid.count) return false;
      index = address_at(index, grid.index.row_stride);
      table = address_at(table, grid.table.row_stride);
      out = address_at(out, grid.values.row_stride);
    }
    return true;
  });
}

/// One row from element `i` on, for a share of the places, or with positions that wrap or are
/// skipped. What is not this thread's lands in bins, since a branch on it could not be predicted.
template <class T, class Value, class Index, class Apply>
[[gnu::noinline]] void update_with_bins(const ElementGrid& grid, int64_t r, int64_t i,
                                        const Share share, const Apply& apply) {
  const char* index = grid.index.row(r);
  const char* values = grid.values.row(r);
  char* table = grid.table.row(r);
  T bins[kReadAhead] = {};
  const auto bins_at = reinterpret_cast<intptr_t>(bins) - reinterpret_cast<intptr_t>(table);
  const auto place_of = [=, stride = grid.stride, drift = grid.table.column_stride](int64_t i,
                                                                                    int64_t at) {
    const auto mine = -static_cast<int64_t>(static_cast<uint64_t>(at) - share.first <
                                            static_cast<uint64_t>(share.places));
    const int64_t bin = bins_at + (i & (kReadAhead - 1)) * int64_t{sizeof(T)};
    return address_at(table, (((at & mine) * stride + i * drift) & mine) | (bin & ~mine));
  };
  const auto update = [=](int64_t i, int64_t at) {
    apply(place_of(i, at), values + i * sizeof(Value));
  };
  if (i == 0) {
    i = for_each_position<Index>(index, grid.count, grid.extent, update,
                                 [=](int64_t i, int64_t at) { prefetch_far(place_of(i, at)); });
  }
  for (const int64_t wrap = grid.wrap ? grid.extent : 0; i < grid.count; ++i) {
    const auto wrapped = [=](int64_t i) {
      const int64_t at = load<Index>(index + i * sizeof(Index));
      return at + ((at >> 63) & wrap);
    };
    if (const int64_t coming = i + kPrefetchDistance; share.is_far && coming < grid.count) {
      prefetch_far(place_of(coming, wrapped(coming)));
    }
    const int64_t at = wrapped(i);
    if (!grid.skip && (at < 0 || at >= grid.extent)) throw BadIndex();
    update(i, at);
  }
}

/// Calls `apply(place, value)` with the two addresses for each element, in order.
template <class T, class Value, class Index, class Apply>
void for_each_place(const ElementGrid& whole, const Share& share, const Apply& apply) {
  const bool is_plain = share.places == whole.extent;
  const bool is_far = share.is_far && whole.count > kPrefetchDistance;
  with_addressing<T>(whole, [&](const auto offset_of) {
    const ElementGrid grid = whole;
    int64_t r = 0;
    if (is_plain && has_short_rows(grid)) {
      const auto [row, done] =
          for_short_rows<Index>(grid, [=](char* table, const char* values, int64_t i, int64_t at) {
            apply(table + offset_of(i, at), values + i * sizeof(Value));
          });
      if (row == grid.rows) return;
      update_with_bins<T, Value, Index>(whole, row, done, share, apply);
      r = row + 1;
    }
    const char* index = address_at(grid.index.data, r * grid.index.row_stride);
    const char* values = address_at(grid.values.data, r * grid.values.row_stride);
    char* table = address_at(grid.table.data, r * grid.table.row_stride);
    for (; r < grid.rows; ++r) {
      prefetch_past(index, grid.index.row_stride, grid.count * sizeof(Index));
      prefetch_past(values, grid.values.row_stride, grid.count * sizeof(Value));
      const auto update = [=](int64_t i, int64_t at) {
        apply(table + offset_of(i, at), values + i * sizeof(Value));
      };
      const auto foresee = prefetcher(table, grid.extent, offset_of);
      const int64_t done =
          !is_plain ? 0
          : is_far  ? for_each_position<Index>(index, grid.count, grid.extent, update, foresee)
                    : for_each_position<Index>(index, grid.count, grid.extent, update);
      if (done < grid.count) [[unlikely]] {
        update_with_bins<T, Value, Index>(whole, r, done, share, apply);
      }
      index = address_at(index, grid.index.row_stride);
      values = address_at(values, grid.values.row_stride);
      table = address_at(table, grid.table.row_stride);
    }
  });
}

template <class T, class Value, class Apply>
void with_index_type(const ElementGrid& grid, const Share& share, const Apply& apply) {
  grid.index.dtype == OARLOCK_INT64 ? for_each_place<T, Value, int64_t>(grid, share, apply)
                                    : for_each_place<T, Value, int32_t>(grid, share, apply);
}

template <OarlockReduce kReduce, class T>
T combined(T kept, T next) {
  if constexpr (kReduce == OARLOCK_SUM) return kept + next;
  if constexpr (kReduce == OARLOCK_PROD) return kept * next;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(next)) return next;
  }
  // In this form the comparison is one instruction, and it keeps a NaN that is already there.
  if constexpr (kReduce == OARLOCK_MAX) return next > kept ? next : kept;
  if constexpr (kReduce == OARLOCK_MIN) return next < kept ? next : kept;
  return next;
}

template <OarlockReduce kReduce, class T, class Value = T>
void scatter_as(const ElementGrid& grid, const Share& share) {
  with_index_type<T, Value>(grid, share, [](char* place, const char* value) {
    store(place, combined<kReduce>(load<T>(place), static_cast<T>(load<Value>(value))));
  });
}

using Scatter = void (*)(const ElementGrid&, const Share&);

template <OarlockReduce kReduce>
Scatter find_scatter(DType table, DType values) {
  if constexpr (kReduce == OARLOCK_SUM || kReduce == OARLOCK_PROD) {
    if (table == OARLOCK_FLOAT64 && values == OARLOCK_FLOAT32) {
      return scatter_as<kReduce, double, float>;
    }
  }
  if (table != values) return nullptr;
  if (table == OARLOCK_FLOAT32) return scatter_as<kReduce, float>;
  if (table == OARLOCK_FLOAT64) return scatter_as<kReduce, double>;
  if (table == OARLOCK_INT32) return scatter_as<kReduce, int32_t>;
  return table == OARLOCK_INT64 ? scatter_as<kReduce, int64_t> : nullptr;
}

/// What `choose` gives for the unsigned type of that size.
template <class Choose>
auto by_size(DType dtype, const Choose& choose) {
  const int64_t size = size_of(dtype);
  return size == 4   ? choose(uint32_t{})
         : size == 8 ? choose(uint64_t{})
         : size == 2 ? choose(uint16_t{})
                     : choose(uint8_t{});
}

}  // namespace

bool gather_elements(const ElementGrid& grid) {
  return by_size(grid.table.dtype, [&]<class T>(T) {
    return grid.index.dtype == OARLOCK_INT64 ? gather_as<T, int64_t> : gather_as<T, int32_t>;
  })(grid);
}

bool scatter_elements(const ElementGrid& grid, OarlockReduce reduce, const Share& share) {
  const DType table = grid.table.dtype;
  const DType values = grid.values.dtype;
  const Scatter kernel =
      reduce == OARLOCK_ASSIGN
          ? by_size(values, []<class T>(T) -> Scatter { return scatter_as<OARLOCK_ASSIGN, T>; })
      : reduce == OARLOCK_PROD ? find_scatter<OARLOCK_PROD>(table, values)
      : reduce == OARLOCK_MAX  ? find_scatter<OARLOCK_MAX>(table, values)
      : reduce == OARLOCK_MIN  ? find_scatter<OARLOCK_MIN>(table, values)
                               : find_scatter<OARLOCK_SUM>(table, values);
  if (kernel != nullptr) kernel(grid, share);
  return kernel != nullptr;
}

void count_elements(const ElementGrid& grid) {
  with_index_type<uint32_t, char>(grid, {0, grid.extent, false}, [](char* place, const char*) {
    store(place, load<uint32_t>(place) + 1);
  });
}

}  // namespace oarlock::cpu
