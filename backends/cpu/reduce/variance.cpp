// Variances, dense and by group. Memory is read once: each short run of values gives its moments in
// float64, and those are joined in order. The job's `base` stands for the mean, if that is wanted.
#include <optional>

#include "cpu/index/sort.h"
#include "cpu/primitives.h"
#include "cpu/reduce/rescale.h"
#include "cpu/reduce/schedule.h"
#include "cpu/simd/statistics.h"

namespace oarlock::cpu {
namespace {

using simd::Moments;

/// A block of values, and the moments of its runs, should stay in the L1 or L2 cache.
constexpr int64_t kBlockElements = 8192;
constexpr int64_t kMomentElements = 1024;
constexpr int64_t kMaxPanel = 512;
constexpr int64_t kMaxLookahead = 64;

Moments moments_at(void* memory, int64_t count) {
  auto* first = static_cast<double*>(memory);
  return {first, first + count, first + 2 * count};
}

struct Output {
  const OarlockVariance& args;
  bool is_grouped;
  /// What the values are multiplied by.
  double scale;

  /// Writes `groups` rows, where row g is of bounds[g + 1] - bounds[g] values.
  void write(const Rows& out, const Rows& mean, const Moments& moments, const int64_t* bounds,
             int64_t groups, int64_t width) const {
    const int64_t elements = groups * width;
    double* results = moments.squares;
    const Rows dense = Rows::dense(results, OARLOCK_FLOAT64, width);
    const auto divisor = [&](int64_t g) {
      return std::max(static_cast<double>(bounds[g + 1] - bounds[g]) - args.correction, 0.0);
    };
    for (int64_t g = 0; g < groups; ++g) {
      const double by = divisor(g);
      for (int64_t c = 0; c < width; ++c) results[g * width + c] /= by;
    }
    if (args.takes_root != 0) {
      simd::map(OARLOCK_SQRT, dense.dtype, dense.data, dense.data, nullptr, nullptr, elements);
    } else {
      rescale(results, elements, 1 / scale);  // squares have the scale twice
    }
    merge_rescaled(results, out, groups, width, scale);
    if (is_grouped) {
      double fill = 0;
      simd::convert(reinterpret_cast<char*>(&fill), OARLOCK_FLOAT64,
                    reinterpret_cast<const char*>(args.fill.bytes), out.dtype, 1);
      for (int64_t g = 0; g < groups; ++g) {
        if (divisor(g) == 0) std::fill_n(results + g * width, width, fill);
      }
    }
    copy_rows(out, dense, groups, width);
    if (args.mean.buffer == nullptr) return;
    for (int64_t i = 0; i < elements; ++i) results[i] = moments.shift[i] + moments.residual[i];
    merge_rescaled(results, mean, groups, width, scale);
    copy_rows(mean, dense, groups, width);
  }
};

/// A worker for `schedule_reduction`.
class VarianceWorker {
 public:
  static constexpr int64_t kStateBytes = 3 * sizeof(double);

  VarianceWorker(const ReduceJob& job, int64_t panel, const Output& output)
      : job_(job),
        output_(output),
        dtype_(is_float(job.source.dtype) && output.scale == 1 ? compute_type(job.source.dtype)
                                                               : OARLOCK_FLOAT64),
        packs_(dtype_ != job.source.dtype || output.scale != 1 || !is_readable(job)),
        span_length_(job.width == 1 && job.member_axes.rank() > 1 && is_readable(job)
                         ? job.member_axes.inner().extent
                         : INT64_MAX),
        max_run_(job.width == 1 ? simd::kMaxSpan : std::min(kBlockElements / panel, simd::kMaxRun)),
        max_slots_(kBlockElements / panel),
        max_runs_(kMomentElements / panel) {}

  void select(int64_t slice, int64_t column, int64_t width) {
    const auto offsets = job_.slices.at(slice);
    out_ = job_.out.moved(offsets[0]).from(0, column);
    mean_ = job_.base.moved(offsets[1]).from(0, column);
    source_ = job_.source.moved(offsets[2]).from(0, column);
    width_ = width;
  }

  void reduce_groups(int64_t group, int64_t end, int64_t longest) {
    const int64_t longest_run = std::min({max_run_, span_length_, longest});
    while (group < end) {
      const int64_t first = job_.first_slot(group);
      int64_t runs = 0;
      for (bounds_[0] = 0; runs < std::min(max_runs_, end - group); ++runs) {
        const int64_t bound = bounds_[runs + 1] = job_.first_slot(group + runs + 1) - first;
        if (bound - bounds_[runs] > longest_run || bound > max_slots_) break;
      }
      if (runs > 0) {
        write(group, moments_of_runs(first, runs, runs == 1), bounds_.get(), runs);
      } else if (bounds_[1] <= longest) {
        const Piece whole{group, first, first + bounds_[1]};
        const ScratchBytes state(width_, kStateBytes);
        reduce_piece(whole, state.get());
        join_pieces({&whole, 1}, state.get(), 0);
      }
      group += std::max<int64_t>(runs, 1);
    }
  }

  void reduce_piece(const Piece& piece, char* state) {
    const Moments total = moments_at(state, width_);
    for (int64_t first = piece.begin; first < piece.end;) {
      const int64_t slots = std::min(max_slots_, piece.end - first);
      int64_t runs = 0;
      for (bounds_[0] = 0; runs < max_runs_ && bounds_[runs] < slots; ++runs) {
        const int64_t left_in_span = span_length_ - (first + bounds_[runs]) % span_length_;
        bounds_[runs + 1] = std::min(slots, bounds_[runs] + std::min(max_run_, left_in_span));
      }
      const Moments moments = moments_of_runs(first, runs, true);
      for (int64_t r = 0; r < runs; ++r) {
        join(total, first + bounds_[r] - piece.begin, moments.from(r * width_),
             bounds_[r + 1] - bounds_[r]);
      }
      first += bounds_[runs];
    }
  }

  void join_pieces(std::span<const Piece> pieces, char* states, int64_t state_stride) const {
    const Moments total = moments_at(states, width_);
    for (int64_t p = 1; p < std::ssize(pieces); ++p) {
      join(total, pieces[p].begin - pieces[0].begin, moments_at(states + p * state_stride, width_),
           pieces[p].end - pieces[p].begin);
    }
    write(pieces[0].group, total, std::array{pieces[0].begin, pieces.back().end}.data(), 1);
  }

 private:
  /// Whether the kernel can read the values in place: as dense rows, or as spans that are not tiny.
  static bool is_readable(const ReduceJob& job) {
    if (job.width > 1) return job.source.has_dense_rows(job.width);
    const Axis<1> span = job.member_axes.inner();
    return !job.members && span.stride[0] == size_of(job.source.dtype) && span.extent >= 16;
  }

  void join(const Moments& total, int64_t count, const Moments& next, int64_t next_count) const {
    if (count > 0) return simd::join_moments(total, count, next, next_count, width_);
    std::copy_n(next.shift, width_, total.shift);
    std::copy_n(next.residual, width_, total.residual);
    std::copy_n(next.squares, width_, total.squares);
  }

  void write(int64_t group, const Moments& moments, const int64_t* bounds, int64_t groups) const {
    output_.write(out_.from(group, 0), mean_.from(group, 0), moments, bounds, groups, width_);
  }

  /// The runs are given by `bounds_`, which count from the slot `first`.
  Moments moments_of_runs(int64_t first, int64_t runs, bool is_one_group) {
    const int64_t slots = bounds_[runs];
    const int64_t row_bytes = width_ * size_of(dtype_);
    int64_t* offsets = offsets_.get();
    simd::Runs block{source_.data, offsets, bounds_.get(), runs, width_};
    if (packs_ && slots > 0) {
      block.data = reinterpret_cast<char*>(packed_.get());
      copy_rows(Rows::dense(block.data, dtype_, width_),
                job_.rows_of(source_, first, slots, is_one_group, offsets), slots, width_);
      rescale(packed_.get(), slots * width_, output_.scale);
    }
    if (width_ > 1 && packs_) {
      simd::row_offsets(offsets, {}, 0, slots, row_bytes);
    } else if (width_ > 1) {
      block.lookahead = std::clamp<int64_t>(4096 / row_bytes, 16, kMaxLookahead);
      const int64_t known = std::min(slots + block.lookahead, job_.first_slot(job_.groups) - first);
      job_.locate(first, known, offsets);
      std::fill(offsets + known, offsets + slots + block.lookahead, 0);
    } else if (packs_ || job_.is_evenly_spaced()) {
      block.data += packs_ ? 0 : first * row_bytes;
      simd::row_offsets(offsets, bounds_.get(), 0, runs, row_bytes);
    } else {
      for (int64_t r = 0; r < runs; ++r) job_.locate(first + bounds_[r], 1, offsets + r);
    }
    const Moments moments = moments_at(moments_.get(), runs * width_);
    simd::find_moments(moments, dtype_, block);
    return moments;
  }

  const ReduceJob& job_;
  const Output& output_;
  /// The type that the kernel reads, and whether the values are first copied into it.
  const DType dtype_;
  const bool packs_;
  /// If a group is several spans, their length. No run crosses from one to the next.
  const int64_t span_length_;
  const int64_t max_run_;
  /// In one block.
  const int64_t max_slots_;
  const int64_t max_runs_;

  Rows out_;
  Rows mean_;
  Rows source_;
  int64_t width_ = 0;

  Scratch<int64_t> offsets_{max_slots_ + kMaxLookahead};
  Scratch<int64_t> bounds_{max_runs_ + 1};
  Scratch<double> packed_{packs_ ? kBlockElements : 0};
  Scratch<double> moments_{3 * kMomentElements};
};

void reduce_variances(const OarlockCall& call, const ReduceJob& job, const Output& output) {
  // The kernel would take a last panel of one column for a span, so there must be none.
  const int64_t even = ceil_div(job.width, ceil_div(job.width, kMaxPanel));
  int64_t panel = std::min(job.width, ceil_div(even, 16) * 16);
  while (job.width > 1 && job.width % panel == 1) --panel;
  schedule_reduction<VarianceWorker>(call, job, panel, output);
}

/// For one column with ids in no order, where sorting would cost more than the arithmetic. Each
/// chunk of the values updates a table of its own, and the tables are joined in order.
void variances_through_tables(const OarlockCall& call, const ReduceJob& job, const Output& output) {
  struct Entry {
    double shift, residual, squares, count;
    Moments moments() { return {&shift, &residual, &squares}; }
  };
  const int64_t length = job.member_axes.count();
  const int64_t entries = job.groups + 1;  // the first takes the skipped values
  const int64_t chunks = std::clamp<int64_t>(length / (16 * entries + 4 * kBlockElements), 1, 64);
  const Scratch<Entry> tables(chunks * entries);
  parallel_each(call, chunks, kBytesPerTask, [&](int64_t chunk) {
    Entry* table = tables.get() + chunk * entries;
    std::fill_n(table, entries, Entry{});
    double values[kMomentElements];
    int64_t ids[kMomentElements];
    const int64_t end = length * (chunk + 1) / chunks;
    for (int64_t first = length * chunk / chunks; first < end; first += kMomentElements) {
      const int64_t count = std::min(kMomentElements, end - first);
      copy_rows(Rows::dense(values, OARLOCK_FLOAT64, 1),
                Rows::of(output.args.values, 0).from(first, 0), count, 1);
      rescale(values, count, output.scale);
      read_ids(ids, output.args.ids, first, count);
      for (int64_t i = 0; i < count; ++i) {  // Welford's update, on the shifted values
        __builtin_prefetch(table + ids[std::min(i + 16, count - 1)] + 1, 1);
        Entry& entry = table[ids[i] + 1];
        if (entry.count == 0) entry.shift = values[i];
        const double deviation = values[i] - entry.shift;
        const double gap = deviation - entry.residual;
        entry.residual += gap * (1 / ++entry.count);
        entry.squares += gap * (deviation - entry.residual);
      }
    }
  });
  const int64_t blocks = ceil_div(job.groups, kMomentElements);
  parallel_each(call, blocks, chunks * kMomentElements * sizeof(Entry), [&](int64_t block) {
    const int64_t first = block * kMomentElements;
    const int64_t count = std::min(kMomentElements, job.groups - first);
    double squares[kMomentElements];
    int64_t bounds[kMomentElements + 1] = {};
    for (int64_t g = 0; g < count; ++g) {
      Entry total{};
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        Entry& next = tables[chunk * entries + first + g + 1];
        if (total.count == 0) {
          total = next;
        } else if (next.count > 0) {
          simd::join_moment(total.moments(), total.count, next.moments(), next.count);
          total.count += next.count;
        }
      }
      squares[g] = total.squares;
      bounds[g + 1] = bounds[g] + static_cast<int64_t>(total.count);
    }
    output.write(job.out.from(first, 0), {}, {.squares = squares}, bounds, count, 1);
  });
}

/// A standard deviation may fit its type where the squares underflow.
int flags_to_watch(const OarlockVariance& args) {
  return FE_OVERFLOW | (args.takes_root != 0 ? FE_UNDERFLOW : 0);
}

}  // namespace

void variance(const OarlockCall& call, const OarlockVariance* args) {
  const ReduceJob job = job_over_axes(args->out, args->mean, args->values);
  run_with_rescaling(args->values.dtype, flags_to_watch(*args),
                     [&](double scale) { reduce_variances(call, job, {*args, false, scale}); });
}

void segment_variance(const OarlockCall& call, const OarlockVariance* args) {
  constexpr int64_t kMaxTableGroups = int64_t{1} << 18;
  const OarlockView& out = args->out;
  const OarlockView& values = args->values;
  ReduceJob job;
  job.out = Rows::of(out, 0);
  job.source = {data_of(values), values.dtype, 0, byte_stride(values, 2)};
  job.width = values.shape[2];
  job.slices.push({values.shape[0], {byte_stride(out, 0), 0, byte_stride(values, 0)}});
  job.groups = args->ids.extent;
  job.member_axes.push({values.shape[1], {byte_stride(values, 1)}});
  job.offsets = IndexVector(args->groups.offsets);
  job.members = IndexVector(args->groups.order);
  const bool uses_tables = count_of(values) == values.shape[1] && job.groups <= kMaxTableGroups &&
                           !seem_sorted(args->ids, args->groups);
  std::optional<SortedIds> sorted;
  if (!uses_tables && !job.offsets) {
    sorted.emplace(call, Ids::of(args->ids), false);
    job.offsets = sorted->offsets;
    job.members = sorted->order;
  }
  run_with_rescaling(values.dtype, flags_to_watch(*args), [&](double scale) {
    (uses_tables ? variances_through_tables : reduce_variances)(call, job, {*args, true, scale});
  });
}

}  // namespace oarlock::cpu
