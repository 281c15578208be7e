#include "cpu/reduction.h"

#include <cmath>
#include <limits>

#include "cpu/memory.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

template <class T>
void join_winners(bool larger, const States& total, const States& next, int64_t scale,
                  int64_t shift) {
  auto* values = reinterpret_cast<T*>(total.values);
  auto* places = reinterpret_cast<T*>(total.extras);
  const auto* next_values = reinterpret_cast<const T*>(next.values);
  const auto* next_places = reinterpret_cast<const T*>(next.extras);
  for (int64_t c = 0; c < total.width; ++c) {
    const T kept = values[c];
    const T value = next_values[c];
    if (larger ? value < kept : value > kept) continue;
    const T place = next_places[c] * static_cast<T>(scale) + static_cast<T>(shift);
    const bool ties = value == kept || (std::isnan(value) && std::isnan(kept));
    if (ties ? place < places[c] : !std::isnan(kept)) {
      values[c] = value;
      places[c] = place;
    }
  }
}

/// A state is its largest term and the sum of exp(term - largest).
void join_exponentials(const States& total, const States& next) {
  auto* peaks = reinterpret_cast<double*>(total.values);
  auto* sums = reinterpret_cast<double*>(total.extras);
  for (int64_t c = 0; c < total.width; ++c) {
    double peak = reinterpret_cast<const double*>(next.values)[c];
    double sum = reinterpret_cast<const double*>(next.extras)[c];
    if (peak > peaks[c] || std::isnan(peak)) {
      std::swap(peak, peaks[c]);
      std::swap(sum, sums[c]);
    }
    if (std::isfinite(peaks[c])) sums[c] += sum * std::exp(peak - peaks[c]);
  }
}

void divide_by_counts(const States& states, const int64_t* counts, bool include_self,
                      char* buffer) {
  const Scratch<int64_t> divisors(states.count);
  for (int64_t g = 0; g < states.count; ++g) {
    divisors[g] = std::max<int64_t>(1, counts[g] + (include_self ? 1 : 0));
  }
  copy_rows(Rows::dense(buffer, states.dtype, states.width),
            {reinterpret_cast<char*>(divisors.get()), OARLOCK_INT64, 8, 0}, states.count,
            states.width);
  simd::map(OARLOCK_DIV, states.dtype, states.values, states.values, buffer, nullptr,
            states.count * states.width);
}

void find_positions(const States& states, const Destination& destination, int64_t* positions) {
  copy_rows(Rows::dense(positions, OARLOCK_INT64, states.width),
            Rows::dense(states.extras, states.dtype, states.width), states.count, states.width);
  if (destination.first_slots == nullptr) return;
  for (int64_t g = 0; g < states.count; ++g) {
    if (destination.counts[g] == 0) continue;
    for (int64_t c = g * states.width; c < (g + 1) * states.width; ++c) {
      const int64_t slot = destination.first_slots[g] + positions[c];
      positions[c] = destination.positions ? destination.positions[slot] : slot;
    }
  }
}

/// Copies the rows of empty groups, or of the others.
void copy_some(const Rows& to, const Rows& from, const States& states, const int64_t* counts,
               bool empty) {
  const Scratch<int64_t> to_offsets(states.count);
  const Scratch<int64_t> from_offsets(states.count);
  int64_t chosen = 0;
  for (int64_t g = 0; g < states.count; ++g) {
    to_offsets[chosen] = to.offset(g);
    from_offsets[chosen] = from.offset(g);
    chosen += static_cast<int64_t>((counts[g] == 0) == empty);
  }
  copy_rows(to.listed(to_offsets.get()), from.listed(from_offsets.get()), chosen, states.width);
}

}  // namespace

OarlockMap Reduction::operation() const {
  if (kind == OARLOCK_SUM || kind == OARLOCK_MEAN) return OARLOCK_ADD;
  if (kind == OARLOCK_PROD) return OARLOCK_MUL;
  return kind == OARLOCK_MIN || kind == OARLOCK_ARGMIN ? OARLOCK_MINIMUM : OARLOCK_MAXIMUM;
}

OarlockElement Reduction::identity(DType dtype) const {
  const OarlockMap op = operation();
  OarlockElement element{};
  auto* bytes = reinterpret_cast<char*>(element.bytes);
  const double infinity = std::numeric_limits<double>::infinity();
  const double value = op == OARLOCK_MAXIMUM   ? -infinity
                       : op == OARLOCK_MINIMUM ? infinity
                                               : static_cast<double>(op == OARLOCK_MUL);
  if (dtype == OARLOCK_INT32 && std::isinf(value)) {
    store<int32_t>(bytes, value < 0 ? INT32_MIN : INT32_MAX);
  } else {
    simd::convert(bytes, dtype, reinterpret_cast<const char*>(&value), OARLOCK_FLOAT64, 1);
  }
  return element;
}

DType Reduction::accumulator(DType source, DType out) const {
  if (out == OARLOCK_BOOL && operation() != OARLOCK_ADD && !is_arg()) return OARLOCK_BOOL;
  // A float32 partial product could overflow or vanish where the whole product does not.
  if (kind == OARLOCK_PROD) return widened(out);
  if (is_float(source)) {
    const bool wide = source == OARLOCK_FLOAT64 || out == OARLOCK_FLOAT64;
    return wide ? OARLOCK_FLOAT64 : OARLOCK_FLOAT32;
  }
  if (kind == OARLOCK_MEAN) return OARLOCK_FLOAT64;
  if (kind == OARLOCK_SUM && source >= OARLOCK_INT32) {
    return out == OARLOCK_INT32 ? out : widened(out);
  }
  if (source == OARLOCK_UINT8 && (kind == OARLOCK_MAX || kind == OARLOCK_MIN)) return source;
  return source == OARLOCK_INT64 ? OARLOCK_INT64 : OARLOCK_INT32;
}

void join(const Reduction& reduction, const States& total, const States& next, int64_t scale,
          int64_t shift) {
  if (reduction.kind == OARLOCK_LOGSUMEXP) return join_exponentials(total, next);
  if (reduction.is_arg()) {
    const auto kernel = is_float(total.dtype) ? join_winners<double> : join_winners<int64_t>;
    return kernel(reduction.kind == OARLOCK_ARGMAX, total, next, scale, shift);
  }
  simd::map(reduction.operation(), total.dtype, total.values, total.values, next.values, nullptr,
            total.width);
}

void finish(const Reduction& reduction, const States& states, const Destination& destination) {
  const int64_t elements = states.count * states.width;
  const Scratch<int64_t> scratch(elements);
  auto* buffer = reinterpret_cast<char*>(scratch.get());
  Rows result = Rows::dense(states.values, states.dtype, states.width);

  const bool adds_zero = reduction.base_is_zero && reduction.operation() == OARLOCK_ADD;
  if (reduction.include_self && !adds_zero) {
    const char* base = as_dense(destination.base, states.dtype, states.count, states.width, buffer);
    simd::map(reduction.operation(), states.dtype, states.values, states.values, base, nullptr,
              elements);
  }
  if (reduction.kind == OARLOCK_MEAN) {
    divide_by_counts(states, destination.counts, reduction.include_self, buffer);
  } else if (reduction.kind == OARLOCK_LOGSUMEXP) {
    simd::map(OARLOCK_LOG, states.dtype, buffer, states.extras, nullptr, nullptr, elements);
    simd::map(OARLOCK_ADD, states.dtype, states.values, states.values, buffer, nullptr, elements);
  } else if (reduction.is_arg()) {
    find_positions(states, destination, scratch.get());
    result = Rows::dense(buffer, OARLOCK_INT64, states.width);
  }

  const int64_t* counts = destination.counts;
  const bool any_empty = counts != nullptr && !(adds_zero && !reduction.in_place) &&
                         std::find(counts, counts + states.count, 0) != counts + states.count;
  if (!any_empty) {
    return copy_rows(destination.out, result, states.count, states.width, reduction.stores);
  }
  copy_some(destination.out, result, states, counts, false);
  if (!reduction.in_place) copy_some(destination.out, destination.base, states, counts, true);
}

}  // namespace oarlock::cpu
