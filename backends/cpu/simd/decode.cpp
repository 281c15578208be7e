#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/decode.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<int64_t>;

bool fits_32_bits(int64_t value) { return static_cast<uint64_t>(value) <= UINT32_MAX; }

/// For factors below 2^32; one instruction where a full 64-bit product takes seven.
HWY_INLINE hn::Vec<Tag> short_product(hn::Vec<Tag> a, hn::Vec<Tag> b) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Mul(a, b);
#else
  const hn::Repartition<uint32_t, Tag> d32;
  return hn::BitCast(Tag(), hn::MulEven(hn::BitCast(d32, a), hn::BitCast(d32, b)));
#endif
}

/// The common case: dense positions in [0, extent). Returns how many it decoded, 0 if any is not.
template <class Index>
HWY_INLINE int64_t decode_vectors(int64_t* offsets, const char* index, int64_t count,
                                  const Decoding& decoding, int64_t origin) {
  const Tag d;
  const int64_t lanes = hn::Lanes(d);
  const auto last = hn::Set(d, decoding.extent - 1);
  const auto stride = hn::Set(d, decoding.axis_stride);
  const auto advance = hn::Set(d, lanes * decoding.column_stride);
  auto shift = hn::Mul(hn::Iota(d, 0), hn::Set(d, decoding.column_stride));
  shift = hn::Add(shift, hn::Set(d, origin));
  auto signs = hn::Zero(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const char* address = index + i * sizeof(Index);
    prefetch_l2(address + kStreamAhead);
    const auto position = load_wide<Index>(d, address);
    signs = hn::Or(signs, hn::Or(position, hn::Sub(last, position)));
    hn::StoreU(hn::Add(short_product(position, stride), shift), d, offsets + i);
    shift = hn::Add(shift, advance);
  }
  return hn::AllFalse(d, hn::Lt(signs, hn::Zero(d))) ? i : 0;
}

template <class Index>
bool decode_as(int64_t* offsets, const Rows index, int64_t count, int64_t width,
               const Decoding decoding) {
  const bool vectors = width >= 8 && index.column_stride == sizeof(Index) &&
                       fits_32_bits(decoding.extent) && fits_32_bits(decoding.axis_stride);
  const int64_t wrap = decoding.wrap ? decoding.extent : 0;
  bool all_valid = true;
  for (int64_t r = 0; r < count; ++r, offsets += width) {
    const char* row = index.row(r);
    const int64_t origin = r * decoding.row_stride;
    int64_t c = vectors ? decode_vectors<Index>(offsets, row, width, decoding, origin) : 0;
    for (; c < width; ++c) {
      int64_t position = load<Index>(row + c * index.column_stride);
      position += (position >> 63) & wrap;
      const bool valid = static_cast<uint64_t>(position) < static_cast<uint64_t>(decoding.extent);
      const int64_t keep = -static_cast<int64_t>(valid);
      const int64_t offset =
          (position & keep) * decoding.axis_stride + origin + c * decoding.column_stride;
      offsets[c] = (offset & keep) | (kAbsent & ~keep);
      all_valid &= valid;
    }
  }
  return all_valid;
}

template <class Index, int kComponents>
bool flatten_as(char* HWY_RESTRICT keys, const Tuples& tuples, int64_t count) {
  using Unsigned = std::make_unsigned_t<Index>;
  constexpr int64_t kTupleBytes = kComponents * sizeof(Index);
  const char* HWY_RESTRICT data = tuples.data;
  const auto origin = static_cast<uint32_t>(tuples.origin);
  Unsigned lasts[kComponents];
  uint32_t multipliers[kComponents];
  for (int c = 0; c < kComponents; ++c) {
    lasts[c] = std::min<int64_t>(tuples.extents[c] - 1, std::numeric_limits<Index>::max());
    multipliers[c] = tuples.multipliers[c];
  }
  Unsigned signs = 0;
  for (int64_t first = 0; first < count; first += 64) {
    prefetch_bytes(data + first * kTupleBytes + kStreamAhead, 64 * kTupleBytes);
    for (int64_t i = first; i < std::min(count, first + 64); ++i) {
      uint32_t key = origin;
      for (int c = 0; c < kComponents; ++c) {
        const auto position = load<Unsigned>(data + i * kTupleBytes + c * sizeof(Index));
        signs |= position | (lasts[c] - position);
        key += static_cast<uint32_t>(position) * multipliers[c];
      }
      store(keys + 4 * i, key);
    }
  }
  return static_cast<Index>(signs) >= 0;
}

template <class Index>
bool flatten_as(char* keys, const Tuples& tuples, int64_t count) {
  if (tuples.components == 1) return flatten_as<Index, 1>(keys, tuples, count);
  if (tuples.components == 2) return flatten_as<Index, 2>(keys, tuples, count);
  return tuples.components == 3 && flatten_as<Index, 3>(keys, tuples, count);
}

template <class Index>
void row_offsets_as(int64_t* HWY_RESTRICT offsets, const Index* rows, int64_t count,
                    int64_t stride) {
  if (sizeof(Index) == 4 && fits_32_bits(stride)) {
    const auto factor = static_cast<uint32_t>(stride);
    for (int64_t i = 0; i < count; ++i) {
      offsets[i] = static_cast<int64_t>(uint64_t{static_cast<uint32_t>(rows[i])} * factor);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) offsets[i] = rows[i] * stride;
  }
}

}  // namespace

bool decode(int64_t* offsets, const Rows& index, int64_t count, int64_t width,
            const Decoding& decoding) {
  return index.dtype == OARLOCK_INT64 ? decode_as<int64_t>(offsets, index, count, width, decoding)
                                      : decode_as<int32_t>(offsets, index, count, width, decoding);
}

bool flatten(char* keys, const Tuples& tuples, int64_t count) {
  return tuples.dtype == OARLOCK_INT64 ? flatten_as<int64_t>(keys, tuples, count)
                                       : flatten_as<int32_t>(keys, tuples, count);
}

void row_offsets(int64_t* offsets, IndexVector rows, int64_t first, int64_t count, int64_t stride) {
  if (!rows) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = (first + i) * stride;
  } else if (rows.is_int64) {
    row_offsets_as(offsets, static_cast<const int64_t*>(rows.data) + first, count, stride);
  } else {
    row_offsets_as(offsets, static_cast<const int32_t*>(rows.data) + first, count, stride);
  }
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(decode);
OARLOCK_EXPORT(flatten);
OARLOCK_EXPORT(row_offsets);
}  // namespace oarlock::cpu::simd
#endif
