// Softmax within groups, and its gradient: grouped reductions, with elementwise passes between.
#include <limits>

#include "cpu/primitives.h"
#include "cpu/reduce/reducer.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kTileElements = 1024;
/// Sorted groups go through all passes about this many elements at a time, within the cache.
constexpr int64_t kChunkElements = 8192;

/// Some whole groups, and the rows that hold them.
struct Part {
  int64_t first_group, end_group;
  int64_t first_row, end_row;
};

/// One of the independent [length, inner] problems.
class Softmax {
 public:
  Softmax(const OarlockCall& call, const OarlockSoftmax& args, int64_t slice)
      : call_(call),
        args_(args),
        length_(args.out.shape[1]),
        width_(args.out.shape[2]),
        dtype_(compute_type(args.values.dtype)),
        out_(Rows::of(args.out, slice)),
        values_(Rows::of(args.values, slice)),
        upstream_(args.upstream.buffer != nullptr ? Rows::of(args.upstream, slice) : Rows()),
        ids_(args.ids.view),
        offsets_(args.groups.offsets) {}

  void run() const {
    const int64_t groups = args_.ids.extent;
    const bool in_chunks = has_short_sorted_groups();
    const int64_t rows = in_chunks ? offsets_[groups] : length_;
    const int64_t chunks = in_chunks ? ceil_div((rows + groups) * width_, kChunkElements) : 1;
    const auto first_group = [&](int64_t chunk) {
      const int64_t step = ceil_div(rows + groups, chunks) * chunk;
      return first_where(groups, [&](int64_t g) { return offsets_[g] + g >= step; });
    };
    if (!in_chunks) return run_part({0, groups, 0, length_}, false);
    parallel_for(call_, chunks, 8 * kChunkElements, [&](int64_t chunk, int64_t last) {
      for (int64_t begin = first_group(chunk); chunk < last;) {
        const int64_t end = first_group(++chunk);
        if (offsets_[begin] < offsets_[end]) {
          run_part({begin, end, offsets_[begin], offsets_[end]}, true);
        }
        begin = end;
      }
    });
    if (rows < length_) copy_rows(out_.from(rows, 0), constant(kZero), length_ - rows, width_);
  }

 private:
  static constexpr double kZero = 0;
  static constexpr double kTiny = 1e-30;

  static Rows constant(const double& value) {
    return {reinterpret_cast<char*>(const_cast<double*>(&value)), OARLOCK_FLOAT64};
  }

  /// Whether the groups are sorted, and none is so long that it would hold up one thread.
  bool has_short_sorted_groups() const {
    if (!offsets_ || args_.groups.order.buffer != nullptr) return false;
    const int64_t longest = std::max(length_ / 8, 8 * kChunkElements / width_);
    int64_t found = 0;
    for (int64_t g = 0; g < args_.ids.extent; ++g) {
      found = std::max(found, offsets_[g + 1] - offsets_[g]);
    }
    return found <= longest;
  }

  void run_part(const Part& part, bool is_chunk) const {
    const int64_t row_bytes = width_ * size_of(dtype_);
    const int64_t rows = part.end_row - part.first_row;
    const int64_t elements = (part.end_group - part.first_group) * width_;
    const ScratchBytes table_bytes(elements * size_of(dtype_));
    const Rows table = Rows::dense(table_bytes.get(), dtype_, width_);
    const bool works_in_out = !is_chunk && out_.dtype == dtype_ && out_.is_dense(length_, width_);
    const ScratchBytes work_bytes(works_in_out ? 0 : rows * row_bytes);
    const Rows work = works_in_out ? out_ : Rows::dense(work_bytes.get(), dtype_, width_);
    const Rows values = values_.from(part.first_row, 0);
    const Rows out = out_.from(part.first_row, 0);
    const Stores to_work = stores_for(rows * row_bytes);
    const Stores to_out = works_in_out ? Stores::cached : stores_for(args_.out);
    const auto reduce = [&](OarlockReduce kind, const Rows& terms) {
      is_chunk ? reduce_chunk(part, kind, terms, table) : reduce_all(kind, terms, table);
    };

    if (upstream_.data != nullptr) {
      const Rows upstream = upstream_.from(part.first_row, 0);
      for_each_tile(part, work, to_work, [&](Tile& tile) {
        tile.map(OARLOCK_MUL, tile.read(values, 0), tile.read(upstream, 1));
      });
      reduce(OARLOCK_SUM, work);
      return for_each_tile(part, out, to_out, [&](Tile& tile) {
        tile.map(OARLOCK_SUB, tile.read(upstream, 0), tile.spread(table, 1));
        tile.map(OARLOCK_MUL, tile.result, tile.read(values, 1));
      });
    }
    reduce(OARLOCK_MAX, values);
    // These two bounds change only a group that is all -inf, and make its softmax 0.
    const double lowest = dtype_ == OARLOCK_FLOAT32 ? std::numeric_limits<float>::lowest()
                                                    : std::numeric_limits<double>::lowest();
    combine_into(OARLOCK_MAXIMUM, lowest, table.data, elements);
    for_each_tile(part, work, to_work, [&](Tile& tile) {
      tile.map(OARLOCK_SUB, tile.read(values, 0), tile.spread(table, 1));
      tile.map(OARLOCK_EXP, tile.result, nullptr);
    });
    reduce(OARLOCK_SUM, work);
    combine_into(OARLOCK_MAXIMUM, kTiny, table.data, elements);
    combine_into(OARLOCK_DIV, 1, table.data, elements);
    for_each_tile(part, out, to_out, [&](Tile& tile) {
      tile.map(OARLOCK_MUL, tile.read(work, 0), tile.spread(table, 1));
    });
  }

  void reduce_chunk(const Part& part, OarlockReduce kind, const Rows& terms,
                    const Rows& table) const {
    ReduceJob job{{.kind = kind, .base_is_zero = true},
                  table.from(-part.first_group, 0),
                  constant(kZero),
                  terms.from(-part.first_row, 0),
                  width_};
    job.source.row_stride = 0;
    job.groups = args_.ids.extent;
    job.offsets = offsets_;
    job.member_axes.push({length_, {terms.row_stride}});
    const int64_t panel = panel_width(job);
    Reducer reducer(job, panel);
    for (int64_t column = 0; column < width_; column += panel) {
      reducer.select(0, column, std::min(panel, width_ - column));
      reducer.reduce_groups(part.first_group, part.end_group, INT64_MAX);
    }
  }

  void reduce_all(OarlockReduce kind, const Rows& terms, const Rows& table) const {
    const int64_t size = size_of(terms.dtype);
    OarlockScatter args{.reduce = kind,
                        .position_axes = 1,
                        .out = {table.data, 0, dtype_, 2, {length_, width_}, {0, 1}},
                        .out_axis_stride = width_,
                        .updates = {terms.data,
                                    0,
                                    terms.dtype,
                                    2,
                                    {length_, width_},
                                    {terms.row_stride / size, terms.column_stride / size}},
                        .index = args_.ids,
                        .groups = args_.groups};
    args.index.view.rank = 2;
    args.index.view.shape[1] = width_;
    args.index.view.strides[1] = 0;
    scatter(call_, &args);
  }

  /// table = op(number, table)
  void combine_into(OarlockMap op, const double& number, char* table, int64_t elements) const {
    alignas(64) char numbers[kTileElements * 8];
    const int64_t step = std::min(elements, kTileElements);
    copy_rows(Rows::dense(numbers, dtype_, step), constant(number), 1, step);
    for (int64_t done = 0; done < elements; done += step) {
      char* some = table + done * size_of(dtype_);
      simd::map(op, dtype_, some, numbers, some, nullptr, std::min(step, elements - done));
    }
  }

  /// A tile of an elementwise pass. Its rows count from the first of the part.
  struct Tile {
    Tile(const Softmax& owner, const Part& part) : owner(owner), part(part) {}

    const Softmax& owner;
    const Part& part;
    int64_t row, rows, column, columns;
    char* result;
    alignas(64) char buffers[2][kTileElements * 8];
    int64_t offsets[kTileElements];

    const char* read(const Rows& from, int buffer) {
      return as_dense(from.from(row, column), owner.dtype_, rows, columns, buffers[buffer]);
    }
    /// The row of `table` for each position's group.
    const char* spread(const Rows& table, int buffer) {
      simd::row_offsets(offsets, owner.ids_, part.first_row + row, rows, table.row_stride);
      for (int64_t r = 0; owner.args_.ids.skip != 0 && r < rows; ++r) {
        if (owner.ids_[part.first_row + row + r] < 0) offsets[r] = 0;
      }
      return as_dense(table.from(-part.first_group, column).indexed(offsets), owner.dtype_, rows,
                      columns, buffers[buffer]);
    }
    void map(OarlockMap op, const char* a, const char* b) const {
      simd::map(op, owner.dtype_, result, a, b, nullptr, rows * columns);
    }
  };

  template <class Body>
  void for_each_tile(const Part& part, const Rows& target, Stores stores, const Body& body) const {
    const int64_t columns = std::min(width_, kTileElements);
    const int64_t rows = kTileElements / columns;
    const int64_t count = part.end_row - part.first_row;
    parallel_for(call_, ceil_div(count, rows), 16 * rows * width_, [&](int64_t begin, int64_t end) {
      alignas(64) char staged[kTileElements * 8];
      Tile tile(*this, part);
      for (tile.row = begin * rows; tile.row < std::min(count, end * rows); tile.row += rows) {
        tile.rows = std::min(rows, count - tile.row);
        for (tile.column = 0; tile.column < width_; tile.column += columns) {
          tile.columns = std::min(columns, width_ - tile.column);
          const Rows to = target.from(tile.row, tile.column);
          const bool direct = stores == Stores::cached && to.dtype == dtype_ &&
                              to.is_dense(tile.rows, tile.columns);
          tile.result = direct ? to.data : staged;
          body(tile);
          const Rows result = Rows::dense(tile.result, dtype_, tile.columns);
          for (int64_t r = 0; args_.ids.skip != 0 && r < tile.rows; ++r) {
            if (ids_[part.first_row + tile.row + r] < 0) {
              std::memset(result.row(r), 0, result.row_stride);
            }
          }
          if (!direct) copy_rows(to, result, tile.rows, tile.columns, stores);
        }
      }
    });
  }

  const OarlockCall& call_;
  const OarlockSoftmax& args_;
  const int64_t length_;
  const int64_t width_;
  const DType dtype_;
  const Rows out_;
  const Rows values_;
  const Rows upstream_;
  const IndexVector ids_;
  const IndexVector offsets_;
};

}  // namespace

void segment_softmax(const OarlockCall& call, const OarlockSoftmax* args) {
  const int64_t slices = args->out.shape[0];
  const auto run = [&](int64_t slice) { Softmax(call, *args, slice).run(); };
  if (slices >= 4 * int64_t{threads_for(call)}) {
    return parallel_each(call, slices, 32 * count_of(args->out) / slices + 1024, run);
  }
  for (int64_t slice = 0; slice < slices; ++slice) run(slice);
}

}  // namespace oarlock::cpu
