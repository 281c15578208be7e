#include "cpu/index/elements.h"

#include <cmath>

#include "cpu/index/read_ahead.h"
#include "cpu/primitives.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kPrefetchDistance = 48;
constexpr int64_t kMaxStrip = 1024;

/// Calls `use(i, position)` until it nears a position outside [0, extent), and returns how many it
/// has done. `prefetch`, if given, is called for each position well ahead of that, unchecked.
template <class Index, class Use, class Prefetch = std::nullptr_t>
[[gnu::always_inline]] inline int64_t for_each_position(const char* index, int64_t count,
                                                        uint64_t extent, const Use& use,
                                                        const Prefetch& prefetch = {}) {
  const auto at = [index](int64_t i) { return int64_t{load<Index>(index + i * sizeof(Index))}; };
  int64_t i = 0;
  for (; i + kReadAhead <= count; i += kReadAhead) {
    if constexpr (!std::is_null_pointer_v<Prefetch>) {
      const int64_t coming = std::min(i + kPrefetchDistance, count - kReadAhead);
#pragma GCC unroll 8
      for (int j = 0; j < kReadAhead; ++j) prefetch(coming + j, at(coming + j));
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

/// Adds as integers, since pointer arithmetic may not leave the table.
char* address_at(const char* origin, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(reinterpret_cast<intptr_t>(origin) + offset);
}

/// Prefetches past a row. The hardware prefetcher is slow to follow several streams of short rows,
/// and misses rows with a long stride.
[[gnu::always_inline]] inline void prefetch_past(const char* row, int64_t row_stride,
                                                 int64_t bytes) {
  if (row_stride <= kMaxStrip || bytes > kMaxStrip) {
    return prefetch_l2(address_at(row, 2048));
  }
  for (int64_t i = 0; i < bytes + 63; i += 64) prefetch_l2(address_at(row, 8 * row_stride + i));
}

/// Calls `use(offset_of)` with the cheapest function from an element's column and position to its
/// byte offset in the table.
template <class T, class Use>
[[gnu::always_inline]] inline auto with_addressing(const ElementGrid& grid, const Use& use) {
  const int64_t stride = grid.stride;
  const int64_t column_stride = grid.table.column_stride;
  return stride == sizeof(T) && column_stride == 0
             ? use([](int64_t, int64_t at) { return at * int64_t{sizeof(T)}; })
             : use([=](int64_t i, int64_t at) { return at * stride + i * column_stride; });
}

/// A function that prefetches the table's entry for a position that has not been checked yet.
[[gnu::always_inline]] inline auto prefetcher(const char* table, int64_t extent, auto offset_of) {
  return [=](int64_t i, uint64_t at) {
    prefetch_l2(table + offset_of(i, std::min<uint64_t>(at, extent - 1)));
  };
}

bool has_short_rows(const ElementGrid& grid) { return grid.count > 0 && grid.count < kReadAhead; }

/// Calls `use(table, values, i, position)` for rows that are too short to pay for any set-up.
/// Returns the row and column of the first position out of range, or else {rows, 0}.
template <class Index, class Use>
[[gnu::always_inline]] inline std::pair<int64_t, int64_t> for_short_rows(const ElementGrid& grid,
                                                                         const Use& use) {
  const char* index = grid.index.data;
  char* values = grid.values.data;
  char* table = grid.table.data;
  const auto extent = static_cast<uint64_t>(grid.extent);
  for (int64_t r = 0; r < grid.rows; ++r) {
    prefetch_l2(address_at(index, kStreamAhead));
    prefetch_l2(address_at(table, std::max(kStreamAhead, 16 * grid.table.row_stride)));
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
    const bool prefetches =
        grid.count > kPrefetchDistance && grid.extent * grid.stride > 6 * kL2Bytes;
    for (int64_t r = 0; r < grid.rows; ++r) {
      prefetch_past(index, grid.index.row_stride, grid.count * sizeof(Index));
      prefetch_past(out, grid.values.row_stride, grid.count * sizeof(T));
      const auto move = [=](int64_t i, int64_t at) {
        store(out + i * sizeof(T), load<T>(table + offset_of(i, at)));
      };
      const auto prefetch = prefetcher(table, grid.extent, offset_of);
      const int64_t done =
          prefetches ? for_each_position<Index>(index, grid.count, grid.extent, move, prefetch)
                     : for_each_position<Index>(index, grid.count, grid.extent, move);
      if (done < grid.count) return false;
      index = address_at(index, grid.index.row_stride);
      table = address_at(table, grid.table.row_stride);
      out = address_at(out, grid.values.row_stride);
    }
    return true;
  });
}

/// The general path for one row, from element `i` on: the thread may own only part of the table,
/// and positions may wrap or be skipped. An update that does not belong here goes to a dummy, since
/// a branch on that could not be predicted.
template <class T, class Value, class Index, class Apply>
[[gnu::noinline]] void update_with_dummies(const ElementGrid& grid, int64_t r, int64_t i,
                                           const OwnedRange owned, const Apply& apply) {
  const char* index = grid.index.row(r);
  const char* values = grid.values.row(r);
  char* table = grid.table.row(r);
  T dummies[kReadAhead] = {};
  const auto dummies_at = reinterpret_cast<intptr_t>(dummies) - reinterpret_cast<intptr_t>(table);
  const auto destination_of = [=, stride = grid.stride, column_stride = grid.table.column_stride](
                                  int64_t i, int64_t at) {
    const auto is_owned = -static_cast<int64_t>(static_cast<uint64_t>(at) - owned.first <
                                                static_cast<uint64_t>(owned.count));
    const int64_t dummy = dummies_at + (i & (kReadAhead - 1)) * int64_t{sizeof(T)};
    return address_at(
        table, (((at & is_owned) * stride + i * column_stride) & is_owned) | (dummy & ~is_owned));
  };
  const auto update = [=](int64_t i, int64_t at) {
    apply(destination_of(i, at), values + i * sizeof(Value));
  };
  if (i == 0) {
    i = for_each_position<Index>(
        index, grid.count, grid.extent, update,
        [=](int64_t i, int64_t at) { prefetch_l2(destination_of(i, at)); });
  }
  for (const int64_t wrap = grid.wrap ? grid.extent : 0; i < grid.count; ++i) {
    const auto wrapped = [=](int64_t i) {
      const int64_t at = load<Index>(index + i * sizeof(Index));
      return at + ((at >> 63) & wrap);
    };
    if (const int64_t coming = i + kPrefetchDistance; owned.prefetches && coming < grid.count) {
      prefetch_l2(destination_of(coming, wrapped(coming)));
    }
    const int64_t at = wrapped(i);
    if (!grid.skip && (at < 0 || at >= grid.extent)) throw BadIndex();
    update(i, at);
  }
}

/// Calls `apply(destination, value)` with the two addresses of each element, in order.
template <class T, class Value, class Index, class Apply>
void for_each_destination(const ElementGrid& whole, const OwnedRange& owned, const Apply& apply) {
  const bool is_plain = owned.count == whole.extent;
  const bool prefetches = owned.prefetches && whole.count > kPrefetchDistance;
  with_addressing<T>(whole, [&](const auto offset_of) {
    const ElementGrid grid = whole;
    int64_t r = 0;
    if (is_plain && has_short_rows(grid)) {
      const auto [row, done] =
          for_short_rows<Index>(grid, [=](char* table, const char* values, int64_t i, int64_t at) {
            apply(table + offset_of(i, at), values + i * sizeof(Value));
          });
      if (row == grid.rows) return;
      update_with_dummies<T, Value, Index>(whole, row, done, owned, apply);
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
      const auto prefetch = prefetcher(table, grid.extent, offset_of);
      const int64_t done =
          !is_plain    ? 0
          : prefetches ? for_each_position<Index>(index, grid.count, grid.extent, update, prefetch)
                       : for_each_position<Index>(index, grid.count, grid.extent, update);
      if (done < grid.count) [[unlikely]] {
        update_with_dummies<T, Value, Index>(whole, r, done, owned, apply);
      }
      index = address_at(index, grid.index.row_stride);
      values = address_at(values, grid.values.row_stride);
      table = address_at(table, grid.table.row_stride);
    }
  });
}

template <class T, class Value, class Apply>
void with_index_type(const ElementGrid& grid, const OwnedRange& owned, const Apply& apply) {
  grid.index.dtype == OARLOCK_INT64 ? for_each_destination<T, Value, int64_t>(grid, owned, apply)
                                    : for_each_destination<T, Value, int32_t>(grid, owned, apply);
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
void scatter_as(const ElementGrid& grid, const OwnedRange& owned) {
  with_index_type<T, Value>(grid, owned, [](char* destination, const char* value) {
    store(destination, combined<kReduce>(load<T>(destination), static_cast<T>(load<Value>(value))));
  });
}

using Scatter = void (*)(const ElementGrid&, const OwnedRange&);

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

}  // namespace

bool gather_elements(const ElementGrid& grid) {
  return by_size(grid.table.dtype, [&]<class T>(T) {
    return grid.index.dtype == OARLOCK_INT64 ? gather_as<T, int64_t> : gather_as<T, int32_t>;
  })(grid);
}

bool scatter_elements(const ElementGrid& grid, OarlockReduce reduce, const OwnedRange& owned) {
  const DType table = grid.table.dtype;
  const DType values = grid.values.dtype;
  const Scatter kernel =
      reduce == OARLOCK_ASSIGN
          ? by_size(values, []<class T>(T) -> Scatter { return scatter_as<OARLOCK_ASSIGN, T>; })
      : reduce == OARLOCK_PROD ? find_scatter<OARLOCK_PROD>(table, values)
      : reduce == OARLOCK_MAX  ? find_scatter<OARLOCK_MAX>(table, values)
      : reduce == OARLOCK_MIN  ? find_scatter<OARLOCK_MIN>(table, values)
                               : find_scatter<OARLOCK_SUM>(table, values);
  if (kernel != nullptr) kernel(grid, owned);
  return kernel != nullptr;
}

void count_elements(const ElementGrid& grid) {
  with_index_type<uint32_t, char>(
      grid, {0, grid.extent, false},
      [](char* destination, const char*) { store(destination, load<uint32_t>(destination) + 1); });
}

}  // namespace oarlock::cpu
