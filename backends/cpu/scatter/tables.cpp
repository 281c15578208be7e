// Privatisation: narrow rows are cheaper to add into a table of accumulators than to sort. A long
// index is cut into chunks, each with a private table. Their number depends on the shapes alone.
#include <bit>

#include "cpu/index/read_ahead.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMaxTables = 16;
constexpr int64_t kMinChunkElements = int64_t{32} << 10;
constexpr int64_t kFinishElements = 2048;
constexpr int64_t kCachedTableBytes = int64_t{256} << 10;

/// The tables of one part. A cell is a whole row if the row shares an index, or else one element.
class Tables {
 public:
  Tables(const ScatterJob& part, int64_t copies)
      : part_(part),
        copies_(copies),
        by_element_(!part.shares_index()),
        columns_outermost_(part.is_column_major()),
        dtype_(type_of(part)),
        width_(by_element_ ? 1 : part.row.extent),
        cells_(part.extent * (by_element_ ? part.row.extent : 1)),
        cell_bytes_(width_ * size_of(dtype_)),
        counted_(needs_counts(part.reduction)),
        reduction_(with_base_joined(part.reduction)),
        values_(copies * cells_ * cell_bytes_),
        counts_(counted_ ? copies * cells_ : 0) {}

  void run(const OarlockCall& call) const {
    parallel_each(call, copies_, kBytesPerTask, [&](int64_t copy) { accumulate(copy); });
    const int64_t columns = part_.row.extent;
    const int64_t step =
        std::max<int64_t>(1, kFinishElements / columns) * (by_element_ ? columns : 1);
    parallel_each(call, ceil_div(cells_, step), (copies_ + 2) * step * cell_bytes_,
                  [&](int64_t i) { write(i * step, std::min(step, cells_ - i * step)); });
  }

 private:
  static DType type_of(const ScatterJob& part) {
    const DType narrow = part.reduction.accumulator(part.updates.dtype, part.out.dtype);
    const bool wraps = part.out.dtype == OARLOCK_INT32;
    const bool is_long = part.max_group_size > simd::kMaxRun;
    return part.reduction.operation() == OARLOCK_ADD && is_long && !wraps ? widest_of_kind(narrow)
                                                                          : narrow;
  }

  /// With the base as a term, an empty group gives its base with no count to tell that it is empty.
  static bool needs_counts(const Reduction& reduction) {
    return !reduction.ignores_counts() &&
           (reduction.kind == OARLOCK_MEAN || reduction.in_place || !reduction.include_self);
  }

  static Reduction with_base_joined(Reduction reduction) {
    reduction.base_is_joined = reduction.include_self && !reduction.adds_zero();
    return reduction;
  }

  char* cell(int64_t copy, int64_t i) const {
    return values_.get() + (copy * cells_ + i) * cell_bytes_;
  }

  /// The first table starts from the base, if that is a term, and the others from the identity.
  void start(int64_t copy) const {
    const int64_t columns = part_.row.extent;
    if (copy == 0 && reduction_.base_is_joined) {
      return by_element_ && columns_outermost_
                 ? copy_rows(Rows::dense(cell(0, 0), dtype_, part_.extent), part_.base.transposed(),
                             columns, part_.extent)
                 : copy_rows(Rows::dense(cell(0, 0), dtype_, columns), part_.base, part_.extent,
                             columns);
    }
    OarlockElement identity = reduction_.identity(dtype_);
    auto* bytes = reinterpret_cast<char*>(identity.bytes);
    if (is_float(dtype_) && reduction_.operation() == OARLOCK_ADD && reduction_.base_is_joined) {
      // Adding +0 would change a base of -0.
      dtype_ == OARLOCK_FLOAT64 ? store(bytes, -0.0) : store(bytes, -0.0F);
    }
    copy_rows(Rows::dense(cell(copy, 0), dtype_, cells_ * width_), {bytes, dtype_}, 1,
              cells_ * width_);
  }

  void accumulate(int64_t copy) const {
    start(copy);
    uint32_t* counts = counts_.get() + (counted_ ? copy * cells_ : 0);
    std::fill_n(counts, counted_ ? cells_ : 0, 0);

    const int64_t length = ceil_div(part_.count, copies_);
    const int64_t columns = part_.row.extent;
    const int64_t begin = copy * length;
    const int64_t end = std::min(part_.count, begin + length);
    const int64_t key_stride = by_element_ && !columns_outermost_ ? columns : 1;
    const int64_t column_stride = columns_outermost_ ? part_.extent : 1;
    const auto elements_of = [&](void* table, DType dtype) {
      const int64_t size = size_of(dtype);
      return part_.elements(
          begin, end, {static_cast<char*>(table), dtype, key_stride * size, column_stride * size});
    };
    const auto grid = width_ == 1 ? elements_of(cell(copy, 0), dtype_) : std::nullopt;
    if (grid && scatter_elements(*grid, reduction_.kind,
                                 {0, part_.extent, cells_ * cell_bytes_ > kL2Bytes})) {
      if (counted_) count_elements(*elements_of(counts, OARLOCK_INT32));
      return;
    }
    UpdateReader reader(part_, begin, end, by_element_, key_stride, column_stride);
    const Scratch<int64_t> buffer(2 * UpdateBlock::kMaxElements);
    while (UpdateBlock* block = reader.next()) {
      const char* values = block->values(dtype_, reinterpret_cast<char*>(buffer.get()));
      simd::accumulate(part_.reduction.operation(), dtype_, cell(copy, 0), block->keys, cell_bytes_,
                       values, block->count, width_, cells_ * cell_bytes_ > kL2Bytes);
      for_each_read_ahead(
          0, counted_ ? block->count : 0, [keys = block->keys](int64_t i) { return keys[i]; },
          [=](int64_t, int64_t key) { ++counts[key]; });
    }
  }

  void write(int64_t first, int64_t count) const {
    const Accumulators states{cell(0, first), nullptr, dtype_, count, width_};
    for (int64_t copy = 1; copy < copies_; ++copy) {
      simd::map(part_.reduction.operation(), dtype_, states.values, states.values,
                cell(copy, first), nullptr, count * width_);
    }
    if (const int64_t columns = part_.row.extent; by_element_ && !counted_ && !columns_outermost_) {
      return finish(reduction_, {states.values, nullptr, dtype_, count / columns, columns},
                    {part_.out.from(first / columns, 0), part_.base.from(first / columns, 0)});
    }
    Destination destination{part_.out.from(first, 0), part_.base.from(first, 0)};
    int64_t counts[kFinishElements];
    if (counted_) {
      std::fill_n(counts, count, 0);
      for (int64_t copy = 0; copy < copies_; ++copy) {
        for (int64_t i = 0; i < count; ++i) counts[i] += counts_[copy * cells_ + first + i];
      }
      destination.counts = counts;
    }
    int64_t out_offsets[kFinishElements];
    int64_t base_offsets[kFinishElements];
    if (by_element_) {
      destination.out = locate(part_.out, first, count, out_offsets);
      destination.base = locate(part_.base, first, count, base_offsets);
    }
    finish(reduction_, states, destination);
  }

  /// The elements of `grid` that `count` cells from `first` on stand for.
  Rows locate(Rows grid, int64_t first, int64_t count, int64_t* offsets) const {
    if (columns_outermost_) grid = grid.transposed();
    const int64_t inner = columns_outermost_ ? part_.extent : part_.row.extent;
    if (grid.row_stride == inner * grid.column_stride) return grid.transposed().from(first, 0);
    for (int64_t i = 0, row = first / inner, column = first % inner; i < count; ++i) {
      offsets[i] = row * grid.row_stride + column * grid.column_stride;
      if (++column == inner) column = 0, ++row;
    }
    return grid.indexed(offsets);
  }

  const ScatterJob& part_;
  const int64_t copies_;
  const bool by_element_;
  const bool columns_outermost_;
  const DType dtype_;
  const int64_t width_;
  const int64_t cells_;
  const int64_t cell_bytes_;
  const bool counted_;
  const Reduction reduction_;
  ScratchBytes values_;
  Scratch<uint32_t> counts_;
};

int64_t panel_of(const ScatterJob& job) {
  const int64_t fitting = kCachedTableBytes / (8 * job.extent);
  const bool column_major = std::abs(job.updates.column_stride) > std::abs(job.updates.row_stride);
  // A few long columns are better shared among threads than packed into rows.
  if (job.shares_index() && column_major && job.row.extent < 8 && job.count >= kMinChunkElements)
    return 1;
  if (job.shares_index()) return column_major ? (fitting >= 8 ? 8 : 4) : 16;
  // Many short columns go together, to share the fixed costs.
  const int64_t together =
      std::min(fitting, UpdateBlock::kMaxKeys / (column_major ? job.count : 4));
  return std::max<int64_t>(column_major ? 1 : std::clamp<int64_t>(3 * fitting / 16 * 16, 16, 64),
                           together);
}

}  // namespace

void scatter_through_tables(const OarlockCall& call, const ScatterJob& job) {
  const int64_t panel = std::min(job.row.extent, panel_of(job));
  const int64_t panels = ceil_div(job.row.extent, panel);
  const int64_t units = job.slices.count() * panels;
  // A table costs about as much to clear and join as updates to half of its cells.
  const int64_t worthwhile =
      std::min({kMaxTables / units, job.count * panel / kMinChunkElements,
                std::max<int64_t>(job.count / (4 * job.extent),
                                  job.count >= job.extent && units == 1 ? 2 : 1)});
  const auto copies =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(1, worthwhile))));
  const int64_t unit_bytes = (job.count + job.extent) * panel * 16;
  const bool share_each = copies > 1 && units < int64_t{2} * threads_for(call);
  parallel_each(call, units, share_each ? 0 : unit_bytes, [&](int64_t unit) {
    const ScatterJob part = job.part(unit / panels, unit % panels * panel, panel);
    Tables(part, copies).run(call);
  });
}

}  // namespace oarlock::cpu
