#include "cpu/reduce/reduction.h"

#include <cmath>
#include <limits>

#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

void divide_by_counts(const Accumulators& states, const Destination& destination, bool include_self,
                      char* buffer) {
  const bool is_common = destination.counts == nullptr;
  const int64_t* counts = is_common ? &destination.common_count : destination.counts;
  const int64_t rows = is_common ? 1 : states.count;
  const int64_t elements = states.count * states.width;
  const Scratch<int64_t> divisors(rows);
  for (int64_t g = 0; g < rows; ++g) {
    divisors[g] = std::max<int64_t>(1, counts[g] + (include_self ? 1 : 0));
  }
  const int64_t width = elements / rows;
  const auto divide = [&](int64_t first, int64_t count) {
    char* values = states.values + first * states.row_bytes();
    copy_rows(Rows::dense(buffer, states.dtype, width),
              {reinterpret_cast<char*>(divisors.get() + first), OARLOCK_INT64, 8, 0}, count, width);
    simd::map(OARLOCK_DIV, states.dtype, values, values, buffer, nullptr, count * width);
  };
  if (width < 128) return divide(0, rows);
  // Wide rows are worth skipping where their divisor is 1.
  for (int64_t first = 0, end = 0; first < rows; first = ++end) {
    while (end < rows && divisors[end] > 1) ++end;
    if (end > first) divide(first, end - first);
  }
}

void find_positions(const Accumulators& states, const Destination& destination,
                    int64_t* positions) {
  copy_rows(Rows::dense(positions, OARLOCK_INT64, states.width),
            Rows::dense(states.aux, states.dtype, states.width), states.count, states.width);

  for (int64_t g = 0; g < states.count; ++g) {
    if (destination.counts[g] == 0) continue;
    for (int64_t c = g * states.width; c < (g + 1) * states.width; ++c) {
      const int64_t slot = destination.first_slots[g] + positions[c];
      positions[c] = destination.positions ? destination.positions[slot] : slot;
    }
  }
}

/// Copies the rows of empty groups, or of the others.
void copy_some(const Rows& to, const Rows& from, const Accumulators& states, const int64_t* counts,
               bool empty) {
  const Scratch<int64_t> to_offsets(states.count);
  const Scratch<int64_t> from_offsets(states.count);
  int64_t chosen = 0;
  for (int64_t g = 0; g < states.count; ++g) {
    to_offsets[chosen] = to.offset(g);
    from_offsets[chosen] = from.offset(g);
    chosen += static_cast<int64_t>((counts[g] == 0) == empty);
  }
  copy_rows(to.indexed(to_offsets.get()), from.indexed(from_offsets.get()), chosen, states.width);
}

}  // namespace

OarlockMap Reduction::operation() const {
  if (kind == OARLOCK_SUM || kind == OARLOCK_MEAN) return OARLOCK_ADD;
  if (kind == OARLOCK_PROD) return OARLOCK_MUL;
  return kind == OARLOCK_MIN || kind == OARLOCK_ARGMIN ? OARLOCK_MINIMUM : OARLOCK_MAXIMUM;
}

simd::Reduce Reduction::simd_kind() const {
  const OarlockMap op = operation();
  if (op == OARLOCK_ADD || op == OARLOCK_MUL) {
    return op == OARLOCK_ADD ? simd::Reduce::sum : simd::Reduce::prod;
  }
  return op == OARLOCK_MAXIMUM ? simd::Reduce::max : simd::Reduce::min;
}

OarlockElement Reduction::identity(DType dtype) const {
  const OarlockMap op = operation();
  OarlockElement element{};
  auto* bytes = reinterpret_cast<char*>(element.bytes);
  const double infinity = std::numeric_limits<double>::infinity();
  const double value = op == OARLOCK_MAXIMUM   ? -infinity
                       : op == OARLOCK_MINIMUM ? infinity
                                               : static_cast<double>(op == OARLOCK_MUL);
  if (value == 0) return element;
  if (dtype == OARLOCK_BOOL || dtype == OARLOCK_UINT8) {
    bytes[0] = value < 0 ? 0 : -1;
  } else if (!is_float(dtype) && std::isinf(value)) {
    // The top bytes of a 64-bit limit are the limit of a narrower type.
    const int64_t limit = (value < 0 ? INT64_MIN : INT64_MAX) >> (64 - 8 * size_of(dtype));
    simd::convert(bytes, dtype, reinterpret_cast<const char*>(&limit), OARLOCK_INT64, 1);
  } else {
    simd::convert(bytes, dtype, reinterpret_cast<const char*>(&value), OARLOCK_FLOAT64, 1);
  }
  return element;
}

DType Reduction::accumulator(DType source, DType out) const {
  const DType common =
      backends::accumulator_type(kind, source, is_partial && is_float(source) ? source : out);
  const bool is_extreme = kind == OARLOCK_MAX || kind == OARLOCK_MIN;
  // The rest are narrower integers that give the same result, with more lanes to a vector.
  if (is_extreme && source == OARLOCK_UINT8) return source;
  if (out == OARLOCK_BOOL && operation() != OARLOCK_ADD && !is_arg()) return OARLOCK_BOOL;
  if (is_float(source) || kind == OARLOCK_PROD || kind == OARLOCK_MEAN) return common;
  if (kind == OARLOCK_SUM && size_of(source) >= 4) return out == OARLOCK_INT32 ? out : common;
  return is_extreme && source != OARLOCK_BOOL ? source : compute_type(source);
}

void join(const Reduction& reduction, const Accumulators& total, const Accumulators& next,
          int64_t scale, int64_t shift) {
  const simd::Pairs kept{total.values, total.aux};
  const simd::Pairs added{next.values, next.aux};
  if (reduction.kind == OARLOCK_LOGSUMEXP) return simd::join_exponentials(kept, added, total.width);
  if (reduction.is_arg()) {
    return simd::join_winners(reduction.kind == OARLOCK_ARGMAX, total.dtype, kept, added,
                              total.width, scale, shift);
  }
  if (size_of(total.dtype) < 4) {  // `simd::map` has no kernel for these types
    const int64_t offsets[] = {0, next.values - total.values};
    const int64_t bounds[] = {0, 2};
    return simd::find_row_kernel(reduction.simd_kind(), total.dtype,
                                 total.dtype)({.data = total.values,
                                               .offsets = offsets,
                                               .bounds = bounds,
                                               .count = 1,
                                               .width = total.width,
                                               .out = total.values});
  }
  simd::map(reduction.operation(), total.dtype, total.values, total.values, next.values, nullptr,
            total.width);
}

void finish(const Reduction& reduction, const Accumulators& states,
            const Destination& destination) {
  const int64_t elements = states.count * states.width;
  const Scratch<int64_t> scratch(elements);
  auto* buffer = reinterpret_cast<char*>(scratch.get());
  Rows result = Rows::dense(states.values, states.dtype, states.width);

  const bool adds_zero = reduction.adds_zero();
  if (reduction.include_self && !adds_zero && !reduction.base_is_joined) {
    const char* base = as_dense(destination.base, states.dtype, states.count, states.width, buffer);
    simd::map(reduction.operation(), states.dtype, states.values, states.values, base, nullptr,
              elements);
  }
  if (reduction.kind == OARLOCK_MEAN) {
    divide_by_counts(states, destination, reduction.include_self, buffer);
  } else if (reduction.kind == OARLOCK_LOGSUMEXP) {
    simd::map(OARLOCK_LOG, states.dtype, buffer, states.aux, nullptr, nullptr, elements);
    simd::map(OARLOCK_ADD, states.dtype, states.values, states.values, buffer, nullptr, elements);
  } else if (reduction.is_arg() && destination.first_slots == nullptr) {
    result = Rows::dense(states.aux, states.dtype, states.width);
  } else if (reduction.is_arg()) {
    find_positions(states, destination, scratch.get());
    result = Rows::dense(buffer, OARLOCK_INT64, states.width);
  }

  const int64_t* counts = destination.counts;
  const bool empty_is_right = (adds_zero || reduction.base_is_joined) && !reduction.in_place;
  const bool any_empty = counts != nullptr && !empty_is_right &&
                         std::find(counts, counts + states.count, 0) != counts + states.count;
  if (result.data == destination.out.data && destination.out.offsets == nullptr) {
    // The kernel has written straight to the output.
  } else if (any_empty) {
    copy_some(destination.out, result, states, counts, false);
  } else {
    copy_rows(destination.out, result, states.count, states.width, reduction.stores);
  }
  if (any_empty && !reduction.in_place) {
    copy_some(destination.out, destination.base, states, counts, true);
  }
}

}  // namespace oarlock::cpu
