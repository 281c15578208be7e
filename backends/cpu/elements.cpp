#include "cpu/elements.h"

#include <cmath>

#include "cpu/read_ahead.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kPrefetchDistance = 64;

/// `foresee`, unless it is null, hears of each position well before it is checked and used.
template <class Index, class Use, class Foresee>
int64_t for_each_position(const ElementRun run, const Use use, const Foresee foresee) {
  int64_t i = 0;
  for (; i + kReadAhead <= run.count; i += kReadAhead) {
    if constexpr (!std::is_null_pointer_v<Foresee>) {
      const char* coming =
          run.index + std::min(i + kPrefetchDistance, run.count - kReadAhead) * sizeof(Index);
#pragma GCC unroll 8
      for (int j = 0; j < kReadAhead; ++j) foresee(load<Index>(coming + j * sizeof(Index)));
    }
    uint64_t positions[kReadAhead];
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) {
      positions[j] = int64_t{load<Index>(run.index + (i + j) * sizeof(Index))};
      if (positions[j] >= static_cast<uint64_t>(run.extent)) [[unlikely]] {
        return i;
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) use(i + j, j, static_cast<int64_t>(positions[j]));
  }
  for (; i < run.count; ++i) {
    const int64_t position = load<Index>(run.index + i * sizeof(Index));
    if (position < 0 || position >= run.extent) break;
    use(i, 0, position);
  }
  return i;
}

template <class Use, class Foresee = std::nullptr_t>
int64_t with_index_type(const ElementRun& run, const Use& use, const Foresee& foresee = {}) {
  return run.index_type == OARLOCK_INT64 ? for_each_position<int64_t>(run, use, foresee)
                                         : for_each_position<int32_t>(run, use, foresee);
}

/// Addresses outside the table are made as integers, which may point anywhere.
char* address_at(const char* origin, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(reinterpret_cast<intptr_t>(origin) + offset);
}

template <class T>
int64_t gather_as(const ElementRun& run, char* out, int64_t drift) {
  const char* table = run.table;
  const int64_t stride = run.stride;
  if (stride == sizeof(T) && drift == 0) {
    return with_index_type(run, [=](int64_t i, int, int64_t position) {
      store(out + i * sizeof(T), load<T>(table + position * sizeof(T)));
    });
  }
  return with_index_type(run, [=](int64_t i, int, int64_t position) {
    store(out + i * sizeof(T), load<T>(table + position * stride + i * drift));
  });
}

template <class T, class Index>
bool gather_short_rows_as(const ElementRun run, int64_t rows, const Rows out, const Rows table,
                          int64_t index_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < run.count; ++i) {
      const int64_t position = load<Index>(run.index + r * index_stride + i * sizeof(Index));
      if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(run.extent)) return false;
      const char* source = run.table + r * table.row_stride + i * table.column_stride;
      store(out.data + r * out.row_stride + i * sizeof(T), load<T>(source + position * run.stride));
    }
  }
  return true;
}

template <class Index>
auto find_short_rows(int64_t size) {
  return size == 4   ? gather_short_rows_as<uint32_t, Index>
         : size == 8 ? gather_short_rows_as<uint64_t, Index>
         : size == 2 ? gather_short_rows_as<uint16_t, Index>
                     : gather_short_rows_as<uint8_t, Index>;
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
int64_t scatter_as(const ElementRun& run, const char* values, int64_t first, int64_t places) {
  const auto apply = [values](int64_t i, char* place) {
    const auto value = static_cast<T>(load<Value>(values + i * sizeof(Value)));
    store(place, combined<kReduce>(load<T>(place), value));
  };
  char* table = run.table;
  const int64_t stride = run.stride;
  if (places == run.extent && stride == sizeof(T) && places * stride <= kFarBytes) {
    return with_index_type(
        run, [=](int64_t i, int, int64_t position) { apply(i, table + position * sizeof(T)); });
  }
  // The updates of other threads land in bins, since a branch on them could not be predicted.
  T bins[kReadAhead] = {};
  const auto bins_at = reinterpret_cast<intptr_t>(bins) - reinterpret_cast<intptr_t>(table);
  const auto place_of = [=](int64_t position, int bin) {
    const auto mine = -static_cast<int64_t>(static_cast<uint64_t>(position - first) <
                                            static_cast<uint64_t>(places));
    return address_at(table,
                      (position * stride & mine) | ((bins_at + bin * int64_t{sizeof(T)}) & ~mine));
  };
  return with_index_type(
      run, [=](int64_t i, int j, int64_t position) { apply(i, place_of(position, j)); },
      [=](int64_t position) { __builtin_prefetch(place_of(position, 0), 1); });
}

using Scatter = int64_t (*)(const ElementRun&, const char*, int64_t, int64_t);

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

Scatter find_assign(int64_t size) {
  return size == 4   ? scatter_as<OARLOCK_ASSIGN, uint32_t>
         : size == 8 ? scatter_as<OARLOCK_ASSIGN, uint64_t>
         : size == 2 ? scatter_as<OARLOCK_ASSIGN, uint16_t>
                     : scatter_as<OARLOCK_ASSIGN, uint8_t>;
}

}  // namespace

int64_t gather_elements(const ElementRun& run, char* out, int64_t drift) {
  const int64_t size = size_of(run.table_type);
  const auto kernel = size == 4   ? gather_as<uint32_t>
                      : size == 8 ? gather_as<uint64_t>
                      : size == 2 ? gather_as<uint16_t>
                                  : gather_as<uint8_t>;
  return kernel(run, out, drift);
}

bool gather_short_rows(const ElementRun& run, int64_t rows, const Rows& out, const Rows& table,
                       int64_t index_stride) {
  const int64_t size = size_of(run.table_type);
  const auto kernel = run.index_type == OARLOCK_INT64 ? find_short_rows<int64_t>(size)
                                                      : find_short_rows<int32_t>(size);
  return kernel(run, rows, out, table, index_stride);
}

int64_t scatter_elements(const ElementRun& run, OarlockReduce reduce, const char* values,
                         DType value_type, int64_t first, int64_t places) {
  const Scatter kernel =
      reduce == OARLOCK_ASSIGN ? find_assign(size_of(value_type))
      : reduce == OARLOCK_PROD ? find_scatter<OARLOCK_PROD>(run.table_type, value_type)
      : reduce == OARLOCK_MAX  ? find_scatter<OARLOCK_MAX>(run.table_type, value_type)
      : reduce == OARLOCK_MIN  ? find_scatter<OARLOCK_MIN>(run.table_type, value_type)
                               : find_scatter<OARLOCK_SUM>(run.table_type, value_type);
  return kernel != nullptr ? kernel(run, values, first, places) : 0;
}

int64_t count_elements(const ElementRun& run) {
  auto* counts = reinterpret_cast<uint32_t*>(run.table);
  return with_index_type(run, [=](int64_t, int, int64_t position) { ++counts[position]; });
}

}  // namespace oarlock::cpu
