#pragma once

#include <bit>

#include "cuda/queue.h"

// Index arithmetic that is prepared on the host and run in kernels.
namespace oarlock::cuda {

#define OARLOCK_HOST_DEVICE __host__ __device__ __forceinline__

constexpr int kBlockThreads = 256;
constexpr int kWarpShift = 5;
/// The widest load.
constexpr int kPackBytes = 16;

inline int floor_log2(int64_t value) { return 63 - std::countl_zero<uint64_t>(value); }
inline int ceil_log2(int64_t value) { return value > 1 ? floor_log2(value - 1) + 1 : 0; }

OARLOCK_HOST_DEVICE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }

struct Span {
  int64_t begin;
  int64_t end;

  OARLOCK_HOST_DEVICE int64_t length() const { return end - begin; }
};

template <class Int>
struct DivModOf {
  Int quotient;
  Int remainder;
};
using DivMod = DivModOf<int64_t>;

/// Divides by multiplying (Granlund and Montgomery), since a GPU has no divider.
class FastDivisor {
 public:
  FastDivisor() = default;
  explicit FastDivisor(int64_t value);

  OARLOCK_HOST_DEVICE int64_t value() const { return value_; }

  /// `number` is not negative.
  OARLOCK_HOST_DEVICE DivMod divmod(int64_t number) const {
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(multiplier_, number);
#else
    const auto high = static_cast<uint64_t>(__uint128_t{multiplier_} * number >> 64);
#endif
    const auto quotient = static_cast<int64_t>((high + number) >> shift_);
    return {quotient, number - quotient * value_};
  }

  /// For a divisor below 2^31. It takes a quarter of the instructions.
  OARLOCK_HOST_DEVICE DivModOf<int32_t> divmod(int32_t number) const {
    const auto bits = static_cast<uint32_t>(number);
    const auto high = static_cast<uint32_t>(uint64_t{multiplier32_} * bits >> 32);
    const auto quotient = static_cast<int32_t>((high + bits) >> shift_);
    return {quotient, number - quotient * static_cast<int32_t>(value_)};
  }

 private:
  int64_t value_ = 1;
  uint64_t multiplier_ = 1;
  uint32_t multiplier32_ = 1;
  int shift_ = 0;
};

inline FastDivisor::FastDivisor(int64_t value) : value_(value), shift_(ceil_log2(value)) {
  const uint64_t excess = (uint64_t{1} << shift_) - value;
  multiplier_ = static_cast<uint64_t>((__uint128_t{excess} << 64) / value) + 1;
  multiplier32_ = static_cast<uint32_t>((multiplier_ - 1) >> 32) + 1;
}

/// A byte offset into each of N operands.
template <int N>
struct Offsets {
  int64_t of[N];
};

/// Whether 32 bits hold the number of every step, and every offset.
template <int N>
bool fits_int32(const LoopNest<N>& nest) {
  int64_t most = nest.count();
  for (int k = 0; k < N; ++k) {
    int64_t reach = 0;
    for (const Axis<N>& axis : nest) reach += (axis.extent - 1) * std::abs(axis.stride[k]);
    most = std::max(most, reach);
  }
  return most <= INT32_MAX;
}

/// A `LoopNest` as kernels take it.
template <int N>
class Loops {
 public:
  Loops() = default;
  explicit Loops(const LoopNest<N>& nest)
      : inner_count_(std::max(nest.rank() - 1, 0)), fits_int32_(fits_int32(nest)) {
    for (int d = 0; d < nest.rank(); ++d) {
      const Axis<N>& axis = nest[nest.rank() - 1 - d];
      if (d < inner_count_) extents_[d] = FastDivisor(axis.extent);
      std::copy_n(axis.stride.begin(), N, (d < inner_count_ ? inner_[d] : outer_).of);
    }
  }

  /// The byte offsets of U steps. They are found together so that no branch separates their loads.
  template <int U>
  OARLOCK_HOST_DEVICE void locate(const int64_t (&steps)[U], Offsets<N> (&at)[U]) const {
    fits_int32_ ? locate_in<int32_t>(steps, at) : locate_in<int64_t>(steps, at);
  }

  OARLOCK_HOST_DEVICE Offsets<N> at(int64_t step) const {
    const int64_t steps[] = {step};
    Offsets<N> found[1];
    locate_in<int64_t>(steps, found);
    return found[0];
  }

  /// As `locate` for the first operand, plus `origin`. It needs fewer registers, and is faster for
  /// a single loop.
  template <int U>
  OARLOCK_HOST_DEVICE void locate_from(int64_t origin, const int64_t (&steps)[U],
                                       int64_t (&found)[U]) const {
    if (inner_count_ == 0) {
#pragma unroll
      for (int u = 0; u < U; ++u) found[u] = origin + steps[u] * outer_.of[0];
    } else {
#pragma unroll
      for (int u = 0; u < U; ++u) found[u] = origin + at(steps[u]).of[0];
    }
  }

 private:
  template <class Int, int U>
  OARLOCK_HOST_DEVICE void locate_in(const int64_t (&steps)[U], Offsets<N> (&at)[U]) const {
    Int left[U];
    Int sums[U][N] = {};
#pragma unroll
    for (int u = 0; u < U; ++u) left[u] = static_cast<Int>(steps[u]);
#pragma unroll 1
    for (int d = 0; d < inner_count_; ++d) {
#pragma unroll
      for (int u = 0; u < U; ++u) {
        const DivModOf<Int> step = extents_[d].divmod(left[u]);
        left[u] = step.quotient;
#pragma unroll
        for (int k = 0; k < N; ++k)
          sums[u][k] += step.remainder * static_cast<Int>(inner_[d].of[k]);
      }
    }
#pragma unroll
    for (int u = 0; u < U; ++u) {
#pragma unroll
      for (int k = 0; k < N; ++k)
        at[u].of[k] = sums[u][k] + left[u] * static_cast<Int>(outer_.of[k]);
    }
  }

  int inner_count_ = 0;
  bool fits_int32_ = false;
  Offsets<N> outer_{};
  FastDivisor extents_[OARLOCK_MAX_RANK];
  Offsets<N> inner_[OARLOCK_MAX_RANK]{};
};

/// A typed pointer to the first element of a view. It is null if the view is absent.
struct Operand {
  Operand() = default;
  Operand(void* data, OarlockDType dtype)
      : data(static_cast<char*>(data)), dtype(dtype), size(static_cast<int>(size_of(dtype))) {}
  Operand(const OarlockView& view) : Operand(view.buffer, view.dtype) {
    if (data != nullptr) data += view.offset;
  }

  char* data = nullptr;
  OarlockDType dtype = OARLOCK_INT64;
  int size = 8;
};

/// The OR of an operand's address and strides, which gives the alignment of its elements.
template <int N>
uint64_t address_bits(const void* data, const LoopNest<N>& nest, int operand) {
  auto bits = reinterpret_cast<uint64_t>(data);
  for (const Axis<N>& axis : nest) bits |= axis.stride[operand];
  return bits;
}

/// Whether `width` elements, `stride` bytes apart, can be accessed as one from such addresses.
inline bool is_packed(const Operand& x, int64_t stride, uint64_t address_bits, int width) {
  return stride == x.size && address_bits % std::min(kPackBytes, width * x.size) == 0;
}

/// The loop that takes `width` steps of `axis` at once.
template <int N>
Axis<N> in_steps_of(int64_t width, Axis<N> axis) {
  axis.extent /= width;
  for (int64_t& stride : axis.stride) stride *= width;
  return axis;
}

/// The widest load, in bytes, for a contiguous range. `bits` is the OR of its length in bytes and
/// of every address at which it starts.
inline int widest_access(uint64_t bits) { return 1 << std::countr_zero(bits | kPackBytes); }

/// How a subwarp shares a row: its threads take turns at vectors of adjacent terms. This depends on
/// shapes and types alone, so alignment never changes the order of a sum.
struct Interleaving {
  Interleaving() = default;
  /// Gives each thread about four vectors, or more once the subwarp is a whole warp.
  Interleaving(int64_t length, int vector)
      : vector_shift(length % vector == 0 ? floor_log2(vector) : 0),
        subwarp_shift(std::clamp(ceil_log2(length) - vector_shift - 2, 0, kWarpShift)) {}

  /// The position in the row of term `k` of thread `rank`.
  OARLOCK_HOST_DEVICE int64_t position(int rank, int64_t k) const {
    return ((((k >> vector_shift) << subwarp_shift) + rank) << vector_shift) +
           (k & ((1 << vector_shift) - 1));
  }

  int vector_shift = 0;
  int subwarp_shift = 0;
};

}  // namespace oarlock::cuda
