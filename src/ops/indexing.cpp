#include "oarlock/indexing.h"

#include "dispatch/batch.h"
#include "gradient/sparse.h"
#include "ops/indexing.h"
#include "ops/overflow.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

constexpr Reduce kScatterReduces[] = {Reduce::assign, Reduce::sum, Reduce::mean,
                                      Reduce::prod,   Reduce::max, Reduce::min};

SparseGradients sparse_gather_gradient(const SparseRequest& request) {
  const auto& [call, program, saved, upstream, context] = request;
  const Launch launch(call.op->name, upstream.device(), context);
  Dims shape = saved[kTable].shape();
  const int64_t height = shape[0];
  shape[0] = call.plan.groups ? call.plan.groups->num_positions() : saved[kIndex].numel();
  const auto& how = call.attributes.get<IndexAttributes>();
  const IndexRange range{
      .argument = "index",
      .extents = {height},
      .wrap = how.wrap,
      .mode = how.out_of_range == OutOfRange::skip ? OutOfRange::skip : OutOfRange::raise};
  const auto ids = call.plan.groups ? PlanAccess::shared(*call.plan.groups)
                                    : grouping_from_ids(launch, saved[kIndex], range);
  return {sum_by_id(launch, launch.reshaped(upstream, shape), *ids, height),
          Tensors::of_size(call.op->input_count())};
}

const Operator& define_gather(const char* name, Function function) {
  function.other_types = OtherTypes::moved;
  return define({
      .name = name,
      .inputs = {"x", "index"},
      .attributes = IndexAttributes{},
      .function = std::move(function),
      .infer = [](const Call& call) -> OutputTypes {
        return {{Addressing(call, call[kTable].shape()).shape(), call[kTable].dtype()}};
      },
      .lower =
          [](const Call& call, const Launch& launch, const Target& out) {
            Addressing(call, call[kTable].shape()).gather(launch, out, call[kTable]);
          },
      .gradient = gather_gradient,
      .sparse_gradient = sparse_gather_gradient,
      .batch = batch_indexed,
  });
}

OutputTypes infer_scatter(const Call& call) {
  require_broadcast(call.name(), "updates", call[kUpdates].shape(),
                    Addressing(call, call[kTable].shape()).shape());
  return like_first_input(call);
}

/// With no care for a partial result that leaves its type's range.
void scatter_once(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<IndexAttributes>();
  const Scalar fill = call[kTable].defined() ? 0 : how.fill;
  Addressing(call, out.tensor.shape())
      .scatter(launch, out, call[kTable], element_of(call.name(), "fill", fill, out.tensor.dtype()),
               call[kUpdates], how.reduce, how.include_self);
}

/// For each update, the entry of `table` at its place.
Tensor at_updates(const Call& call, const Launch& launch, const Tensor& table) {
  const Addressing addressing(call, table.shape());
  Tensor found = launch.empty(addressing.shape(), table.dtype());
  addressing.gather(launch, {found}, table);
  return found;
}

/// A repair needs the old values, which an update in place destroys. So where an overflow is
/// possible, those that it touches are saved first.
void scatter_in_place(const Call& call, const Launch& launch, const Target& out) {
  const bool multiplies = call.get<IndexAttributes>().reduce == Reduce::prod;
  if (!multiplies &&
      (out.tensor.dtype() == DType::float16 || !has_huge_values(launch, call[kUpdates]))) {
    return scatter_once(call, launch, out);
  }
  const Tensor old = at_updates(call, launch, out.tensor);
  const RaisedFlags flags(multiplies ? kRangeFlags : FE_OVERFLOW);
  scatter_once(call, launch, out);
  if (!may_have_lost_products(launch, call[kUpdates], old, flags.raised())) return;
  Addressing(call, out.tensor.shape())
      .scatter(launch, out, out.tensor, {}, old, Reduce::assign, true);
  const Tensor staged = launch.empty(out.tensor.shape(), out.tensor.dtype());
  lower_scatter(call, launch, {staged});
  launch.copy(out.tensor, staged);
}

/// `parameters` are those that come before `reduce`.
template <auto kFunction, class Options = detail::Caller<kFunction>::Options>
const Operator& define_scatter(const char* name,
                               std::initializer_list<detail::ParameterOf<Options>> parameters) {
  Function whole = function<kFunction>(parameters, OtherTypes::moved);
  whole.parameters.insert(whole.parameters.end(),
                          {reduce_option<Options>(kScatterReduces),
                           option<&Options::include_self>("include_self", Takes::flag),
                           out_of_range_option<Options>()});
  return define({.name = name,
                 .inputs = {"x", "index", "updates"},
                 .attributes = IndexAttributes{},
                 .function = std::move(whole),
                 .infer = infer_scatter,
                 .lower = lower_scatter,
                 .gradient = scatter_gradient,
                 .batch = batch_indexed,
                 .in_place_inputs = 1U << kTable});
}

const Operator& kGatherNd = define_gather(
    "gather_nd",
    function<gather_nd>({{"x", Takes::data},
                         {"index", Takes::coordinates},
                         option<&GatherNdOptions::batch_dims>("batch_dims", Takes::integer),
                         out_of_range_option<GatherNdOptions>()}));

const Operator& kTakeAlongAxis = define_gather(
    "take_along_axis", function<take_along_axis>({{"x", Takes::data},
                                                  {"index", Takes::index},
                                                  {"axis", Takes::integer},
                                                  out_of_range_option<TakeOptions>()}));

const Operator& kScatterNd = define_scatter<scatter_nd>(
    "scatter_nd", {{"x", Takes::data}, {"index", Takes::coordinates}, {"updates", Takes::operand}});

const Operator& kPutAlongAxis =
    define_scatter<put_along_axis>("put_along_axis", {{"x", Takes::data},
                                                      {"index", Takes::index},
                                                      {"updates", Takes::operand},
                                                      {"axis", Takes::integer}});

int checked_batch_axes(const char* name, const Tensor& x, const Tensor& index, int batch_dims) {
  require_defined(name, "x", x);
  require_defined(name, "index", index);
  if (index.rank() == 0) fail<ValueError>(name, "index must have an axis, but its shape is []");
  if (batch_dims < 0 || batch_dims >= index.rank() || batch_dims > x.rank()) {
    fail<ValueError>(name, "batch_dims is {}, but x has shape {} and index has {}", batch_dims,
                     x.shape(), index.shape());
  }
  return batch_dims;
}

template <class Options>
Tensor gather_as(const Operator& op, IndexForm form, int axis, const Tensor& x, IndexArg index,
                 const Options& options, bool sparse_grad = false) {
  return invoke({op,
                 {&x, index.tensor()},
                 checked_indexing(op.name, "index", form, axis, index, options.out_of_range),
                 index.groups(),
                 nullptr,
                 sparse_grad},
                options.context, options.out);
}

template <class Options>
Tensor scatter_as(const Operator& op, IndexForm form, int axis, const Tensor& x, IndexArg index,
                  const Tensor& updates, const Options& options) {
  IndexAttributes how = checked_indexing(op.name, "index", form, axis, index, options.out_of_range);
  require_reduce(op.name, options.reduce, kScatterReduces);
  require_reducible(op.name, "x", x, options.reduce);
  require_type_of(op.name, "updates", updates, "x", x);
  how.reduce = options.reduce;
  how.include_self = options.include_self;
  return invoke({op, {&x, index.tensor(), &updates}, how, index.groups()}, options.context,
                options.out);
}

}  // namespace

const Operator& kGather = define_gather(
    "gather",
    function<gather>({{"x", Takes::data},
                      {"index", Takes::index},
                      option<&GatherOptions::axis>("axis", Takes::integer),
                      option<&GatherOptions::sparse_grad>("sparse_grad", Takes::sparse_grad),
                      out_of_range_option<GatherOptions>()}));

const Operator& kScatter =
    define_scatter<scatter>("scatter", {{"x", Takes::data},
                                        {"index", Takes::index},
                                        {"updates", Takes::operand},
                                        option<&ScatterOptions::axis>("axis", Takes::integer)});

IndexAttributes checked_indexing(const char* name, const char* argument, IndexForm form, int axis,
                                 IndexArg index, OutOfRange out_of_range) {
  if (index.tensor() != nullptr) require_integer(name, argument, *index.tensor());
  const OutOfRange of_plan =
      index.groups() != nullptr ? PlanAccess::of(*index.groups()).mode : OutOfRange::raise;
  const OutOfRange mode = combined(checked_mode(name, out_of_range), of_plan);
  // Where -1 stands for a position that is absent, it must not count from the end.
  const bool wrap = mode != OutOfRange::skip && of_plan == OutOfRange::raise;
  return {.form = form, .axis = axis, .wrap = wrap, .out_of_range = mode};
}

void require_reducible(const char* name, const char* argument, const Tensor& x, Reduce reduce) {
  if (reduce == Reduce::mean || reduce == Reduce::logsumexp) require_float(name, argument, x);
  if (reduce != Reduce::assign) require_arithmetic(name, argument, x);
}

void lower_scatter(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<IndexAttributes>();
  const bool sums = how.reduce == Reduce::sum || how.reduce == Reduce::mean;
  if (!is_watched(launch, out.tensor) || !(sums || how.reduce == Reduce::prod)) {
    return scatter_once(call, launch, out);
  }
  if (out.in_place) return scatter_in_place(call, launch, out);
  if (sums) return lower_sum(scatter_once, 1U << kTable | 1U << kUpdates, call, launch, out);
  const RaisedFlags flags(kRangeFlags);
  scatter_once(call, launch, out);
  if (flags.raised() == 0) return;
  const auto look_up = [&](const Tensor& table) { return at_updates(call, launch, table); };
  repair_products(launch, out.tensor,
                  {call[kUpdates], look_up, how.include_self ? call[kTable] : kAbsent},
                  flags.raised());
}

bool batch_indexed(Batch& batch) {
  const Call& member = batch.member;
  auto& how = batch.edit<IndexAttributes>();
  const bool has_table = member[kTable].defined();
  if (how.form != IndexForm::axis) {
    if (member.groups != nullptr) return false;
    batch.expand(kIndex);
  } else if (batch.has(kIndex)) {
    // Each member has an index of its own: that is `gather_nd` with one batch axis and 1-tuples.
    if (how.axis != 0 || !has_table) return false;
    how.form = IndexForm::nd;
    batch.inputs[kIndex].new_axes = 2U << batch.rank(kIndex);
  }
  ++how.axis;
  if (!has_table) return true;
  batch.expand(kTable);
  if (member[kUpdates].defined()) {
    batch.align(kUpdates, Addressing(member, member[kTable].shape()).shape().size());
  }
  return true;
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor gather(const Tensor& x, IndexArg index, const GatherOptions& options) {
  const int axis = checked_axis(kGather.name, "x", x, options.axis);
  if (options.sparse_grad && axis != 0) {
    fail<ValueError>(kGather.name, "sparse_grad needs axis 0, but axis is {}", options.axis);
  }
  return gather_as(kGather, IndexForm::axis, axis, x, index, options, options.sparse_grad);
}

Tensor gather_nd(const Tensor& x, const Tensor& index, const GatherNdOptions& options) {
  const int batch = checked_batch_axes(kGatherNd.name, x, index, options.batch_dims);
  return gather_as(kGatherNd, IndexForm::nd, batch, x, index, options);
}

Tensor take_along_axis(const Tensor& x, IndexArg index, int axis, const TakeOptions& options) {
  axis = checked_axis(kTakeAlongAxis.name, "x", x, axis);
  return gather_as(kTakeAlongAxis, IndexForm::along, axis, x, index, options);
}

Tensor scatter(const Tensor& x, IndexArg index, const Tensor& updates,
               const ScatterOptions& options) {
  const int axis = checked_axis(kScatter.name, "x", x, options.axis);
  return scatter_as(kScatter, IndexForm::axis, axis, x, index, updates, options);
}

Tensor scatter_nd(const Tensor& x, const Tensor& index, const Tensor& updates,
                  const PutOptions& options) {
  const int batch = checked_batch_axes(kScatterNd.name, x, index, 0);
  return scatter_as(kScatterNd, IndexForm::nd, batch, x, index, updates, options);
}

Tensor put_along_axis(const Tensor& x, IndexArg index, const Tensor& updates, int axis,
                      const PutOptions& options) {
  axis = checked_axis(kPutAlongAxis.name, "x", x, axis);
  return scatter_as(kPutAlongAxis, IndexForm::along, axis, x, index, updates, options);
}

}  // namespace oarlock
