#pragma once

#include "dispatch/call.h"
#include "plans/index_checks.h"

// The three forms of gather and scatter differ only in how an index lines up with a table. This
// brings each to the back end's one form.
namespace oarlock::ops {

/// Where the tensors of every gather and scatter go. With a plan, the index is absent.
enum IndexedInput { kTable, kIndex, kUpdates };

/// How an index addresses a table: as `gather`, `gather_nd` or `take_along_axis` does.
enum class IndexForm { axis, nd, along };

struct IndexAttributes {
  IndexForm form = IndexForm::axis;
  /// For `IndexForm::nd`, the number of batch axes.
  int axis = 0;
  /// Whether a negative position counts from the end.
  bool wrap = false;
  OutOfRange out_of_range = OutOfRange::skip;
  Reduce reduce = Reduce::assign;
  bool include_self = true;
  // These take the place of the table in `segment_reduce`.
  int64_t size = 0;
  Scalar fill{};
  DType dtype{};

  void fields(auto visit) {
    visit("form", form), visit("axis", axis), visit("wrap", wrap);
    visit("out_of_range", out_of_range), visit("reduce", reduce);
    visit("include_self", include_self), visit("size", size), visit("fill", fill);
    visit("dtype", dtype);
  }
};

class Addressing {
 public:
  /// Checks the shapes.
  Addressing(const Call& call, const Dims& table_shape);

  /// The shape that a gather returns, and that updates broadcast to.
  const Dims& shape() const { return shape_; }
  bool is_empty() const { return std::ranges::count(shape_, 0) > 0; }
  /// The table's shape, but 1 on the axes along which one index entry serves every element.
  Dims narrow_table_shape() const;

  void gather(const Launch& launch, const Target& out, const Tensor& table) const;
  /// `base` may be undefined, and then `fill` stands for it.
  void scatter(const Launch& launch, const Target& out, const Tensor& base, OarlockElement fill,
               const Tensor& updates, Reduce reduce, bool include_self) const;

  /// The call's index, or its plan's ids.
  Tensor index(const Launch& launch) const;
  /// The call's plan, if it has a group for each place on the axis.
  const Grouping* fitting_plan() const;

 private:
  /// The addressed axes of a table as one, whose steps are `stride` elements apart. In a dense
  /// [5, 3, 4] table, the pair (i, j) is position 3 * i + j of a line of 15 with stride 4.
  struct Line {
    Dims multipliers;
    int64_t origin;
    int64_t extent;
    int64_t stride;
  };

  void add_axis(int64_t extent, int table_axis, int index_axis);
  IndexRange range() const;
  /// Whether the index has a check of its own, rather than one in the kernel or with its tuples.
  bool checks_first(const Launch& launch, const Target& out, bool is_empty) const;
  Line line_through(const Tensor& table) const;
  /// The stride of `base` along a line that was laid through another tensor, if it has one.
  std::optional<int64_t> stride_along(const Line& line, const Tensor& base) const;
  /// Positions on the line. Tuples are checked and turned into `keys`.
  OarlockIndex positions(const Launch& launch, const Tensor& index, const Line& line,
                         Tensor& keys) const;
  OarlockView lined_up(const Tensor& x, const int* axes, int64_t offset = 0) const;

  const Call& call_;
  const IndexAttributes& how_;
  const Dims& table_shape_;
  /// How many of the table's axes the index addresses, from `how_.axis` on.
  int addressed_ = 1;
  Dims shape_;
  // For each axis of `shape_`, the axis of the table and of the index that it runs along, or -1.
  int table_axes_[kMaxRank];
  int index_axes_[kMaxRank];
};

}  // namespace oarlock::ops
