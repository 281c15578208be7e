// `segment_reduce` is a scatter with no table: the groups' number, type and fill stand in for one.
#include <cmath>

#include "dispatch/batch.h"
#include "gradient/evaluate.h"
#include "ops/expressions.h"
#include "ops/indexing.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

constexpr Reduce kSegmentReduces[] = {
    Reduce::sum,    Reduce::mean,   Reduce::prod, Reduce::max, Reduce::min,  Reduce::logsumexp,
    Reduce::argmax, Reduce::argmin, Reduce::var,  Reduce::std, Reduce::count};

/// Wider rows are reduced by sorting, which is then better done once.
constexpr int64_t kWidestUnsorted = 8;

bool is_position(Reduce reduce) { return reduce == Reduce::argmax || reduce == Reduce::argmin; }

Scalar default_fill(Reduce reduce) {
  if (reduce == Reduce::logsumexp) return -INFINITY;
  return is_position(reduce) ? -1 : reduce == Reduce::prod ? 1 : 0;
}

/// Counts once for all the values that share an id.
void lower_count(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<IndexAttributes>();
  Dims shape = Dims::filled(out.tensor.rank(), 1);
  shape[how.axis] = how.size;
  const Tensor counts = launch.empty(shape, DType::int64);
  const Addressing addressing(call, shape);
  if (const Grouping* plan = addressing.fitting_plan(); plan != nullptr && how.fill.real() == 0) {
    plan->write_counts(launch, try_reshape(counts, {how.size}));
  } else {
    addressing.scatter(launch, {counts}, kAbsent,
                       element_of("segment_reduce", "fill", how.fill, DType::int64),
                       launch.full({}, 1, DType::int64), Reduce::sum, false);
  }
  launch.copy(out.tensor, counts);
}

/// A reduction of `terms` by the rule's own ids.
Value reduce_groups(Value terms, IndexAttributes how, Reduce reduce, DType dtype) {
  how.reduce = reduce;
  how.dtype = dtype;
  return terms.rule->emit(kSegmentReduce, {Value(), terms.rule->input(kIndex), terms}, how,
                          PlanUse::same);
}

const Operator& kSegmentCount = define({
    .name = "segment_count",
    .inputs = {"", "ids", "values"},
    .attributes = IndexAttributes{},
    .infer = [](const Call& call) { return infer_segments(call, call.get<IndexAttributes>()); },
    .lower = lower_count,
    .definition =
        [](Rule& rule) {
          const Value ones = broadcast_like(constant(rule, 1, DType::int64), rule.zeros(kUpdates));
          rule.set_output(
              0, reduce_groups(ones, rule.get<IndexAttributes>(), Reduce::sum, DType::int64));
        },
    .batch = batch_indexed,
});

struct SegmentVarianceAttributes : IndexAttributes {
  double correction = 0;

  void fields(auto visit) { IndexAttributes::fields(visit), visit("correction", correction); }
};

void lower_variance(const Call& call, const Launch& launch, const Target& target) {
  if (!launch.has_fused("segment_variance")) return lower_by_definition(call, launch, target);
  const auto& how = call.get<SegmentVarianceAttributes>();
  const Segments segments(call, launch, how, call[kUpdates].shape(), false);
  const OarlockElement fill = element_of(call.name(), "fill", how.fill, how.dtype);
  if (target.tensor.numel() == 0 || call[kUpdates].numel() == 0)
    return launch.fill(target.tensor, fill);
  const Tensor values = launch.reshaped(call[kUpdates], segments.shape);
  bool is_done = false;
  write_reshaped(launch, target.tensor, {segments.shape[0], how.size, segments.shape[2]},
                 [&](const Tensor& out) {
                   const OarlockVariance args{view_of(out),
                                              {},
                                              view_of(values),
                                              how.correction,
                                              how.reduce == Reduce::std,
                                              fill,
                                              segments.ids(launch),
                                              segments.groups(launch)};
                   is_done = launch.run_fused("segment_variance", &args);
                 });
  if (!is_done) lower_by_definition(call, launch, target);
}

/// What the variance's definition and its gradient share. variance.cpp says why the means are taken
/// so.
struct GroupMoments {
  explicit GroupMoments(Rule& rule) : rule(rule), how(rule.get<SegmentVarianceAttributes>()) {
    const Value means = reduce_groups(rule.input(kUpdates), how, Reduce::mean, DType::float64);
    deviations = rule.input(kUpdates) - at_positions(means);
    if (size_of(rule.kind(kUpdates).dtype) == 8) {
      deviations =
          deviations - at_positions(reduce_groups(deviations, how, Reduce::mean, DType::float64));
    }
    const Value counts =
        rule.emit(kUpdateCounts, {means, rule.input(kIndex)}, IndexAttributes(how), PlanUse::same);
    const Value difference = counts - constant(rule, how.correction, DType::float64);
    is_large_enough = greater(difference, constant(rule, 0));
    divisors = where(is_large_enough, difference, constant(rule, 1));
  }

  Value at_positions(Value table) const {
    return rule.emit(kGather, {table, rule.input(kIndex)}, IndexAttributes(how), PlanUse::same);
  }

  Rule& rule;
  const SegmentVarianceAttributes& how;
  Value deviations, is_large_enough, divisors;
};

void define_variance(Rule& rule) {
  const auto [_, how, deviations, is_large_enough, divisors] = GroupMoments(rule);
  const Value variances =
      reduce_groups(deviations * deviations, how, Reduce::sum, DType::float64) / divisors;
  const Value results = how.reduce == Reduce::std ? guarded_sqrt(variances) : variances;
  rule.set_output(0, cast(where(is_large_enough, results, constant(rule, how.fill, DType::float64)),
                          how.dtype));
}

void variance_gradient(Rule& rule) {
  const DType dtype = rule.kind(kUpdates).dtype;
  const GroupMoments moments(rule);
  const Value shares = rule.upstream() / moments.divisors;
  const Value slopes = moments.how.reduce == Reduce::std ? divide_or_zero(shares, rule.output())
                                                         : shares * constant(rule, 2);
  const Value gradient = multiply(moments.deviations, moments.at_positions(slopes), dtype);
  // A value that is skipped, or whose group gives `fill`, gets 0 even if it is NaN.
  rule.set_gradient(
      kUpdates, where(moments.at_positions(moments.is_large_enough), gradient, constant(rule, 0)));
}

const Operator& kSegmentVariance = define({
    .name = "segment_variance",
    .inputs = {"", "ids", "values"},
    .attributes = SegmentVarianceAttributes{},
    .infer =
        [](const Call& call) {
          return infer_segments(call, call.get<SegmentVarianceAttributes>());
        },
    .lower = lower_variance,
    .definition = define_variance,
    .gradient = variance_gradient,
    .batch =
        [](Batch& batch) {
          ++batch.edit<SegmentVarianceAttributes>().axis;
          return !batch.has(kIndex);
        },
});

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
         option<&SegmentOptions::correction>("correction", Takes::real, kOptional),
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
  grouping = grouping_from_ids(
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
  const bool is_variance = reduce == Reduce::var || reduce == Reduce::std;
  if (!std::isfinite(options.correction) || options.correction < 0 ||
      (options.correction != 0 && !is_variance)) {
    fail<ValueError>(name,
                     "correction must be 0 or more, and is for var and std only, but it is {}",
                     Scalar(options.correction));
  }
  if (!accumulates && !is_variance && reduce != Reduce::count)
    require_reducible(name, "values", values, reduce);
  IndexAttributes how = checked_segments(
      name, values, ids, {options.size, options.axis, options.out_of_range, {}, options.context});
  how.reduce = reduce;
  how.fill = options.fill.value_or(default_fill(reduce));
  if (is_position(reduce) || reduce == Reduce::count) how.dtype = DType::int64;
  if (is_variance) how.dtype = default_result_type(Reduce::mean, values.dtype());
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
  const Operator& op = is_variance               ? kSegmentVariance
                       : reduce == Reduce::count ? kSegmentCount
                                                 : kSegmentReduce;
  const Attributes attributes =
      is_variance ? Attributes(SegmentVarianceAttributes{how, options.correction}) : how;
  return invoke({op, {nullptr, ids.tensor(), &values}, attributes, ids.groups()}, options.context,
                options.out);
}

}  // namespace oarlock
