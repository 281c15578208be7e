// The part of `Reducer` that cuts long groups into runs, and joins their results in the wide type.
#include "cpu/reduce/reducer.h"

namespace oarlock::cpu {
namespace {

/// The most long groups, or runs of them, in one batch.
constexpr int64_t kMaxRuns = 64;
/// This many adjacent narrow rows of a long group are read as one wide row.
constexpr int64_t kMergedRows = 32;

}  // namespace

int64_t Reducer::reduce_long_groups(int64_t begin, int64_t end, int64_t longest) {
  const int64_t most = std::min({kMaxRuns, row_limit_, end - begin});
  int64_t bounds[kMaxRuns + 1] = {job_.first_slot(begin)};
  int64_t count = 0;
  for (; count < most; ++count) {
    bounds[count + 1] = job_.first_slot(begin + count + 1);
    const int64_t length = bounds[count + 1] - bounds[count];
    if (length <= run_limit_ || length > longest) break;
  }
  if (count == 0) return 1;
  const ScratchBytes bytes(16 * count * width_);
  const Accumulators totals{bytes.get(), bytes.get() + 8 * count * width_,
                            job_.reduction.joined(accumulator_), count, width_};
  clear(totals);
  if (spans_ && !packs_) {
    reduce_long_spans(begin, bounds, totals);
  } else {
    for (int64_t g = 0; g < count; ++g) {
      reduce_range(begin + g, bounds[g], bounds[g + 1], totals.row(g));
    }
  }
  write(begin, totals, bounds);
  return count;
}

Accumulators Reducer::state_at(char* bytes) const {
  return {bytes, bytes + 8 * width_, job_.reduction.joined(accumulator_), 1, width_};
}

void Reducer::clear(const Accumulators& states) const {
  const int64_t elements = states.count * width_;
  OarlockElement identity = job_.reduction.identity(states.dtype);
  copy_rows(Rows::dense(states.values, states.dtype, elements),
            {reinterpret_cast<char*>(identity.bytes), states.dtype}, 1, elements);
  // The index of an argmax with no terms. It is huge both as an int64 and as a float64, so any real
  // index wins a tie.
  constexpr int64_t kNoIndex = 0x7FE0000000000000;
  if (job_.reduction.has_aux()) {
    std::fill_n(reinterpret_cast<int64_t*>(states.aux), elements,
                job_.reduction.is_arg() ? kNoIndex : 0);
  }
}

Accumulators Reducer::empty_state(char* bytes) const {
  clear(state_at(bytes));
  return state_at(bytes);
}

/// Reduces [n, 3] as [n / 32, 96], for example, and then the 32 parts of that result. Returns the
/// first slot that it leaves to the caller.
int64_t Reducer::reduce_merged_range(int64_t group, int64_t begin, int64_t end,
                                     const Accumulators& total) {
  const int64_t rows = (end - begin) / kMergedRows;
  const bool dense = !job_.members && job_.member_axes.rank() == 1 && !packs_ && !spans_ &&
                     member_stride_ == width_ * size_of(source_.dtype);
  if (!dense || width_ >= 16 || rows < 8) return begin;
  const int64_t index = begin - job_.first_slot(group);
  ReduceJob wide{job_.reduction, out_, base_, source_, kMergedRows * width_};
  wide.source.data +=
      job_.offsets ? begin * member_stride_ : group * source_.row_stride + index * member_stride_;
  wide.groups = 1;
  wide.member_axes.push({rows, {kMergedRows * member_stride_}});
  Reducer reducer(wide, wide.width);
  reducer.select(0, 0, wide.width);
  const ScratchBytes bytes(16 * wide.width);
  Accumulators parts = reducer.empty_state(bytes.get());
  reducer.reduce_range(0, 0, rows, parts);
  int64_t left = kMergedRows;
  // The index of an argmax depends on its part, so those parts are joined one by one below.
  for (; left > 1 && !job_.reduction.is_arg(); left /= 2) {
    parts.width = left / 2 * width_;
    join(job_.reduction, parts.row(0), parts.row(1), 1, 0);
  }
  parts.width = width_;
  for (int64_t part = 0; part < left; ++part) {
    join(job_.reduction, total, parts.row(part), kMergedRows, index + part);
  }
  return begin + rows * kMergedRows;
}

int64_t Reducer::reduce_merged_groups(int64_t begin, int64_t end) {
  const int64_t steps = group_size_ / merged_rows_;
  const int64_t left_over = group_size_ % merged_rows_;
  const int64_t runs = std::min(
      {end - begin, row_limit_, kMaxRuns, simd::kMaxSpan / std::max(steps, 2 * merged_rows_)});
  const int64_t row_bytes = width_ * size_of(accumulator_);
  const ScratchBytes partial(runs * (merged_rows_ + left_over) * row_bytes);
  const int64_t left_over_at = runs * merged_rows_ * row_bytes;
  // Reduces `terms` rows of `columns` for each group. Term t of group g lies at `offset_of(g, t)`.
  const auto reduce_terms = [&](simd::ReduceKernel kernel, const char* data, int64_t terms,
                                int64_t columns, char* out, int64_t ahead, const auto& offset_of) {
    int64_t* offsets = offsets_.get();
    for (int64_t g = 0; g < runs; ++g) {
      for (int64_t t = 0; t < terms; ++t) *offsets++ = offset_of(g, t);
    }
    simd::row_offsets(bounds_.get(), {}, 0, runs + 1, terms);
    kernel({.data = data,
            .offsets = offsets_.get(),
            .bounds = bounds_.get(),
            .count = runs,
            .width = columns,
            .out = out,
            .ahead = ahead});
  };
  const auto in_source = [across = source_.row_stride, along = merged_rows_ * member_stride_](
                             int64_t g, int64_t t) { return g * across + t * along; };
  const char* first = source_.row(begin);
  reduce_terms(kernel_, first, steps, merged_rows_ * width_, partial.get(), ahead_, in_source);
  if (left_over > 0) {
    reduce_terms(kernel_, first + in_source(0, steps), 1, left_over * width_,
                 partial.get() + left_over_at, 0, in_source);
  }
  const Accumulators states{reinterpret_cast<char*>(states_.get()), nullptr, accumulator_, runs,
                            width_};
  reduce_terms(find_kernel(job_.reduction.simd_kind(), accumulator_), partial.get(),
               merged_rows_ + left_over, width_, states.values, 0,
               [=, parts = merged_rows_](int64_t g, int64_t t) {
                 return t < parts ? (g * parts + t) * row_bytes
                                  : left_over_at + (g * left_over + t - parts) * row_bytes;
               });
  write(begin, states, nullptr);
  return runs;
}

Accumulators Reducer::widen(const Accumulators& runs, DType dtype, char* bytes) const {
  const int64_t elements = runs.count * width_;
  const Accumulators wide{bytes, bytes + 8 * elements, dtype, runs.count, width_};
  simd::convert(wide.values, dtype, runs.values, runs.dtype, elements);
  if (job_.reduction.has_aux()) {
    simd::convert(wide.aux, dtype, runs.aux, runs.dtype, elements);
  }
  return wide;
}

void Reducer::reduce_long_spans(int64_t group, const int64_t* bounds, const Accumulators& totals) {
  // For argmax and argmin, a first pass finds the run that holds the winner, and only that one is
  // searched.
  const bool is_arg = job_.reduction.is_arg();
  const int64_t most_runs = is_arg ? kMaxRuns : std::min(kMaxRuns, slot_limit_ / run_limit_);
  const auto offset_of = [&](int64_t g, int64_t index) {
    return job_.offsets ? (job_.offsets[group + g] + index) * member_stride_
                        : (group + g) * source_.row_stride + index * member_stride_;
  };
  int64_t owners[kMaxRuns];
  int64_t indices[kMaxRuns];
  alignas(64) char wide_bytes[16 * kMaxRuns];
  auto* own = reinterpret_cast<char*>(states_.get());
  simd::Runs block{.data = source_.data,
                   .offsets = offsets_.get(),
                   .bounds = bounds_.get(),
                   .width = 1,
                   .out = own};
  for (int64_t g = 0, slot = bounds[0]; g < totals.count;) {
    int64_t runs = 0;
    for (bounds_[0] = 0; runs < most_runs && g < totals.count; ++runs) {
      // The kernel reads four runs at once, which is fastest if they have about the same length.
      const int64_t left = bounds[g + 1] - slot;
      const int64_t length = left > 2 * run_limit_ ? run_limit_
                             : left > run_limit_   ? (left + 63) / 64 * 32
                                                   : left;
      owners[runs] = g;
      indices[runs] = slot - job_.first_slot(group + g);
      offsets_[runs] = offset_of(g, indices[runs]);
      bounds_[runs + 1] = bounds_[runs] + length;
      slot += length;
      g += static_cast<int64_t>(length == left);
    }
    const Accumulators narrow{own, own + 8 * runs, accumulator_, runs, 1};
    block.count = runs;
    if (is_arg) {
      kernel_(block);
      std::fill_n(narrow.aux, 8 * runs, 0);
    } else {
      run_kernels(block, narrow);
    }
    const Accumulators wide = widen(narrow, totals.dtype, wide_bytes);
    if (job_.reduction.has_aux() || size_of(wide.dtype) < 4) {
      for (int64_t r = 0; r < runs; ++r) {
        join(job_.reduction, totals.row(owners[r]), wide.row(r), 1, indices[r]);
      }
    } else {
      simd::accumulate(job_.reduction.operation(), wide.dtype, totals.values, owners,
                       wide.row_bytes(), wide.values, runs, 1, false);
    }
  }
  if (!is_arg) return;
  simd::convert(reinterpret_cast<char*>(indices), OARLOCK_INT64, totals.aux, totals.dtype,
                totals.count);
  for (int64_t g = 0; g < totals.count; ++g) {
    offsets_[g] = offset_of(g, indices[g]);
    bounds_[g + 1] =
        bounds_[g] + std::min(run_limit_, bounds[g + 1] - job_.first_slot(group + g) - indices[g]);
  }
  simd::convert(wide_bytes, accumulator_, totals.values, totals.dtype, totals.count);
  block.count = totals.count;
  block.reference = wide_bytes;
  aux_kernel_(block);
  simd::convert(wide_bytes, totals.dtype, own, accumulator_, totals.count);
  simd::map(OARLOCK_ADD, totals.dtype, totals.aux, totals.aux, wide_bytes, nullptr, totals.count);
}

void Reducer::join_runs(const Accumulators& total, const Accumulators& runs, int64_t first_index) {
  const ScratchBytes bytes(16 * runs.count * width_);
  if (job_.reduction.has_aux()) {
    const Accumulators wide = widen(runs, total.dtype, bytes.get());
    for (int64_t r = 0; r < runs.count; ++r) {
      join(job_.reduction, total, wide.row(r), 1, first_index + bounds_[r]);
    }
    return;
  }
  const Accumulators wide = state_at(bytes.get());
  const int64_t bounds[] = {0, runs.count};
  simd::row_offsets(offsets_.get(), {}, 0, runs.count, runs.row_bytes());
  simd::find_row_kernel(job_.reduction.simd_kind(), runs.dtype,
                        total.dtype)({.data = runs.values,
                                      .offsets = offsets_.get(),
                                      .bounds = bounds,
                                      .count = 1,
                                      .width = width_,
                                      .out = wide.values});
  join(job_.reduction, total, wide, 1, 0);
}

void Reducer::reduce_range(int64_t group, int64_t begin, int64_t end, const Accumulators& total) {
  if (spans_ && !packs_) return reduce_long_spans(group, std::array{begin, end}.data(), total);
  begin = reduce_merged_range(group, begin, end, total);
  const int64_t group_start = job_.first_slot(group);
  while (begin < end) {
    const bool interleaved = interleaves_ && end - begin >= 4 * kStreams;
    const int64_t length = interleaved ? kStreams : run_limit_;
    const int64_t wanted = interleaved ? (end - begin) / length : ceil_div(end - begin, length);
    const int64_t runs = std::min({row_limit_, slot_limit_ / length, wanted});
    for (int64_t r = 0; r <= runs; ++r) bounds_[r] = std::min(r * length, end - begin);
    join_runs(total, reduce_runs(begin, runs, nullptr, interleaved), begin - group_start);
    begin += bounds_[runs];
  }
}

void Reducer::reduce_piece(const Piece& piece, char* state) {
  reduce_range(piece.group, piece.begin, piece.end, empty_state(state));
}

void Reducer::join_pieces(std::span<const Piece> pieces, char* states, int64_t state_stride) {
  const Accumulators total = state_at(states);
  for (int64_t p = 1; p < std::ssize(pieces); ++p) {
    join(job_.reduction, total, state_at(states + p * state_stride), 1, 0);
  }
  write(pieces[0].group, total, std::array{pieces[0].begin, pieces.back().end}.data());
}

}  // namespace oarlock::cpu
