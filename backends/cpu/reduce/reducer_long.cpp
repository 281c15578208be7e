// The part of `Folder` that cuts long groups into runs, and joins those in the wide type.
#include "cpu/reduce/reducer.h"

namespace oarlock::cpu {
namespace {

/// Of long groups, and of their runs, in one batch.
constexpr int64_t kMostRuns = 64;
/// Narrow dense rows are folded this many side by side, as one wide row.
constexpr int64_t kSideBySide = 32;

}  // namespace

int64_t Folder::fold_long_groups(int64_t begin, int64_t end, int64_t longest) {
  const int64_t most = std::min({kMostRuns, row_limit_, end - begin});
  int64_t bounds[kMostRuns + 1] = {job_.first_slot(begin)};
  int64_t count = 0;
  for (; count < most; ++count) {
    bounds[count + 1] = job_.first_slot(begin + count + 1);
    const int64_t length = bounds[count + 1] - bounds[count];
    if (length <= run_limit_ || length > longest) break;
  }
  if (count == 0) return 1;
  const ScratchBytes bytes(16 * count * width_);
  const States totals{bytes.get(), bytes.get() + 8 * count * width_,
                      job_.reduction.joined(accumulator_), count, width_};
  clear(totals);
  if (spans_ && !packs_) {
    fold_long_spans(begin, bounds, totals);
  } else {
    for (int64_t g = 0; g < count; ++g) {
      fold_range(begin + g, bounds[g], bounds[g + 1], totals.row(g));
    }
  }
  write(begin, totals, bounds);
  return count;
}

States Folder::state_at(char* bytes) const {
  return {bytes, bytes + 8 * width_, job_.reduction.joined(accumulator_), 1, width_};
}

void Folder::clear(const States& states) const {
  const int64_t elements = states.count * width_;
  OarlockElement identity = job_.reduction.identity(states.dtype);
  copy_rows(Rows::dense(states.values, states.dtype, elements),
            {reinterpret_cast<char*>(identity.bytes), states.dtype}, 1, elements);
  // As a place, in either wide type, these bits lose every tie.
  constexpr int64_t kLastPlace = 0x7FE0000000000000;
  if (job_.reduction.has_extra()) {
    std::fill_n(reinterpret_cast<int64_t*>(states.extras), elements,
                job_.reduction.is_arg() ? kLastPlace : 0);
  }
}

States Folder::empty_state(char* bytes) const {
  clear(state_at(bytes));
  return state_at(bytes);
}

/// Returns the first slot that it leaves to the caller.
int64_t Folder::fold_side_by_side(int64_t group, int64_t begin, int64_t end, const States& total) {
  const int64_t rows = (end - begin) / kSideBySide;
  const bool dense = !job_.members && job_.member_axes.rank() == 1 && !packs_ && !spans_ &&
                     member_stride_ == width_ * size_of(source_.dtype);
  if (!dense || width_ >= 16 || rows < 8) return begin;
  const int64_t place = begin - job_.first_slot(group);
  FoldJob wide{job_.reduction, out_, base_, source_, kSideBySide * width_};
  wide.source.data +=
      job_.offsets ? begin * member_stride_ : group * source_.row_stride + place * member_stride_;
  wide.groups = 1;
  wide.member_axes.push({rows, {kSideBySide * member_stride_}});
  Folder folder(wide, wide.width);
  folder.select(0, 0, wide.width);
  const ScratchBytes bytes(16 * wide.width);
  States sides = folder.empty_state(bytes.get());
  folder.fold_range(0, 0, rows, sides);
  int64_t left = kSideBySide;
  // A winner's place counts from its own side, so those cannot be joined in halves.
  for (; left > 1 && !job_.reduction.is_arg(); left /= 2) {
    sides.width = left / 2 * width_;
    join(job_.reduction, sides.row(0), sides.row(1), 1, 0);
  }
  sides.width = width_;
  for (int64_t side = 0; side < left; ++side) {
    join(job_.reduction, total, sides.row(side), kSideBySide, place + side);
  }
  return begin + rows * kSideBySide;
}

int64_t Folder::fold_sided_groups(int64_t begin, int64_t end) {
  const int64_t steps = group_size_ / sides_;
  const int64_t left_over = group_size_ % sides_;
  const int64_t runs =
      std::min({end - begin, row_limit_, kMostRuns, simd::kMaxSpan / std::max(steps, 2 * sides_)});
  const int64_t row_bytes = width_ * size_of(accumulator_);
  const ScratchBytes partial(runs * (sides_ + left_over) * row_bytes);
  const int64_t left_over_at = runs * sides_ * row_bytes;
  // Folds `terms` rows of `columns` for each group. Term t of group g lies at `offset_of(g, t)`.
  const auto fold = [&](simd::FoldKernel kernel, const char* data, int64_t terms, int64_t columns,
                        char* out, int64_t ahead, const auto& offset_of) {
    int64_t* offsets = offsets_.get();
    for (int64_t g = 0; g < runs; ++g) {
      for (int64_t t = 0; t < terms; ++t) *offsets++ = offset_of(g, t);
    }
    simd::scale(bounds_.get(), {}, 0, runs + 1, terms);
    kernel({.data = data,
            .offsets = offsets_.get(),
            .bounds = bounds_.get(),
            .count = runs,
            .width = columns,
            .out = out,
            .ahead = ahead});
  };
  const auto in_source = [across = source_.row_stride, along = sides_ * member_stride_](
                             int64_t g, int64_t t) { return g * across + t * along; };
  const char* first = source_.row(begin);
  fold(kernel_, first, steps, sides_ * width_, partial.get(), ahead_, in_source);
  if (left_over > 0) {
    fold(kernel_, first + in_source(0, steps), 1, left_over * width_, partial.get() + left_over_at,
         0, in_source);
  }
  const States states{reinterpret_cast<char*>(states_.get()), nullptr, accumulator_, runs, width_};
  fold(find_kernel(job_.reduction.fold(), accumulator_), partial.get(), sides_ + left_over, width_,
       states.values, 0, [=, sides = sides_](int64_t g, int64_t t) {
         return t < sides ? (g * sides + t) * row_bytes
                          : left_over_at + (g * left_over + t - sides) * row_bytes;
       });
  write(begin, states, nullptr);
  return runs;
}

States Folder::widen(const States& runs, DType dtype, char* bytes) const {
  const int64_t elements = runs.count * width_;
  const States wide{bytes, bytes + 8 * elements, dtype, runs.count, width_};
  simd::convert(wide.values, dtype, runs.values, runs.dtype, elements);
  if (job_.reduction.has_extra()) {
    simd::convert(wide.extras, dtype, runs.extras, runs.dtype, elements);
  }
  return wide;
}

void Folder::fold_long_spans(int64_t group, const int64_t* bounds, const States& totals) {
  // A first pass finds the run that holds the winner, and only that one is searched.
  const bool is_arg = job_.reduction.is_arg();
  const int64_t most_runs = is_arg ? kMostRuns : std::min(kMostRuns, slot_limit_ / run_limit_);
  const auto offset_of = [&](int64_t g, int64_t place) {
    return job_.offsets ? (job_.offsets[group + g] + place) * member_stride_
                        : (group + g) * source_.row_stride + place * member_stride_;
  };
  int64_t owners[kMostRuns];
  int64_t places[kMostRuns];
  alignas(64) char wide_bytes[16 * kMostRuns];
  auto* own = reinterpret_cast<char*>(states_.get());
  simd::Runs block{.data = source_.data,
                   .offsets = offsets_.get(),
                   .bounds = bounds_.get(),
                   .width = 1,
                   .out = own};
  for (int64_t g = 0, slot = bounds[0]; g < totals.count;) {
    int64_t runs = 0;
    for (bounds_[0] = 0; runs < most_runs && g < totals.count; ++runs) {
      // Runs of one length stay in step as they are read side by side.
      const int64_t left = bounds[g + 1] - slot;
      const int64_t length = left > 2 * run_limit_ ? run_limit_
                             : left > run_limit_   ? (left + 63) / 64 * 32
                                                   : left;
      owners[runs] = g;
      places[runs] = slot - job_.first_slot(group + g);
      offsets_[runs] = offset_of(g, places[runs]);
      bounds_[runs + 1] = bounds_[runs] + length;
      slot += length;
      g += static_cast<int64_t>(length == left);
    }
    const States narrow{own, own + 8 * runs, accumulator_, runs, 1};
    block.count = runs;
    if (is_arg) {
      kernel_(block);
      std::fill_n(narrow.extras, 8 * runs, 0);
    } else {
      run_kernels(block, narrow);
    }
    const States wide = widen(narrow, totals.dtype, wide_bytes);
    if (job_.reduction.has_extra() || size_of(wide.dtype) < 4) {
      for (int64_t r = 0; r < runs; ++r) {
        join(job_.reduction, totals.row(owners[r]), wide.row(r), 1, places[r]);
      }
    } else {
      simd::accumulate(job_.reduction.operation(), wide.dtype, totals.values, owners,
                       wide.row_bytes(), wide.values, runs, 1, false);
    }
  }
  if (!is_arg) return;
  simd::convert(reinterpret_cast<char*>(places), OARLOCK_INT64, totals.extras, totals.dtype,
                totals.count);
  for (int64_t g = 0; g < totals.count; ++g) {
    offsets_[g] = offset_of(g, places[g]);
    bounds_[g + 1] =
        bounds_[g] + std::min(run_limit_, bounds[g + 1] - job_.first_slot(group + g) - places[g]);
  }
  simd::convert(wide_bytes, accumulator_, totals.values, totals.dtype, totals.count);
  block.count = totals.count;
  block.reference = wide_bytes;
  extra_kernel_(block);
  simd::convert(wide_bytes, totals.dtype, own, accumulator_, totals.count);
  simd::map(OARLOCK_ADD, totals.dtype, totals.extras, totals.extras, wide_bytes, nullptr,
            totals.count);
}

void Folder::join_runs(const States& total, const States& runs, int64_t first_place) {
  const ScratchBytes bytes(16 * runs.count * width_);
  if (job_.reduction.has_extra()) {
    const States wide = widen(runs, total.dtype, bytes.get());
    for (int64_t r = 0; r < runs.count; ++r) {
      join(job_.reduction, total, wide.row(r), 1, first_place + bounds_[r]);
    }
    return;
  }
  const States wide = state_at(bytes.get());
  const int64_t bounds[] = {0, runs.count};
  simd::scale(offsets_.get(), {}, 0, runs.count, runs.row_bytes());
  simd::find_row_fold(job_.reduction.fold(), runs.dtype, total.dtype)({.data = runs.values,
                                                                       .offsets = offsets_.get(),
                                                                       .bounds = bounds,
                                                                       .count = 1,
                                                                       .width = width_,
                                                                       .out = wide.values});
  join(job_.reduction, total, wide, 1, 0);
}

void Folder::fold_range(int64_t group, int64_t begin, int64_t end, const States& total) {
  if (spans_ && !packs_) return fold_long_spans(group, std::array{begin, end}.data(), total);
  begin = fold_side_by_side(group, begin, end, total);
  const int64_t group_start = job_.first_slot(group);
  while (begin < end) {
    const bool interleaved = interleaves_ && end - begin >= 4 * kStreams;
    const int64_t length = interleaved ? kStreams : run_limit_;
    const int64_t wanted = interleaved ? (end - begin) / length : ceil_div(end - begin, length);
    const int64_t runs = std::min({row_limit_, slot_limit_ / length, wanted});
    for (int64_t r = 0; r <= runs; ++r) bounds_[r] = std::min(r * length, end - begin);
    join_runs(total, fold_runs(begin, runs, nullptr, interleaved), begin - group_start);
    begin += bounds_[runs];
  }
}

void Folder::fold_piece(const Piece& piece, char* state) {
  fold_range(piece.group, piece.begin, piece.end, empty_state(state));
}

void Folder::join_pieces(std::span<const Piece> pieces, char* states, int64_t state_stride) {
  const States total = state_at(states);
  for (int64_t p = 1; p < std::ssize(pieces); ++p) {
    join(job_.reduction, total, state_at(states + p * state_stride), 1, 0);
  }
  write(pieces[0].group, total, std::array{pieces[0].begin, pieces.back().end}.data());
}

}  // namespace oarlock::cpu
