#include <limits>

#include "oarlock/segments.h"
#include "ops/addressing.h"
#include "ops/checks.h"
#include "ops/emit.h"
#include "ops/grouping.h"
#include "ops/indexing.h"

namespace oarlock::ops {
namespace {

/// The gradient's operator takes a softmax as its values.
enum Input { kValues, kIds, kFlowing };

/// Wider rows are reduced by sorting, which is then better done once.
constexpr int64_t kWidestUnsorted = 8;

/// The plan if it fits, or else a checked copy of the ids.
std::shared_ptr<const Grouping> grouping_of(const Call& call, const Launch& launch) {
  const auto& how = call.get<Indexing>();
  if (call.groups != nullptr && call.groups->size() == how.size) {
    return PlanAccess::shared(*call.groups);
  }
  const Tensor& ids =
      call.groups != nullptr ? PlanAccess::of(*call.groups).ids(launch) : call[kIds];
  const auto grouping = own_grouping(launch, ids,
                                     {.argument = "ids",
                                      .extents = {how.size},
                                      .skip = how.skip,
                                      .bound = "size",
                                      .defer = how.defer});
  // Ids that lie far apart must not cost a table of all those between. Counting those that occur
  // would wait, so a device that queues sees to that itself.
  return how.size / 4 > ids.numel() && !launch.queues_checks() ? grouping->distinct(launch).groups
                                                               : grouping;
}

/// On [outer, length, inner] tensors.
void compose_softmax(const Launch& launch, const Tensor& out, const Tensor& values,
                     const Tensor& upstream, const Grouping& grouping) {
  const DType dtype = compute_type(values.dtype());
  const Tensor& ids = grouping.ids(launch);
  const Tensor work = launch.empty(out.shape(), dtype);
  // For each position, the reduction of its group, but at least `least`.
  const auto of_group = [&](const Tensor& terms, Reduce reduce, double least) {
    const Indexing how{.form = Form::axis,
                       .axis = 1,
                       .wrap = false,
                       .skip = true,
                       .reduce = reduce,
                       .include_self = false,
                       .size = grouping.size,
                       .dtype = dtype};
    const Tensor table = execute({kSegmentReduce, {nullptr, &ids, &terms}, how}, launch.context());
    launch.map(OARLOCK_MAXIMUM, table, table, launch.full({}, least, dtype));
    return execute({kGather, {&table, &ids}, how}, launch.context());
  };
  if (upstream.defined()) {
    launch.map(OARLOCK_MUL, work, values, upstream);
    launch.map(OARLOCK_SUB, work, upstream,
               of_group(work, Reduce::sum, -std::numeric_limits<double>::infinity()));
    launch.map(OARLOCK_MUL, work, work, values);
  } else {
    // The two bounds change only a group that is all -inf, and make its softmax 0.
    const double lowest = dtype == DType::float32 ? std::numeric_limits<float>::lowest()
                                                  : std::numeric_limits<double>::lowest();
    launch.copy(work, values);
    launch.map(OARLOCK_SUB, work, work, of_group(work, Reduce::max, lowest));
    launch.map(OARLOCK_EXP, work, work);
    launch.map(OARLOCK_DIV, work, work, of_group(work, Reduce::sum, 1e-30));
  }
  const Tensor is_skipped = launch.empty(ids.shape(), DType::boolean);
  launch.map(OARLOCK_EQUAL, is_skipped, ids, launch.full({}, -1, ids.dtype()));
  launch.map(OARLOCK_WHERE, out, launch.full({}, 0, dtype), work, insert_axes(is_skipped, 0b10));
}

void lower_softmax(const Call& call, const Launch& launch, const Target& target) {
  const std::shared_ptr<const Grouping> grouping = grouping_of(call, launch);
  if (target.tensor.numel() == 0 || grouping->size == 0) return launch.fill(target.tensor, {});
  const int axis = call.get<Indexing>().axis;
  Dims shape{1, grouping->count, 1};
  for (int i = 0; i < target.tensor.rank(); ++i) {
    if (i != axis) shape[i < axis ? 0 : 2] *= target.tensor.shape()[i];
  }
  const Tensor values = launch.reshaped(call[kValues], shape);
  const Tensor upstream =
      call[kFlowing].defined() ? launch.reshaped(call[kFlowing], shape) : kAbsent;
  const bool is_grouped = launch.queues_checks()
                              ? call.groups != nullptr && call.groups->size() == grouping->size
                              : call.groups != nullptr || shape[2] > kWidestUnsorted;
  const int32_t skip =
      grouping->defers ? OARLOCK_SKIP_AS_NAN : static_cast<int32_t>(grouping->skips);
  write_reshaped(launch, target.tensor, shape, [&](const Tensor& out) {
    const OarlockSoftmax args{view_of(out),
                              view_of(values),
                              view_of(upstream),
                              {view_of(grouping->ids(launch)), grouping->size, 0, skip},
                              is_grouped ? grouping->groups(launch) : OarlockGroups{}};
    if (!launch.run_fused("segment_softmax", &args)) {
      compose_softmax(launch, out, values, upstream, *grouping);
    }
  });
}

Signature infer_softmax(const Call& call) {
  require_id_for_each(call, call[kValues]);
  return {call[kValues].shape(), call.get<Indexing>().dtype};
}

void gradient_of_gradient(Rule& rule);

constexpr Operator kSoftmaxGradient{.name = "segment_softmax_gradient",
                                    .arguments = {"softmax", "ids", "upstream"},
                                    .infer = infer_softmax,
                                    .lower = lower_softmax,
                                    .gradient = gradient_of_gradient};

Value through_softmax(Rule& rule, Value softmax, Value upstream, DType dtype) {
  Indexing how = rule.get<Indexing>();
  how.dtype = dtype;
  return rule.emit(kSoftmaxGradient, {softmax, rule.input(kIds), upstream}, how, PlanUse::same);
}

/// The operator is y * (g - S(y * g)), where S gives each position its group's sum.
void gradient_of_gradient(Rule& rule) {
  Indexing summing = rule.get<Indexing>();
  summing.reduce = Reduce::sum;
  summing.dtype = compute_type(rule.kind(kValues).dtype);
  const Value y = rule.input(kValues);
  const Value g = rule.input(kFlowing);
  const Value u = rule.upstream();
  const auto weighted_sums = [&](Value terms) {
    const Value sums =
        rule.emit(kSegmentReduce, {Value(), rule.input(kIds), multiply(y, terms, summing.dtype)},
                  summing, PlanUse::same);
    return rule.emit(kGather, {sums, rule.input(kIds)}, summing, PlanUse::same);
  };
  const Value first = u * (g - weighted_sums(g));
  rule.give(kValues, sum_for_input(first - g * weighted_sums(u), kValues));
  rule.give(kFlowing, through_softmax(rule, y, u, rule.kind(kFlowing).dtype));
}

const Registration kRegistration{&kSegmentSoftmax, &kSoftmaxGradient};

}  // namespace

constexpr Operator kSegmentSoftmax{
    .name = "segment_softmax",
    .arguments = {"values", "ids"},
    .infer = infer_softmax,
    .lower = lower_softmax,
    .gradient = [](Rule& rule) {
      rule.give(kValues,
                through_softmax(rule, rule.output(), rule.upstream(), rule.kind(kValues).dtype));
    }};

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor segment_softmax(const Tensor& values, IndexArg ids, const SoftmaxOptions& options) {
  require_float(kSegmentSoftmax.name, "values", values);
  const Indexing how = checked_segments(kSegmentSoftmax, values, ids, options);
  return invoke({kSegmentSoftmax, {&values, ids.tensor()}, how, ids.groups()}, options.context,
                options.out);
}

}  // namespace oarlock
