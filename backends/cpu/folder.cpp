#include "cpu/folder.h"

#include <bit>

#include "cpu/elements.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMaxSlots = simd::kMaxSpan;
constexpr int64_t kMaxLookahead = 32;
constexpr int64_t kMaxRows = 512;
constexpr int64_t kStateElements = 4096;
constexpr int64_t kMaxPanel = 1024;
constexpr int64_t kPackedElements = 8192;
constexpr int64_t kStreams = 8;
/// Of long groups, and of their runs, in one batch.
constexpr int64_t kMostRuns = 64;
/// Narrow dense rows are folded this many side by side, as one wide row.
constexpr int64_t kSideBySide = 32;

simd::Fold fold_of(const Reduction& reduction) {
  const OarlockMap op = reduction.operation();
  if (op == OARLOCK_ADD || op == OARLOCK_MUL)
    return op == OARLOCK_ADD ? simd::Fold::sum : simd::Fold::prod;
  return op == OARLOCK_MAXIMUM ? simd::Fold::max : simd::Fold::min;
}

simd::Fold first_pass(const FoldJob& job) {
  return job.weights.data != nullptr ? simd::Fold::weighted_sum : fold_of(job.reduction);
}

DType accumulator_of(const FoldJob& job) {
  return job.reduction.accumulator(job.source.dtype, job.out.dtype);
}

simd::FoldKernel extra_pass(const FoldJob& job, DType source) {
  return simd::find_fold(job.reduction.is_arg() ? simd::Fold::first_match : simd::Fold::sum_exp,
                         source, accumulator_of(job));
}

bool reads_type(const FoldJob& job) {
  return simd::find_fold(first_pass(job), job.source.dtype, accumulator_of(job)).rows != nullptr;
}

bool is_evenly_spaced(const FoldJob& job) {
  if (job.members || job.member_axes.rank() > 1) return false;
  const Axis<1> members = job.member_axes.inner();
  return job.offsets || job.groups == 1 ||
         job.source.row_stride == members.extent * members.stride[0];
}

}  // namespace

int64_t panel_width(const FoldJob& job) {
  if (job.width <= 64) return job.width;
  int64_t limit = kMaxPanel;
  if (!job.source.has_dense_rows(job.width) || !reads_type(job)) {
    const int64_t run = job.offsets ? simd::kMaxRun : job.member_axes.count();
    limit = std::clamp<int64_t>(kPackedElements / run / 64 * 64, 64, kMaxPanel);
  }
  const int64_t even = ceil_div(job.width, ceil_div(job.width, limit));
  return std::min(job.width, ceil_div(even, 64) * 64);
}

Folder::Folder(const FoldJob& job, int64_t panel)
    : job_(job),
      accumulator_(accumulator_of(job)),
      group_size_(job.member_axes.count()),
      member_stride_(job.member_axes.inner().stride[0]),
      evenly_spaced_(is_evenly_spaced(job)),
      spans_(job.width == 1 && job.weights.data == nullptr && !job.members),
      kernel_(simd::find_fold(first_pass(job), job.source.dtype, accumulator_)),
      run_limit_(spans_ ? simd::kMaxSpan : simd::kMaxRun),
      slot_limit_(kMaxSlots),
      row_limit_(std::clamp<int64_t>(kStateElements / panel, 1, kMaxRows)),
      offsets_(kMaxSlots + kMaxLookahead),
      bounds_(kMaxRows + 1),
      states_(2 * row_limit_ * panel),
      weights_(job.weights.data != nullptr ? kMaxSlots : 0) {
  const int64_t size = size_of(job.source.dtype);
  const bool adjacent = !job.members && job.member_axes.rank() <= 1 && member_stride_ == size;
  packs_ = kernel_.rows == nullptr || (spans_ ? !adjacent : !job.source.has_dense_rows(job.width));
  if (packs_) {
    kernel_ = simd::find_fold(first_pass(job), accumulator_, accumulator_);
    slot_limit_ = std::clamp(kPackedElements / panel, run_limit_, kMaxSlots);
  } else if (spans_) {
    // A second pass should find a block in the cache.
    slot_limit_ = (job.reduction.has_extra() ? 4 : 64) * kMaxSlots;
  } else {
    const int64_t row_bytes = panel * size;
    // Dense rows that far apart are best read a few at a time, each from end to end.
    if (!job.members && row_bytes >= 1024) run_limit_ = 16;
    const bool is_near = job.members && group_size_ * row_bytes <= kFarBytes / 2;
    if (!is_near && (job.members || (row_bytes >= 64 && row_bytes < 1024))) {
      lookahead_ = std::clamp<int64_t>(4096 / row_bytes, 8, kMaxLookahead);
    }
    interleaves_ = !job.members && job.member_axes.rank() == 1 && member_stride_ == row_bytes &&
                   row_bytes >= 128 && row_bytes < 4096 && !job.reduction.has_extra() &&
                   job.weights.data == nullptr;
    // Later passes over a block should find it in the cache.
    slot_limit_ = std::clamp((int64_t{128} << 10) / row_bytes, run_limit_, kMaxSlots);
  }
  if (job.reduction.has_extra()) {
    extra_kernel_ = extra_pass(job, packs_ ? accumulator_ : job.source.dtype);
  }
}

void Folder::select(int64_t lane, int64_t column, int64_t width) {
  const auto offsets = job_.lanes.at(lane);
  out_ = job_.out.moved(offsets[0]).from(0, column);
  base_ = job_.base.moved(offsets[1]).from(0, column);
  source_ = job_.source.moved(offsets[2]).from(0, column);
  width_ = width;
  straddles_ =
      (reinterpret_cast<intptr_t>(source_.data) | member_stride_ | width * size_of(source_.dtype)) %
          std::min<int64_t>(64, std::bit_ceil<uint64_t>(width * size_of(source_.dtype))) !=
      0;
}

void Folder::locate(int64_t first_slot, int64_t count) {
  int64_t* offsets = offsets_.get();
  const Nest<1>& axes = job_.member_axes;
  if (evenly_spaced_ || (job_.members && axes.rank() <= 1)) {
    return simd::scale(offsets, job_.members, first_slot, count, member_stride_);
  }
  if (job_.members) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = axes.at(job_.members[first_slot + i])[0];
    return;
  }
  const int64_t inner = axes.inner().extent;
  int64_t group = job_.offsets ? 0 : first_slot / group_size_;
  int64_t member = first_slot - group * group_size_;
  for (int64_t i = 0; i < count;) {
    const int64_t origin = group * job_.source.row_stride + axes.at(member)[0];
    const int64_t run = std::min(count - i, inner - (member < inner ? member : member % inner));
    for (int64_t j = 0; j < run; ++j) offsets[i + j] = origin + j * member_stride_;
    i += run;
    member += run;
    if (member == group_size_) member = 0, ++group;
  }
}

States Folder::fold_runs(int64_t first_slot, int64_t runs, char* values, bool interleaved) {
  const int64_t slots = bounds_[runs];
  auto* own = reinterpret_cast<char*>(states_.get());
  if (values == nullptr) values = own;
  const States states{values, own + runs * width_ * 8, accumulator_, runs, width_};
  simd::Runs block{source_.data, offsets_.get(), bounds_.get(), runs,    width_,
                   lookahead_,   straddles_,     nullptr,       nullptr, values};
  if (job_.weights.data != nullptr) {
    block.weights = as_dense(job_.weights.from(first_slot, 0), accumulator_, slots, 1,
                             reinterpret_cast<char*>(weights_.get()));
  }
  const ScratchBytes packed(packs_ ? slots * states.row_bytes() : 0);
  if (packs_) {
    Rows rows = source_;
    rows.row_stride = member_stride_;
    if (evenly_spaced_) {
      rows = rows.from(first_slot, 0);
    } else if (locate(first_slot, slots);
               runs == 1 && !job_.members && job_.member_axes.rank() == 1) {
      rows = rows.moved(offsets_[0]);
    } else {
      rows = rows.listed(offsets_.get());
    }
    copy_rows(Rows::dense(packed.get(), accumulator_, width_), rows, slots, width_);
    block.data = packed.get();
    simd::scale(offsets_.get(), spans_ ? IndexVector(bounds_.get()) : IndexVector(), 0,
                spans_ ? runs : slots, states.row_bytes());
  } else if (spans_ && evenly_spaced_) {
    block.data += first_slot * member_stride_;
    simd::scale(offsets_.get(), bounds_.get(), 0, runs, member_stride_);
  } else if (spans_) {
    // Uniform groups with gaps between them.
    block.data += first_slot / group_size_ * source_.row_stride;
    simd::scale(offsets_.get(), {}, 0, runs, source_.row_stride);
  } else if (kernel_.reads_members && job_.members && !job_.members.is_int64 &&
             job_.member_axes.rank() <= 1 &&
             first_slot + slots + lookahead_ <= job_.first_slot(job_.groups)) {
    block.members = static_cast<const int32_t*>(job_.members.data) + first_slot;
    block.member_stride = member_stride_;
  } else if (interleaved) {
    locate(first_slot, 1);
    block.data += offsets_[0];
    block.lookahead = 0;
    for (int64_t r = 0; r < runs; ++r) {
      for (int64_t s = 0; s < kStreams; ++s)
        offsets_[r * kStreams + s] = (s * runs + r) * member_stride_;
    }
  } else {
    const int64_t known = std::min(slots + lookahead_, job_.first_slot(job_.groups) - first_slot);
    locate(first_slot, known);
    std::fill(offsets_.get() + known, offsets_.get() + slots + lookahead_, 0);
  }
  run_kernels(block, states);
  return states;
}

void Folder::run_kernels(simd::Runs block, const States& states) const {
  (spans_ ? kernel_.spans : kernel_.rows)(block);
  if (!job_.reduction.has_extra()) return;
  block.lookahead = 0;
  block.reference = states.values;
  block.out = states.extras;
  (spans_ ? extra_kernel_.spans : extra_kernel_.rows)(block);
}

int64_t Folder::fold_short_groups(int64_t begin, int64_t end) {
  const int64_t first_slot = job_.first_slot(begin);
  const int64_t most = std::min(row_limit_, end - begin);
  int64_t* bounds = bounds_.get();
  int64_t runs = 0;
  bounds[0] = 0;
  if (job_.offsets) {
    const IndexVector offsets = job_.offsets;
    const int64_t run_limit = run_limit_;
    const int64_t slot_limit = slot_limit_;
    for (int64_t last = 0; runs < most; bounds[++runs] = last) {
      const int64_t bound = offsets[begin + runs + 1] - first_slot;
      if (bound - last > run_limit || bound > slot_limit) break;
      last = bound;
    }
  } else if (group_size_ <= run_limit_) {
    runs = std::min(most, slot_limit_ / group_size_);
    simd::scale(bounds, {}, 0, runs + 1, group_size_);
  }
  if (runs == 0) return 0;
  const Reduction& reduction = job_.reduction;
  const bool direct = out_.dtype == accumulator_ && out_.is_dense(runs, width_) && !job_.targets &&
                      !reduction.in_place && !reduction.has_extra() &&
                      reduction.stores == Stores::cached;
  write(begin, fold_runs(first_slot, runs, direct ? out_.row(begin) : nullptr), bounds);
  return runs;
}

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
    for (int64_t g = 0; g < count; ++g)
      fold_range(begin + g, bounds[g], bounds[g + 1], totals.row(g));
  }
  write(begin, totals, bounds);
  return count;
}

void Folder::fold_groups(int64_t begin, int64_t end, int64_t longest) {
  while (begin < end) {
    const int64_t done = fold_short_groups(begin, end);
    begin += done > 0 ? done : fold_long_groups(begin, end, longest);
  }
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
                     job_.weights.data == nullptr &&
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
  sides.width = width_;
  for (int64_t side = 0; side < kSideBySide; ++side) {
    join(job_.reduction, total, sides.row(side), kSideBySide, place + side);
  }
  return begin + rows * kSideBySide;
}

States Folder::widen(const States& runs, DType dtype, char* bytes) const {
  const int64_t elements = runs.count * width_;
  const States wide{bytes, bytes + 8 * elements, dtype, runs.count, width_};
  simd::convert(wide.values, dtype, runs.values, runs.dtype, elements);
  if (job_.reduction.has_extra())
    simd::convert(wide.extras, dtype, runs.extras, runs.dtype, elements);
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
      kernel_.spans(block);
      std::fill_n(narrow.extras, 8 * runs, 0);
    } else {
      run_kernels(block, narrow);
    }
    const States wide = widen(narrow, totals.dtype, wide_bytes);
    if (job_.reduction.has_extra() || size_of(wide.dtype) == 1) {
      for (int64_t r = 0; r < runs; ++r)
        join(job_.reduction, totals.row(owners[r]), wide.row(r), 1, places[r]);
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
  extra_kernel_.spans(block);
  simd::convert(wide_bytes, totals.dtype, own, accumulator_, totals.count);
  simd::map(OARLOCK_ADD, totals.dtype, totals.extras, totals.extras, wide_bytes, nullptr,
            totals.count);
}

void Folder::join_runs(const States& total, const States& runs, int64_t first_place) {
  const ScratchBytes bytes(16 * runs.count * width_);
  if (job_.reduction.has_extra()) {
    const States wide = widen(runs, total.dtype, bytes.get());
    for (int64_t r = 0; r < runs.count; ++r)
      join(job_.reduction, total, wide.row(r), 1, first_place + bounds_[r]);
    return;
  }
  const States wide = state_at(bytes.get());
  const int64_t bounds[] = {0, runs.count};
  simd::scale(offsets_.get(), {}, 0, runs.count, runs.row_bytes());
  simd::find_fold(fold_of(job_.reduction), runs.dtype, total.dtype)
      .rows({.data = runs.values,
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

void Folder::write(int64_t group, const States& states, const int64_t* bounds) {
  const int64_t count = states.count;
  Destination destination{out_.from(group, 0), base_.from(group, 0)};
  int64_t counts[kMaxRows];
  int64_t first_slots[kMaxRows];
  int64_t out_offsets[kMaxRows];
  int64_t base_offsets[kMaxRows];
  if (job_.offsets || job_.reduction.kind == OARLOCK_MEAN) {
    for (int64_t g = 0; g < count; ++g) counts[g] = bounds[g + 1] - bounds[g];
    destination.counts = counts;
  }
  if (job_.offsets && job_.reduction.is_arg()) {
    simd::scale(first_slots, job_.offsets, group, count, 1);
    destination.first_slots = first_slots;
    destination.positions = job_.members;
  }
  if (job_.targets) {
    simd::scale(out_offsets, job_.targets, group, count, out_.row_stride);
    simd::scale(base_offsets, job_.targets, group, count, base_.row_stride);
    destination.out = out_.listed(out_offsets);
    destination.base = base_.listed(base_offsets);
  }
  finish(job_.reduction, states, destination);
}

}  // namespace oarlock::cpu
