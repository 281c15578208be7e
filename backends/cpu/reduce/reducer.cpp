#include "cpu/reduce/reducer.h"

#include <bit>
#include <numeric>

namespace oarlock::cpu {
namespace {

constexpr int64_t kMaxSlots = simd::kMaxSpan;
constexpr int64_t kMaxLookahead = 32;
constexpr int64_t kMaxRows = 512;
constexpr int64_t kStateElements = 4096;
constexpr int64_t kMaxPanel = 1024;
constexpr int64_t kPackedElements = 8192;

constexpr int64_t kMaxStreams = 40;
constexpr int64_t kStripRows = 16;
/// Such a span is an accurate run even with no SIMD lanes to share its terms.
constexpr int64_t kMaxUniformSpan = simd::kMaxRun;
/// A merged row is then reduced over its parts, which adds up to 32 terms to the same float32 sum.
constexpr int64_t kMaxMergedRun = simd::kMaxRun - 32;

constexpr auto kCounting = [] {
  std::array<int32_t, kMaxSlots + kMaxLookahead> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

/// Whether the weights must be applied to a copy of the rows, because no kernel fuses this case.
bool combines_first(const ReduceJob& job) {
  return job.weights && (job.mask || job.weights.combine != OARLOCK_MUL ||
                         job.reduction.operation() != OARLOCK_ADD || !is_float(job.source.dtype));
}

simd::Reduce first_pass(const ReduceJob& job) {
  if (job.mask) return simd::Reduce::masked_sum;
  if (!job.weights || combines_first(job)) return job.reduction.simd_kind();
  return job.weights.depth < job.width ? simd::Reduce::head_sum : simd::Reduce::weighted_sum;
}

DType accumulator_of(const ReduceJob& job) {
  return job.reduction.accumulator(job.source.dtype, job.out.dtype);
}

bool reads_type(const ReduceJob& job) {
  return simd::find_row_kernel(first_pass(job), job.source.dtype, accumulator_of(job)) != nullptr;
}

/// Whether long groups of wide rows, if they need converting, are best packed a few whole rows at a
/// time.
bool packs_in_strips(const ReduceJob& job) {
  return !job.offsets && job.width > 64 && job.member_axes.count() > kStripRows &&
         job.source.has_dense_rows(job.width);
}

bool is_beyond_l2(const ReduceJob& job) {
  return job.first_slot(job.groups) * job.width * job.slices.count() * size_of(job.source.dtype) >
         4 * kL2Bytes;
}

}  // namespace

int64_t panel_width(const ReduceJob& job) {
  if (job.width <= 64) return job.width;
  int64_t limit = kMaxPanel;
  if (!job.source.has_dense_rows(job.width) || !reads_type(job)) {
    const int64_t run = job.offsets ? simd::kMaxRun : job.member_axes.count();
    limit = std::clamp<int64_t>(
        kPackedElements / (packs_in_strips(job) ? kStripRows : run) / 64 * 64, 64, kMaxPanel);
  } else if (combines_first(job) || job.weights.depth < 4) {
    limit = 256;
  } else if (!job.offsets && job.member_axes.count() <= 8) {
    limit = kStateElements;
  }
  const int64_t width = ceil_div(job.width, ceil_div(job.width, limit));
  return std::min(job.width, ceil_div(width, 64) * 64);
}

Reducer::Reducer(const ReduceJob& job, int64_t panel)
    : job_(job),
      accumulator_(accumulator_of(job)),
      group_size_(job.member_axes.count()),
      member_stride_(job.member_axes.inner().stride[0]),
      evenly_spaced_(job.is_evenly_spaced()),
      spans_(job.width == 1 && !job.members),
      uniform_(spans_ && !job.offsets && group_size_ <= kMaxUniformSpan &&
               job.groups >= kMinUniformSpans),
      kernel_(find_kernel(first_pass(job), job.source.dtype)),
      run_limit_(spans_ ? simd::kMaxSpan : simd::kMaxRun),
      slot_limit_(kMaxSlots),
      row_limit_(std::clamp<int64_t>(kStateElements / panel, 1, kMaxRows)),
      offsets_(kMaxSlots + kMaxLookahead),
      bounds_(kMaxRows + 1),
      states_(2 * row_limit_ * panel),
      heads_(first_pass(job) == simd::Reduce::head_sum ? panel : 0) {
  const int64_t size = size_of(job.source.dtype);
  const bool adjacent = !job.members && job.member_axes.rank() <= 1 && member_stride_ == size;
  packs_ = kernel_ == nullptr || combines_first(job) ||
           (spans_ ? !adjacent : !job.source.has_dense_rows(job.width));
  if (packs_) {
    kernel_ = find_kernel(first_pass(job), accumulator_);
    if (packs_in_strips(job))
      run_limit_ = std::clamp(kPackedElements / panel, kStripRows, run_limit_);
    slot_limit_ = std::clamp(kPackedElements / panel, run_limit_, kMaxSlots);
  } else if (spans_) {
    // A second pass should find a block in the cache.
    slot_limit_ = (job.reduction.has_aux() ? 4 : 64) * kMaxSlots;
    const int64_t block = uniform_ ? std::min(slot_limit_, row_limit_ * group_size_) : slot_limit_;
    const bool is_one_pass = uniform_ && !job.reduction.has_aux();
    if (is_beyond_l2(job) && (!uniform_ || evenly_spaced_)) {
      ahead_ = is_one_pass ? std::max(kStreamAhead, 16 * group_size_ * size) : block * size;
    }
  } else {
    const int64_t row_bytes = panel * size;
    // The hardware prefetcher follows only so many streams, so long rows are read a few at a time.
    if (!job.members && row_bytes >= 1024 && group_size_ > kMaxStreams) run_limit_ = kStripRows;
    const bool fits_l2 = job.members && group_size_ * row_bytes <= kL2Bytes / 2;

    if (!fits_l2 &&
        (job.members || (row_bytes >= 64 && row_bytes < 1024 && member_stride_ != row_bytes))) {
      lookahead_ = std::clamp<int64_t>((job.members ? 8192 : 4096) / row_bytes, 8, kMaxLookahead);
    }
    if (!job.members && is_beyond_l2(job)) ahead_ = distance_ahead(row_bytes, panel < job.width);
    interleaves_ = !job.members && job.member_axes.rank() == 1 && member_stride_ == row_bytes &&
                   row_bytes >= 128 && row_bytes < 4096 && !job.reduction.has_aux();
    if (evenly_spaced_ && !job.offsets && job.groups > 1 && member_stride_ == row_bytes &&
        panel * size_of(accumulator_) < 32 && !job.reduction.has_aux() && group_size_ >= 64 &&
        group_size_ <= 16 * kMaxMergedRun) {
      merged_rows_ = group_size_ <= 256 ? 8 : 16;
    }
    // Later passes over a block should find it in the cache.
    slot_limit_ = std::clamp((int64_t{128} << 10) / row_bytes, run_limit_, kMaxSlots);
    if (job.weights.depth < panel) {
      slot_limit_ =
          std::clamp(kPackedElements / 2 / (panel / job.weights.depth), run_limit_, slot_limit_);
    }
  }
  if (job.reduction.has_aux()) {
    aux_kernel_ =
        find_kernel(job.reduction.is_arg() ? simd::Reduce::first_match : simd::Reduce::sum_exp,
                    packs_ ? accumulator_ : job.source.dtype);
  }
}

simd::ReduceKernel Reducer::find_kernel(simd::Reduce kind, DType source) const {
  if (!spans_) return simd::find_row_kernel(kind, source, accumulator_);
  const simd::SpanKernels kernels = simd::find_span_kernels(kind, source, accumulator_);
  return uniform_ ? kernels.uniform : kernels.ragged;
}

int64_t Reducer::distance_ahead(int64_t row_bytes, bool has_panels) const {
  const int64_t rows = std::min(group_size_, run_limit_);
  // Wide rows are read in tiles, each down a whole run.
  if (member_stride_ == row_bytes)
    return std::max(kStreamAhead, row_bytes > 256 ? rows * row_bytes : 0);
  if (group_size_ > run_limit_ || job_.offsets) return rows * member_stride_;
  return has_panels && job_.groups == 1 ? row_bytes : job_.source.row_stride;
}

void Reducer::select(int64_t slice, int64_t column, int64_t width) {
  const auto offsets = job_.slices.at(slice);
  out_ = job_.out.moved(offsets[0]).from(0, column);
  base_ = job_.base.moved(offsets[1]).from(0, column);
  source_ = job_.source.moved(offsets[2]).from(0, column);
  width_ = width;
  column_ = column;
  if (first_pass(job_) == simd::Reduce::head_sum) {
    const auto number = [&](auto* heads) {
      const int64_t depth = job_.weights.depth;
      for (int64_t c = 0; c < width; ++c) heads[c] = static_cast<int>((column % depth + c) / depth);
    };
    accumulator_ == OARLOCK_FLOAT64 ? number(heads_.get())
                                    : number(reinterpret_cast<int32_t*>(heads_.get()));
  }
  const int64_t row_bytes = width * size_of(source_.dtype);
  const auto alignment = std::min<int64_t>(64, std::bit_ceil<uint64_t>(row_bytes));
  straddles_ =
      (reinterpret_cast<intptr_t>(source_.data) | member_stride_ | row_bytes) % alignment != 0;
}

Accumulators Reducer::reduce_runs(int64_t first_slot, int64_t runs, char* values,
                                  bool interleaved) {
  const int64_t slots = bounds_[runs];
  auto* own = reinterpret_cast<char*>(states_.get());
  if (values == nullptr) values = own;
  const Accumulators states{values, own + runs * width_ * 8, accumulator_, runs, width_};
  simd::Runs block{source_.data, offsets_.get(), bounds_.get(), runs,    width_,
                   lookahead_,   straddles_,     nullptr,       nullptr, values};
  const Panel panel{first_slot, slots, column_, width_};
  const bool weighs = job_.weights && !combines_first(job_);
  block.weight_stride = job_.mask ? Mask::bytes_in(panel)
                        : weighs  ? job_.weights.heads_in(panel) * size_of(accumulator_)
                                  : 0;
  const ScratchBytes weights(block.weight_stride > 0 ? slots * block.weight_stride + kOverreadBytes
                                                     : 0);
  if (job_.mask) {
    block.weights = job_.mask.pack(panel, weights.get()).data;
  } else if (weighs) {
    block.weights = job_.weights.pack(panel, accumulator_, weights.get()).data;
    block.heads = reinterpret_cast<char*>(heads_.get());
  }
  const ScratchBytes packed(packs_ ? slots * states.row_bytes() : 0);
  if (packs_) {
    const Rows rows = job_.rows_of(source_, first_slot, slots, runs == 1, offsets_.get());
    const Rows copy = Rows::dense(packed.get(), accumulator_, width_);
    copy_rows(copy, rows, slots, width_);
    if (job_.weights && !weighs) job_.weights.apply(panel, copy);
    block.data = packed.get();
    if (uniform_) {
      block.width = group_size_;
      block.member_stride = group_size_ * size_of(accumulator_);
    } else {
      simd::row_offsets(offsets_.get(), spans_ ? IndexVector(bounds_.get()) : IndexVector(), 0,
                        spans_ ? runs : slots, states.row_bytes());
    }
  } else if (uniform_) {
    block.data += first_slot / group_size_ * source_.row_stride;
    block.width = group_size_;
    block.member_stride = source_.row_stride;
  } else if (spans_ && evenly_spaced_) {
    block.data += first_slot * member_stride_;
    simd::row_offsets(offsets_.get(), bounds_.get(), 0, runs, member_stride_);
  } else if (spans_) {
    // Uniform groups with gaps between them.
    block.data += first_slot / group_size_ * source_.row_stride;
    simd::row_offsets(offsets_.get(), {}, 0, runs, source_.row_stride);
  } else if (is_float(source_.dtype) && job_.members && !job_.members.is_int64 &&
             job_.member_axes.rank() <= 1 &&
             first_slot + slots + lookahead_ <= job_.first_slot(job_.groups)) {
    block.members = static_cast<const int32_t*>(job_.members.data) + first_slot;
    block.member_stride = member_stride_;
  } else if (interleaved) {
    job_.locate(first_slot, 1, offsets_.get());
    block.data += offsets_[0];
    block.lookahead = 0;
    for (int64_t r = 0; r < runs; ++r) {
      for (int64_t s = 0; s < kStreams; ++s) {
        offsets_[r * kStreams + s] = (s * runs + r) * member_stride_;
      }
    }
  } else if (is_float(source_.dtype) && evenly_spaced_) {
    block.data += first_slot * member_stride_;
    block.members = kCounting.data();
    block.member_stride = member_stride_;
  } else {
    const int64_t known = std::min(slots + lookahead_, job_.first_slot(job_.groups) - first_slot);
    job_.locate(first_slot, known, offsets_.get());
    std::fill(offsets_.get() + known, offsets_.get() + slots + lookahead_, 0);
  }
  run_kernels(block, states);
  return states;
}

void Reducer::run_kernels(simd::Runs block, const Accumulators& states) const {
  // With two passes, the second reads from the cache, and so has time to prefetch the next block.
  block.ahead = job_.reduction.has_aux() ? 0 : ahead_;
  kernel_(block);
  if (!job_.reduction.has_aux()) return;
  block.lookahead = 0;
  block.ahead = ahead_;
  block.reference = states.values;
  block.out = states.aux;
  aux_kernel_(block);
}

int64_t Reducer::reduce_short_groups(int64_t begin, int64_t end) {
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
    if (uniform_) {
      bounds[runs] = runs * group_size_;  // their kernel reads no bounds
    } else {
      simd::row_offsets(bounds, {}, 0, runs + 1, group_size_);
    }
  }
  if (runs == 0) return 0;
  const Reduction& reduction = job_.reduction;
  const bool direct = out_.dtype == accumulator_ && out_.is_dense(runs, width_) && !job_.targets &&
                      !reduction.in_place && !reduction.has_aux() &&
                      reduction.stores == Stores::cached;
  write(begin, reduce_runs(first_slot, runs, direct ? out_.row(begin) : nullptr), bounds);
  return runs;
}

void Reducer::reduce_groups(int64_t begin, int64_t end, int64_t longest) {
  while (begin < end) {
    const int64_t done =
        merged_rows_ > 1 ? reduce_merged_groups(begin, end) : reduce_short_groups(begin, end);
    begin += done > 0 ? done : reduce_long_groups(begin, end, longest);
  }
}

void Reducer::write(int64_t group, const Accumulators& states, const int64_t* bounds) {
  const int64_t count = states.count;
  Destination destination{out_.from(group, 0), base_.from(group, 0)};
  int64_t counts[kMaxRows];
  int64_t first_slots[kMaxRows];
  int64_t out_offsets[kMaxRows];
  int64_t base_offsets[kMaxRows];
  if (!job_.offsets) {
    destination.common_count = group_size_;
  } else {
    for (int64_t g = 0; g < count; ++g) counts[g] = bounds[g + 1] - bounds[g];
    destination.counts = counts;
  }
  if (job_.offsets && job_.reduction.is_arg()) {
    simd::row_offsets(first_slots, job_.offsets, group, count, 1);
    destination.first_slots = first_slots;
    destination.positions = job_.members;
  }
  if (job_.targets) {
    simd::row_offsets(out_offsets, job_.targets, group, count, out_.row_stride);
    simd::row_offsets(base_offsets, job_.targets, group, count, base_.row_stride);
    destination.out = out_.indexed(out_offsets);
    destination.base = base_.indexed(base_offsets);
  }
  finish(job_.reduction, states, destination);
}

}  // namespace oarlock::cpu
