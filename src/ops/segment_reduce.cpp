// `segment_reduce` is a scatter with no table: the groups' number, type and fill stand in for one.
#include <cmath>

#include "ops/indexing.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

constexpr Reduce kSegmentReduces[] = {Reduce::sum,    Reduce::mean,  Reduce::prod,
                                      Reduce::max,    Reduce::min,   Reduce::logsumexp,
                                      Reduce::argmax, Reduce::argmin};

/// Wider rows are reduced by sorting, which is then better done once.
constexpr int64_t kWidestUnsorted = 8;

bool is_position(Reduce reduce) { return reduce == Reduce::argmax || reduce == Reduce::argmin; }

Scalar default_fill(Reduce reduce) {
  if (reduce == Reduce::logsumexp) return -INFINITY;
  return is_position(reduce) ? -1 : reduce == Reduce::prod ? 1 : 0;
}

}  // namespace

const Operator& kSegmentReduce = define({
    .name = "segment_reduce",
    .inputs = {"", "ids", "values"},
    .attributes = IndexAttributes{},
    .function = function<segment_reduce>(
        {{"values", Takes::data},
         {"ids", Takes::index},
         reduce_option<SegmentOptions>(kSegmentReduces),
         option<&SegmentOptions::size>("size", Takes::group_count, kOptional),
         option<&SegmentOptions::axis>("axis", Takes::integer),
         option<&SegmentOptions::fill>("fill", Takes::number, kOptional),
         option<&SegmentOptions::dtype>("dtype", Takes::dtype, kOptional),
         out_of_range_option<SegmentOptions>()},
        OtherTypes::summed),
    .infer = [](const Call& call) { return infer_segments(call, call.get<IndexAttributes>()); },
    .lower = lower_scatter,
    .gradient = scatter_gradient,
    .batch = batch_indexed,
});

IndexAttributes checked_segments(const char* name, const Tensor& values, IndexArg ids,
                                 const SoftmaxOptions& options) {
  const int axis = checked_axis(name, "values", values, options.axis);
  IndexAttributes how =
      checked_indexing(name, "ids", IndexForm::axis, axis, ids, options.out_of_range);
  how.wrap = false;
  how.include_self = false;
  how.dtype = values.dtype();
  if (const Tensor* raw = ids.tensor()) {
    require_rank(name, "ids", *raw, 1);
    how.size = group_count(Launch(name, raw->device(), options.context), *raw, options.size);
  } else {
    how.size = checked_size(name, "size", options.size.value_or(ids.groups()->size()));
  }
  return how;
}

void require_id_for_each(const Call& call, const IndexAttributes& how, const Tensor& values) {
  const int64_t count =
      call.groups != nullptr ? call.groups->num_positions() : call[kIndex].numel();
  if (count != values.shape()[how.axis]) {
    refuse_sizes(call.name(), "there are {} ids, but axis {} of values has size {}", count,
                 how.axis, values.shape()[how.axis]);
  }
}

OutputTypes infer_segments(const Call& call, const IndexAttributes& how) {
  require_id_for_each(call, how, call[kUpdates]);
  Dims shape = call[kUpdates].shape();
  shape[how.axis] = how.size;
  return {{shape, how.dtype}};
}

Segments::Segments(const Call& call, const Launch& launch, const IndexAttributes& how,
                   const Dims& values_shape, bool may_renumber)
    : shape(outer_length_inner(values_shape, 1U << how.axis)),
      is_planned_(call.groups != nullptr && call.groups->size() == how.size) {
  if (is_planned_) {
    grouping = PlanAccess::shared(*call.groups);
    return;
  }
  const Tensor& given =
      call.groups != nullptr ? PlanAccess::of(*call.groups).ids(launch) : call[kIndex];
  grouping = own_grouping(
      launch, given,
      {.argument = "ids", .extents = {how.size}, .mode = how.out_of_range, .bound = "size"});
  // Ids that lie far apart must not cost a table of all those between. Counting those that occur
  // would wait, so a device that queues sees to that itself.
  if (may_renumber && how.size / 4 > given.numel() && !launch.queues_checks()) {
    grouping = grouping->distinct(launch).groups;
  }
}

OarlockIndex Segments::ids(const Launch& launch) const {
  return {view_of(grouping->ids(launch)), grouping->size, 0, skip_flag(grouping->mode)};
}

OarlockGroups Segments::groups(const Launch& launch) const {
  const bool sorts = is_planned_ || (shape[2] > kWidestUnsorted && !launch.queues_checks());
  return sorts ? grouping->groups(launch) : OarlockGroups{};
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor segment_reduce(const Tensor& values, IndexArg ids, const SegmentOptions& options) {
  const char* name = kSegmentReduce.name;
  const Reduce reduce = options.reduce;
  require_reduce(name, reduce, kSegmentReduces);
  const bool accumulates = reduce <= Reduce::prod;
  if (!accumulates) require_reducible(name, "values", values, reduce);
  IndexAttributes how = checked_segments(
      name, values, ids, {options.size, options.axis, options.out_of_range, {}, options.context});
  how.reduce = reduce;
  how.fill = options.fill.value_or(default_fill(reduce));
  if (is_position(reduce)) how.dtype = DType::int64;
  if (accumulates) how.dtype = default_result_type(reduce, values.dtype());
  const bool out_keeps_int32 = accumulates && values.dtype() == DType::int32 &&
                               options.out.defined() && options.out.dtype() == DType::int32;
  const DType wanted = options.dtype.value_or(out_keeps_int32 ? DType::int32 : how.dtype);
  if (wanted != how.dtype) {
    if (!accumulates) fail<TypeError>(name, "dtype is for sum, mean and prod only");
    how.dtype = checked_result_type(name, reduce, values.dtype(), wanted);
    if (!is_arithmetic(how.dtype)) {
      fail<TypeError>(name, "dtype must be a float type, int32 or int64, but it is {}", how.dtype);
    }
  }
  return invoke({kSegmentReduce, {nullptr, ids.tensor(), &values}, how, ids.groups()},
                options.context, options.out);
}

}  // namespace oarlock
