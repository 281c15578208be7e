#include "dispatch/batch.h"
#include "ops/indexing.h"
#include "ops/overflow.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

enum Input { kValues, kIds };

struct CumsumAttributes : IndexAttributes {
  bool reverse = false;

  void fields(auto visit) { IndexAttributes::fields(visit), visit("reverse", reverse); }
};

/// `count` places of the middle axis of [outer, length, inner], from `first` on.
Tensor middle_range(const Tensor& x, int64_t first, int64_t count) {
  return restride(x, {x.shape()[0], count, x.shape()[2]}, x.strides(), first * x.strides()[1]);
}

/// Sorts the values by group. Then each adds the one 1, 2, 4 and so on places before it, if that is
/// in its group.
void compose_cumsum(const Launch& launch, const Tensor& out, const Tensor& values,
                    const Grouping& grouping, bool reverse) {
  const int64_t length = grouping.count;
  const Tensor& sorted_order = grouping.sorted(launch).order;
  const Tensor order =
      sorted_order.defined() ? sorted_order : launch.iota({length}, grouping.dtype);
  const IndexAttributes along{.axis = 1};
  const Tensor ids = insert_axes(take_rows(launch, grouping.ids(launch), order), 0b101);
  const Tensor sums = launch.dense(execute({kGather, {&values, &order}, along}, launch.context()),
                                   is_float(out.dtype()) ? DType::float64 : DType::int64);
  const Tensor next = launch.empty(sums.shape(), sums.dtype());
  const Tensor matches = launch.empty(ids.shape(), DType::boolean);
  for (int64_t distance = 1; distance < length; distance *= 2) {
    const int64_t count = length - distance;
    const auto own = [&](const Tensor& x) {
      return middle_range(x, reverse ? 0 : distance, count);
    };
    const auto earlier = [&](const Tensor& x) {
      return middle_range(x, reverse ? distance : 0, count);
    };
    launch.map(OARLOCK_EQUAL, own(matches), own(ids), earlier(ids));
    launch.map(OARLOCK_ADD, own(next), own(sums), earlier(sums));
    launch.map(OARLOCK_WHERE, own(sums), own(next), own(sums), own(matches));
  }
  launch.map(OARLOCK_EQUAL, matches, ids, launch.full({}, -1, ids.dtype()));
  const Tensor results = launch.empty(out.shape(), out.dtype());
  launch.map(OARLOCK_WHERE, results, launch.full({}, 0, sums.dtype()), sums, matches);
  execute({kScatter, {&results, &order, &results}, along}, launch.context(), out);
}

void lower_cumsum(const Call& call, const Launch& launch, const Target& target) {
  const auto& how = call.get<CumsumAttributes>();
  const Segments segments(call, launch, how, target.tensor.shape(), true);
  if (target.tensor.numel() == 0 || segments.grouping->size == 0)
    return launch.fill(target.tensor, {});
  const Tensor values = launch.reshaped(call[kValues], segments.shape);
  write_reshaped(launch, target.tensor, segments.shape, [&](const Tensor& out) {
    const OarlockSegmentScan args{view_of(out), view_of(values), segments.ids(launch),
                                  segments.groups(launch), how.reverse};
    if (!launch.run_fused("segment_cumsum", &args))
      compose_cumsum(launch, out, values, *segments.grouping, how.reverse);
  });
}

const Operator& kSegmentCumsum = define({
    .name = "segment_cumsum",
    .inputs = {"values", "ids"},
    .attributes = CumsumAttributes{},
    .function = function<segment_cumsum>(
        {{"values", Takes::data},
         {"ids", Takes::index},
         option<&CumsumOptions::size>("size", Takes::group_count, kOptional),
         option<&CumsumOptions::axis>("axis", Takes::integer),
         option<&CumsumOptions::reverse>("reverse", Takes::flag),
         out_of_range_option<CumsumOptions>()},
        OtherTypes::summed),
    .infer = [](const Call& call) -> OutputTypes {
      require_id_for_each(call, call.get<CumsumAttributes>(), call[kValues]);
      return {{call[kValues].shape(), call.get<CumsumAttributes>().dtype}};
    },
    .lower = lower_linear<lower_cumsum, 1U << kValues>,
    .gradient =
        [](Rule& rule) {
          CumsumAttributes backwards = rule.get<CumsumAttributes>();
          backwards.reverse = !backwards.reverse;
          rule.set_gradient(kValues, rule.emit(kSegmentCumsum, {rule.upstream(), rule.input(kIds)},
                                               backwards, PlanUse::same));
        },
    .batch =
        [](Batch& batch) {
          ++batch.edit<CumsumAttributes>().axis;
          return !batch.has(kIds);
        },
});

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor segment_cumsum(const Tensor& values, IndexArg ids, const CumsumOptions& options) {
  CumsumAttributes how{
      checked_segments(kSegmentCumsum.name, values, ids,
                       {options.size, options.axis, options.out_of_range, {}, options.context}),
      options.reverse};
  how.dtype = default_result_type(Reduce::sum, values.dtype());
  return invoke({kSegmentCumsum, {&values, ids.tensor()}, how, ids.groups()}, options.context,
                options.out);
}

}  // namespace oarlock
