// Products over runs of rows. Of its plan, each of these operators reads only the offsets.
#include "dispatch/checks.h"
#include "oarlock/addmm.h"
#include "ops/expressions.h"
#include "ops/overflow.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

enum Input { kInput, kX, kY };

const Tensor& offsets_of(const Call& call, const Launch& launch) {
  return PlanAccess::of(*call.groups).sorted(launch).offsets;
}

/// Member `g` of a stack.
Tensor member(const Tensor& stack, int64_t g) {
  const Tensor one = subrange(stack, g, 1);
  return restride(one, std::span(one.shape().begin() + 1, one.shape().end()),
                  std::span(one.strides().begin() + 1, one.strides().end()));
}

/// Runs the fused kernel, or else `multiply(g, first row, row count)` for each run.
template <class Multiply>
void for_each_run(const Call& call, const Launch& launch, const char* kernel, const Tensor& out,
                  const Tensor& input, const Multiply& multiply) {
  const OarlockSegmentGemm args{view_of(out), view_of(input), view_of(call[kX]), view_of(call[kY]),
                                view_of(offsets_of(call, launch))};
  const bool has_no_work = out.numel() == 0 || call[kX].numel() == 0 || call[kY].numel() == 0;
  if (!has_no_work && launch.run_fused(kernel, &args)) return;
  const std::vector<int64_t> offsets = launch.download_integers(offsets_of(call, launch));
  if (out.rank() == 2) {  // it has a row for each of x, also past the last offset
    launch.fill(subrange(out, offsets.back(), out.shape()[0] - offsets.back()), {});
  }
  const InterceptorScope unrecorded(nullptr);
  for (int64_t g = 0; g < call.groups->size(); ++g) {
    multiply(g, offsets[g], offsets[g + 1] - offsets[g]);
  }
}

OutputTypes infer_segment_addmm(const Call& call) {
  const Dims& x = call[kX].shape();
  const Dims& y = call[kY].shape();
  if (x[1] != y[1]) {
    refuse_sizes(
        call.name(),
        "x has shape {} and y has {}, but the columns of x must match the rows of each matrix of y",
        x, y);
  }
  if (call.groups->size() != y[0]) {
    refuse_sizes(call.name(),
                 "offsets has {} entries, but y has {} matrices; it needs one more entry than that",
                 call.groups->size() + 1, y[0]);
  }
  require_broadcast(call.name(), "input", call[kInput].shape(), {y[0], y[2]});
  return {{{x[0], y[2]}, call[kX].dtype()}};
}

void lower_segment_addmm(const Call& call, const Launch& launch, const Target& target) {
  const Tensor& out = target.tensor;
  const int64_t runs = call.groups->size();
  PlanAccess::of(*call.groups).require_in_order(launch);
  if (call.groups->num_positions() > out.shape()[0]) {  // some may have been skipped
    const int64_t end = launch.download_integers(subrange(offsets_of(call, launch), runs, 1))[0];
    require_end_within(call.name(), end, out.shape()[0]);
  }
  const Tensor input =
      call[kInput].defined() ? broadcast(call[kInput], {runs, out.shape()[1]}) : kAbsent;
  for_each_run(call, launch, "segment_gemm", out, input,
               [&](int64_t g, int64_t first, int64_t rows) {
                 addmm(input.defined() ? member(input, g) : input, subrange(call[kX], first, rows),
                       member(call[kY], g),
                       {.out = subrange(out, first, rows), .context = launch.context()});
               });
}

void lower_segment_outer(const Call& call, const Launch& launch, const Target& target) {
  const Tensor& out = target.tensor;
  for_each_run(call, launch, "segment_outer", out, kAbsent,
               [&](int64_t g, int64_t first, int64_t rows) {
                 const Tensor x = subrange(call[kX], first, rows);
                 addmm({}, restride(x, {x.shape()[1], rows}, {x.strides()[1], x.strides()[0]}),
                       subrange(call[kY], first, rows),
                       {.out = member(out, g), .context = launch.context()});
               });
}

void lower_run_sums(const Call& call, const Launch& launch, const Target& target) {
  const Tensor& out = target.tensor;
  if (out.numel() == 0 || call[0].numel() == 0) return launch.fill(out, {});
  const OarlockScatter args{.reduce = OARLOCK_SUM,
                            .position_axes = 1,
                            .out = view_of(restride(out, call[0].shape(), {0, out.strides()[1]})),
                            .out_axis_stride = out.strides()[0],
                            .updates = view_of(call[0]),
                            .index = {.extent = out.shape()[0]},
                            .groups = {view_of(offsets_of(call, launch)), {}}};
  launch.run(&OarlockBackend::scatter, &args);
}

void lower_run_spread(const Call& call, const Launch& launch, const Target& target) {
  const Grouping& plan = PlanAccess::of(*call.groups);
  const Tensor& order = plan.sorted(launch).order;
  const Tensor runs =
      order.defined() ? take_rows(launch, plan.ids(launch), order) : plan.ids(launch);
  const int64_t rows = target.tensor.shape()[0];
  const int64_t reached = std::min(rows, plan.count);
  launch.copy(subrange(target.tensor, 0, reached),
              take_rows(launch, call[0], subrange(runs, 0, reached)));
  launch.fill(subrange(target.tensor, reached, rows - reached), {});
}

void segment_addmm_gradient(Rule& rule);
void segment_outer_gradient(Rule& rule);
void run_spread_gradient(Rule& rule);

/// Every element of x meets every column of y.
int64_t multiply_adds(const Call& call) {
  return (count_from(call[kX].shape(), 0) * call[kY].size(-1)).value;
}

const Operator& kSegmentAddmm = define({
    .name = "segment_addmm",
    .inputs = {"input", "x", "y"},
    .function = function<segment_addmm>({{"input", Takes::operand, kOptional},
                                         {"x", Takes::data},
                                         {"y", Takes::operand},
                                         {"offsets", Takes::offsets}}),
    .infer = infer_segment_addmm,
    .lower = lower_linear<lower_segment_addmm, 1U << kInput | 1U << kX>,
    .gradient = segment_addmm_gradient,
    .multiply_adds = multiply_adds,
});

/// For each run, the transpose of its rows of x, times its rows of y.
const Operator& kSegmentOuter = define({
    .name = "segment_outer",
    .inputs = {"", "x", "y"},
    .infer = [](const Call& call) -> OutputTypes {
      return {{{call.groups->size(), call[kX].shape()[1], call[kY].shape()[1]}, call[kX].dtype()}};
    },
    .lower = lower_linear<lower_segment_outer, 1U << kX>,
    .gradient = segment_outer_gradient,
    .multiply_adds = multiply_adds,
});

/// Gives each row of `like` the row of `x` that its run has.
const Operator& kRunSpread = define({
    .name = "run_spread",
    .inputs = {"x", "like"},
    .infer = [](const Call& call) -> OutputTypes { return {{call[1].shape(), call[1].dtype()}}; },
    .lower = lower_run_spread,
    .gradient = run_spread_gradient,
});

const Operator& kRunSums = define({
    .name = "run_sums",
    .inputs = {"x"},
    .attributes = ResultType{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{{call.groups->size(), call[0].shape()[1]},
               call.get<ResultType>().dtype.value_or(call[0].dtype())}};
    },
    .lower = lower_linear<lower_run_sums, 0b1>,
    .gradient =
        [](Rule& rule) {
          rule.set_gradient(
              0, rule.emit(kRunSpread, {rule.upstream(), rule.zeros(0)}, {}, PlanUse::same));
        },
});

Value product(const Operator& op, Value x, Value y) {
  return x.rule->emit(op, {Value(), x, y}, {}, PlanUse::same);
}

Value run_sums(Value x, DType dtype) {
  return x.rule->emit(kRunSums, {x}, ResultType{dtype}, PlanUse::same);
}

void segment_addmm_gradient(Rule& rule) {
  const Value upstream = rule.upstream();
  rule.set_gradient(kX, product(kSegmentAddmm, upstream, transposed(rule.input(kY), 3)));
  rule.set_gradient(kY, product(kSegmentOuter, rule.input(kX), upstream));
  rule.set_gradient(kInput,
                    sum_for_input(run_sums(upstream, compute_type(rule.kind(kX).dtype)), kInput));
}

void segment_outer_gradient(Rule& rule) {
  rule.set_gradient(kX, product(kSegmentAddmm, rule.input(kY), transposed(rule.upstream(), 3)));
  rule.set_gradient(kY, product(kSegmentAddmm, rule.input(kX), rule.upstream()));
}

void run_spread_gradient(Rule& rule) {
  rule.set_gradient(0, run_sums(rule.upstream(), rule.kind(0).dtype));
}

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor segment_addmm(const Tensor& input, const Tensor& x, const Tensor& y, IndexArg offsets,
                     const CallOptions& options) {
  const char* name = kSegmentAddmm.name;
  require_float(name, "x", x);
  require_type_of(name, "y", y, "x", x);
  if (input.defined()) require_type_of(name, "input", input, "x", x);
  require_rank(name, "x", x, 2);
  require_rank(name, "y", y, 3);
  const auto multiply = [&](const Groups& runs) {
    return invoke({kSegmentAddmm, {if_defined(input), &x, &y}, {}, &runs}, options.context,
                  options.out);
  };
  if (const Groups* runs = offsets.groups()) return multiply(*runs);
  const Launch launch(name, x.device(), options.context);
  QueuedChecks checks(launch, options.out.defined() || offsets.tensor()->device() != x.device());
  Tensor result = multiply(runs_of_offsets(name, *offsets.tensor(), x.shape()[0], options.context));
  checks.wait();
  return result;
}

}  // namespace oarlock
