#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <limits>

#include "cuda/kernel.h"

// Typed loads and stores. Kernels are compiled for float, double or int64_t, and get the storage
// types at run time. One warp-uniform branch serves several loads, so it is cheap, and storage
// types do not multiply the number of kernels.
//
// In every kernel, T is the compute type, S the storage type, V the number of elements in one load
// (a pack), and U the number of loads in flight.
namespace oarlock::cuda {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
struct Bool {
  uint8_t bits;
};

template <class S, int V>
struct alignas(sizeof(S) * V < kPackBytes ? sizeof(S) * V : kPackBytes) Pack {
  S items[V];
};

/// Untyped data that is moved by one load or store.
template <int kBytes>
using Bytes =
    std::conditional_t<(kBytes >= 4), Pack<uint32_t, (kBytes + 3) / 4>,
                       std::conditional_t<kBytes == 2, Pack<uint16_t, 1>, Pack<uint8_t, 1>>>;

template <class Use>
void with_bytes(int bytes, const Use& use) {
  with_width<31>([&](int width) { return width == bytes; },
                 [&](auto width) { use(Bytes<decltype(width)::value>()); });
}

/// An element of `size` bytes, repeated to fill a `Word`.
template <class Word>
Word repeated(const OarlockElement& element, int size) {
  unsigned char bytes[sizeof(Word)];
  for (size_t i = 0; i < sizeof bytes; ++i) bytes[i] = element.bytes[i % size];
  return std::bit_cast<Word>(bytes);
}

template <class T>
OARLOCK_DEVICE T& as(const char* address) {
  return *reinterpret_cast<T*>(const_cast<char*>(address));
}

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

template <class T>
OARLOCK_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// Integers must wrap, and signed overflow is undefined.

template <class T>
OARLOCK_DEVICE T plus(T a, T b) {
  using Wrapping = std::conditional_t<kIsFloat<T>, T, uint64_t>;
  return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
}

template <class T>
OARLOCK_DEVICE T times(T a, T b) {
  using Wrapping = std::conditional_t<kIsFloat<T>, T, uint64_t>;
  return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
}

/// Converts by the rules of `copy` in backend.h.
template <class To, class From>
OARLOCK_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(__half2float(__ushort_as_half(value.bits)));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(__uint_as_float(static_cast<uint32_t>(value.bits) << 16));
  } else if constexpr (std::is_same_v<From, Bool>) {
    return static_cast<To>(value.bits != 0);
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_same_v<To, Half>) {
    if constexpr (std::is_same_v<From, float>) {
      return {__half_as_ushort(__float2half_rn(value))};
    } else {  // an integer that a double cannot hold overflows either way
      return {__half_as_ushort(__double2half(static_cast<double>(value)))};
    }
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    if constexpr (std::is_same_v<From, float>) {
      return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
    } else if constexpr (std::is_same_v<From, double>) {
      return {__bfloat16_as_ushort(__double2bfloat16(value))};
    } else {
      return {__bfloat16_as_ushort(__ll2bfloat16_rn(value))};
    }
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    return static_cast<To>(is_nan(value)            ? 0
                           : value >= From{0x1p63}  ? INT64_MAX
                           : value <= From{-0x1p63} ? INT64_MIN
                                                    : static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `use` with a value of the type that stands for `dtype` in memory.
template <class Use>
OARLOCK_DEVICE void with_stored_type(OarlockDType dtype, const Use& use) {
  switch (dtype) {
    case OARLOCK_BOOL:
      return use(Bool{});
    case OARLOCK_INT8:
      return use(int8_t{});
    case OARLOCK_UINT8:
      return use(uint8_t{});
    case OARLOCK_INT16:
      return use(int16_t{});
    case OARLOCK_INT32:
      return use(int32_t{});
    case OARLOCK_INT64:
      return use(int64_t{});
    case OARLOCK_FLOAT16:
      return use(Half{});
    case OARLOCK_BFLOAT16:
      return use(BFloat16{});
    case OARLOCK_FLOAT32:
      return use(float{});
    default:
      return use(double{});
  }
}

/// The same, but only for the storage types that usually go with T. These alone get inline,
/// vectorized accesses. Returns false for the others.
template <class T, class Use>
OARLOCK_HOST_DEVICE bool with_native_type(OarlockDType dtype, const Use& use) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == OARLOCK_FLOAT32) return use(float{}), true;
    if (dtype == OARLOCK_BFLOAT16) return use(BFloat16{}), true;
    if (dtype == OARLOCK_FLOAT16) return use(Half{}), true;
  } else if constexpr (std::is_same_v<T, double>) {
    if (dtype == OARLOCK_FLOAT64) return use(double{}), true;
  } else {
    if (dtype == OARLOCK_INT64) return use(int64_t{}), true;
    if (dtype == OARLOCK_INT32) return use(int32_t{}), true;
    if (dtype == OARLOCK_BOOL) return use(Bool{}), true;
  }
  return false;
}

struct IgnoreType {
  template <class S>
  OARLOCK_HOST_DEVICE void operator()(S) const {}
};

template <class T>
bool is_native(OarlockDType dtype) {
  return with_native_type<T>(dtype, IgnoreType());
}

/// Whether a kernel that computes in T can access `width` elements of `x` as one.
template <class T>
bool has_packs(const Operand& x, int64_t stride, uint64_t address_bits, int width) {
  return is_native<T>(x.dtype) && is_packed(x, stride, address_bits, width);
}

/// The same for an input that may be absent or broadcast.
template <class T>
bool has_packs_or_repeats(const Operand& x, int64_t stride, uint64_t address_bits, int width) {
  return x.data == nullptr || stride == 0 || has_packs<T>(x, stride, address_bits, width);
}

/// The element whose bytes are the low ones of `bits`.
template <class T>
OARLOCK_NOINLINE T decode(uint64_t bits, OarlockDType dtype) {
  T value{};
  with_stored_type(dtype, [&](auto stored) {
    memcpy(&stored, &bits, sizeof stored);
    value = convert<T>(stored);
  });
  return value;
}

template <class T>
OARLOCK_NOINLINE T load_any(const char* from, OarlockDType dtype) {
  T value{};
  with_stored_type(dtype, [&](auto stored) { value = convert<T>(as<decltype(stored)>(from)); });
  return value;
}

template <class T>
OARLOCK_NOINLINE void store_any(char* to, OarlockDType dtype, T value) {
  with_stored_type(
      dtype, [&](auto stored) { as<decltype(stored)>(to) = convert<decltype(stored)>(value); });
}

/// Loads U packs, issuing every load before any use. Returns false, with none loaded, unless
/// `is_native`.
template <class T, int U, int V, class Address>
OARLOCK_DEVICE bool load_native(T (&values)[U][V], OarlockDType dtype, const Address& address_of) {
  return with_native_type<T>(dtype, [&](auto stored) {
    // As whole words, or nvcc would load eight 16-bit elements in two halves.
    using Words = Bytes<V * sizeof stored>;
    Words words[U];
#pragma unroll
    for (int u = 0; u < U; ++u) words[u] = as<Words>(address_of(u));
#pragma unroll
    for (int u = 0; u < U; ++u) {
      Pack<decltype(stored), V> pack;
      memcpy(&pack, &words[u], sizeof pack);
#pragma unroll
      for (int v = 0; v < V; ++v) values[u][v] = convert<T>(pack.items[v]);
    }
  });
}

/// The same for any type. Unless V is 1, `has_packs` must hold.
template <class T, int U, int V>
OARLOCK_DEVICE void load(T (&values)[U][V], const Operand& x, const int64_t (&at)[U]) {
  if (load_native(values, x.dtype, [&](int u) { return x.data + at[u]; })) return;
#pragma unroll
  for (int u = 0; u < U; ++u) {
#pragma unroll
    for (int v = 0; v < V; ++v) values[u][v] = V == 1 ? load_any<T>(x.data + at[u], x.dtype) : 0;
  }
}

/// As `load`, but if `repeats`, one element of any type is broadcast to each pack.
template <class T, int U, int V>
OARLOCK_DEVICE void load_or_repeat(T (&values)[U][V], const Operand& x, const int64_t (&at)[U],
                                   bool repeats) {
  if (V == 1 || !repeats) return load(values, x, at);
  T single[U][1];
  load(single, x, at);
#pragma unroll
  for (int u = 0; u < U; ++u) {
#pragma unroll
    for (int v = 0; v < V; ++v) values[u][v] = single[u][0];
  }
}

template <class S, class T, int V>
OARLOCK_DEVICE void store_as(char* to, const T (&values)[V]) {
  Pack<S, V> pack;
#pragma unroll
  for (int v = 0; v < V; ++v) pack.items[v] = convert<S>(values[v]);
  Bytes<sizeof pack> words;
  memcpy(&words, &pack, sizeof pack);
  as<Bytes<sizeof pack>>(to) = words;
}

template <class T, int V>
OARLOCK_DEVICE void store(const Operand& out, int64_t at, const T (&values)[V]) {
  const bool is_stored = with_native_type<T>(
      out.dtype, [&](auto stored) { store_as<decltype(stored)>(out.data + at, values); });
  if (V == 1 && !is_stored) store_any(out.data + at, out.dtype, values[0]);
}

/// Loads U entries of an int32 or int64 operand.
template <int U>
OARLOCK_DEVICE void load_indices(int64_t (&values)[U], const Operand& x, const int64_t (&at)[U]) {
  if (x.size == 8) {
#pragma unroll
    for (int u = 0; u < U; ++u) values[u] = as<int64_t>(x.data + at[u]);
  } else {
#pragma unroll
    for (int u = 0; u < U; ++u) values[u] = as<int32_t>(x.data + at[u]);
  }
}

OARLOCK_DEVICE int64_t index_at(const Operand& x, int64_t at) {
  return x.size == 8 ? as<int64_t>(x.data + at) : as<int32_t>(x.data + at);
}

OARLOCK_DEVICE void store_index(const Operand& out, int64_t at, int64_t value) {
  if (out.size == 8) {
    as<int64_t>(out.data + at) = value;
  } else {
    as<int32_t>(out.data + at) = static_cast<int32_t>(value);
  }
}

/// Entry `i` of a dense index vector. A null vector is the identity: it gives `i`.
OARLOCK_DEVICE int64_t entry(const Operand& vector, int64_t i) {
  return vector.data != nullptr ? index_at(vector, i * vector.size) : i;
}

template <int U>
OARLOCK_DEVICE void entries(int64_t (&values)[U], const Operand& vector, const int64_t (&i)[U]) {
  int64_t at[U];
#pragma unroll
  for (int u = 0; u < U; ++u) values[u] = i[u], at[u] = i[u] * vector.size;
  if (vector.data != nullptr) load_indices(values, vector, at);
}

/// One operand's offsets.
template <int N, int U>
OARLOCK_DEVICE void pick(int64_t (&picked)[U], const Offsets<N> (&at)[U], int operand) {
#pragma unroll
  for (int u = 0; u < U; ++u) picked[u] = at[u].of[operand];
}

/// Binary search: the first of [0, count) for which the monotonic `reached` holds, or `count`.
template <class Predicate>
OARLOCK_DEVICE int64_t first_where(int64_t count, const Predicate& reached) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) >> 1;
    if (reached(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// The group that has `slot`, or -1 past the last offset.
OARLOCK_DEVICE int64_t group_of_slot(const Operand& offsets, int64_t groups, int64_t slot) {
  const int64_t group =
      first_where(groups, [&](int64_t g) { return entry(offsets, g + 1) > slot; });
  return group < groups ? group : -1;
}

/// The index in [0, extent), or -1 if out of range. With `wrap`, negative ones count from the end.
OARLOCK_DEVICE int64_t checked_index(int64_t position, int64_t extent, bool wrap) {
  if (wrap && position < 0) position += extent;
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(extent) ? position : -1;
}

}  // namespace oarlock::cuda
