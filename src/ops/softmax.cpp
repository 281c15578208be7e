#include <limits>

#include "dispatch/batch.h"
#include "ops/expressions.h"
#include "ops/indexing.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

/// The gradient's operator takes a softmax as its values.
enum Input { kValues, kIds, kUpstream };

/// On [outer, length, inner] tensors.
void compose_softmax(const Launch& launch, const Tensor& out, const Tensor& values,
                     const Tensor& upstream, const Grouping& grouping) {
  const DType dtype = compute_type(values.dtype());
  const Tensor& ids = grouping.ids(launch);
  const Tensor work = launch.empty(out.shape(), dtype);
  // For each position, the reduction of its group, but at least `least`.
  const auto of_group = [&](const Tensor& terms, Reduce reduce, double least) {
    const IndexAttributes how{
        .axis = 1, .reduce = reduce, .include_self = false, .size = grouping.size, .dtype = dtype};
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
  const Segments segments(call, launch, call.get<IndexAttributes>(), target.tensor.shape(), true);
  if (target.tensor.numel() == 0 || segments.grouping->size == 0)
    return launch.fill(target.tensor, {});
  const Tensor values = launch.reshaped(call[kValues], segments.shape);
  const Tensor upstream =
      call[kUpstream].defined() ? launch.reshaped(call[kUpstream], segments.shape) : kAbsent;
  write_reshaped(launch, target.tensor, segments.shape, [&](const Tensor& out) {
    const OarlockSoftmax args{view_of(out), view_of(values), view_of(upstream),
                              segments.ids(launch), segments.groups(launch)};
    if (!launch.run_fused("segment_softmax", &args)) {
      compose_softmax(launch, out, values, upstream, *segments.grouping);
    }
  });
}

OutputTypes infer_softmax(const Call& call) {
  const auto& how = call.get<IndexAttributes>();
  require_id_for_each(call, how, call[kValues]);
  return {{call[kValues].shape(), how.dtype}};
}

bool batch_softmax(Batch& batch) {
  ++batch.edit<IndexAttributes>().axis;
  batch.expand(kValues);
  if (batch.member[kUpstream].defined()) batch.expand(kUpstream);
  return !batch.has(kIds);
}

void gradient_of_gradient(Rule& rule);

const Operator& kSoftmaxGradient = define({
    .name = "segment_softmax_gradient",
    .inputs = {"softmax", "ids", "upstream"},
    .attributes = IndexAttributes{},
    .infer = infer_softmax,
    .lower = lower_softmax,
    .gradient = gradient_of_gradient,
    .batch = batch_softmax,
});

Value through_softmax(Rule& rule, Value softmax, Value upstream, DType dtype) {
  IndexAttributes how = rule.get<IndexAttributes>();
  how.dtype = dtype;
  return rule.emit(kSoftmaxGradient, {softmax, rule.input(kIds), upstream}, how, PlanUse::same);
}

/// The operator is y * (g - S(y * g)), where S gives each position its group's sum.
void gradient_of_gradient(Rule& rule) {
  IndexAttributes summing = rule.get<IndexAttributes>();
  summing.reduce = Reduce::sum;
  summing.dtype = compute_type(rule.kind(kValues).dtype);
  const Value y = rule.input(kValues);
  const Value g = rule.input(kUpstream);
  const Value u = rule.upstream();
  const auto weighted_sums = [&](Value terms) {
    const Value sums =
        rule.emit(kSegmentReduce, {Value(), rule.input(kIds), multiply(y, terms, summing.dtype)},
                  summing, PlanUse::same);
    return rule.emit(kGather, {sums, rule.input(kIds)}, summing, PlanUse::same);
  };
  const Value first = u * (g - weighted_sums(g));
  rule.set_gradient(kValues, sum_for_input(first - g * weighted_sums(u), kValues));
  rule.set_gradient(kUpstream, through_softmax(rule, y, u, rule.kind(kUpstream).dtype));
}

}  // namespace

const Operator& kSegmentSoftmax = define({
    .name = "segment_softmax",
    .inputs = {"values", "ids"},
    .attributes = IndexAttributes{},
    .function = function<segment_softmax>(
        {{"values", Takes::data},
         {"ids", Takes::index},
         option<&SoftmaxOptions::size>("size", Takes::group_count, kOptional),
         option<&SoftmaxOptions::axis>("axis", Takes::integer),
         out_of_range_option<SoftmaxOptions>()}),
    .infer = infer_softmax,
    .lower = lower_softmax,
    .gradient =
        [](Rule& rule) {
          rule.set_gradient(kValues, through_softmax(rule, rule.output(), rule.upstream(),
                                                     rule.kind(kValues).dtype));
        },
    .batch = batch_softmax,
});

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor segment_softmax(const Tensor& values, IndexArg ids, const SoftmaxOptions& options) {
  require_float(kSegmentSoftmax.name, "values", values);
  const IndexAttributes how = checked_segments(kSegmentSoftmax.name, values, ids, options);
  return invoke({kSegmentSoftmax, {&values, ids.tensor()}, how, ids.groups()}, options.context,
                options.out);
}

}  // namespace oarlock
