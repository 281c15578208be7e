#include "oarlock/indexing.h"

#include <cmath>

#include "oarlock/segments.h"
#include "ops/addressing.h"
#include "ops/checks.h"
#include "ops/grouping.h"
#include "ops/indexing.h"
#include "ops/overflow.h"

namespace oarlock::ops {
namespace {

constexpr Operator gather_operator(const char* name) {
  return {.name = name,
          .arguments = {"x", "index"},
          .infer =
              [](const Call& call) {
                return Signature{Addressing(call, call[kTable].shape()).shape(),
                                 call[kTable].dtype()};
              },
          .lower =
              [](const Call& call, const Launch& launch, const Target& out) {
                Addressing(call, call[kTable].shape()).gather(launch, out, call[kTable]);
              },
          .gradient = gather_gradient};
}

Signature infer_scatter(const Call& call) {
  const Tensor& x = call[kTable];
  require_broadcast(call.name(), "updates", call[kUpdates].shape(),
                    Addressing(call, x.shape()).shape());
  return {x.shape(), x.dtype()};
}

/// Runs `kLower`, which scatters, and mends a sum or product that left its type's range on the way.
template <Lower kLower>
void lower_within_range(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<Indexing>();
  if (how.reduce == Reduce::sum || how.reduce == Reduce::mean) {
    return lower_sum(kLower, 1U << kTable | 1U << kUpdates, call, launch, out);
  }
  if (how.reduce != Reduce::prod || !is_watched(launch, out)) return kLower(call, launch, out);
  const RaisedFlags flags(kOutOfRange);
  kLower(call, launch, out);
  if (flags.raised() == 0) return;
  const auto look_up = [&](const Tensor& table) {
    const Addressing addressing(call, table.shape());
    Tensor found = launch.empty(addressing.shape(), table.dtype());
    addressing.gather(launch, {found}, table);
    return found;
  };
  mend_products(launch, out.tensor,
                {call[kUpdates], look_up, how.include_self ? call[kTable] : kAbsent},
                flags.raised());
}

void lower_scatter(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<Indexing>();
  Addressing(call, out.tensor.shape())
      .scatter(launch, out, call[kTable], {}, call[kUpdates], how.reduce, how.include_self);
}

constexpr Operator scatter_operator(const char* name) {
  return {.name = name,
          .arguments = {"x", "index", "updates"},
          .infer = infer_scatter,
          .lower = lower_within_range<lower_scatter>,
          .gradient = scatter_gradient,
          .in_place_inputs = 1U << kTable};
}

Signature infer_segments(const Call& call) {
  const auto& how = call.get<Indexing>();
  require_id_for_each(call, call[kUpdates]);
  Dims shape = call[kUpdates].shape();
  shape[how.axis] = how.size;
  return {shape, how.dtype};
}

void lower_segments(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<Indexing>();
  Addressing(call, out.tensor.shape())
      .scatter(launch, out, kAbsent, element_of(call.name(), "fill", how.fill, how.dtype),
               call[kUpdates], how.reduce, false);
}

void lower_update_counts(const Call& call, const Launch& launch, const Target& out) {
  const Addressing addressing(call, out.tensor.shape());
  if (const Grouping* plan = addressing.fitting_plan()) {
    return plan->write_counts(launch, try_reshape(out.tensor, {plan->size}));
  }
  addressing.scatter(launch, out, kAbsent, {}, launch.full({}, 1, DType::int64), Reduce::sum, true);
}

/// Numbers the updates, scatters the numbers, and sees who finds its own again.
Tensor is_last_writer(const Call& call, const Launch& launch) {
  const Dims narrow = Addressing(call, call[kTable].shape()).narrow_table_shape();
  const Addressing addressing(call, narrow);
  Tensor is_last = launch.empty(addressing.shape(), DType::boolean);
  if (addressing.is_empty()) return is_last;
  const Tensor numbers = launch.iota(addressing.shape(), index_type_for(is_last.numel()));
  const Tensor table = launch.empty(narrow, numbers.dtype());
  addressing.scatter(launch, {table}, kAbsent, {}, numbers, Reduce::assign, true);
  const Tensor found = launch.empty(addressing.shape(), numbers.dtype());
  addressing.gather(launch, {found}, table);
  launch.map(OARLOCK_EQUAL, is_last, found, numbers);
  return is_last;
}

Tensor find_last_writers(const Call& call, const Launch& launch) {
  const Tensor index = Addressing(call, call[kTable].shape()).index(launch);
  Tensor result = launch.empty(index.shape(), DType::int64);
  launch.map(OARLOCK_WHERE, result, index, launch.full({}, INT64_MIN, DType::int64),
             try_reshape(is_last_writer(call, launch), index.shape()));
  return result;
}

constexpr Operator kGatherNd = gather_operator("gather_nd");
constexpr Operator kTakeAlongAxis = gather_operator("take_along_axis");
constexpr Operator kScatterNd = scatter_operator("scatter_nd");
constexpr Operator kPutAlongAxis = scatter_operator("put_along_axis");

const Registration kRegistration{&kGather,       &kGatherNd,     &kTakeAlongAxis, &kScatter,
                                 &kScatterNd,    &kPutAlongAxis, &kSegmentReduce, &kUpdateCounts,
                                 &kIsLastWriter, &kLastWriters};

Indexing checked_indexing(const Operator& op, Form form, int axis, IndexArg index,
                          OutOfRange out_of_range) {
  if (index.tensor() != nullptr) require_integer(op.name, op.arguments[kIndex], *index.tensor());
  const Grouping* plan = index.groups() != nullptr ? &PlanAccess::of(*index.groups()) : nullptr;
  const bool has_gaps = plan != nullptr && plan->skips;
  const bool skip = skips(op.name, out_of_range) || (has_gaps && !plan->defers);
  return {.form = form,
          .axis = axis,
          .wrap = !skip && !has_gaps,
          .skip = skip,
          .defer = out_of_range == OutOfRange::defer || (plan != nullptr && plan->defers)};
}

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

void require_reducible(const char* name, const char* argument, const Tensor& x, Reduce reduce) {
  if (reduce == Reduce::mean || reduce == Reduce::logsumexp) require_float(name, argument, x);
  if (reduce != Reduce::assign) require_arithmetic(name, argument, x);
}

template <class Options>
Tensor gather_as(const Operator& op, Form form, int axis, const Tensor& x, IndexArg index,
                 const Options& options, bool sparse_grad = false) {
  return invoke({op,
                 {&x, index.tensor()},
                 checked_indexing(op, form, axis, index, options.out_of_range),
                 index.groups(),
                 nullptr,
                 sparse_grad},
                options.context, options.out);
}

template <class Options>
Tensor scatter_as(const Operator& op, Form form, int axis, const Tensor& x, IndexArg index,
                  const Tensor& updates, const Options& options) {
  Indexing how = checked_indexing(op, form, axis, index, options.out_of_range);
  require_reduce(op.name, options.reduce, kScatterReduces);
  require_reducible(op.name, "x", x, options.reduce);
  require_type_of(op.name, "updates", updates, "x", x);
  how.reduce = options.reduce;
  how.include_self = options.include_self;
  return invoke({op, {&x, index.tensor(), &updates}, how, index.groups()}, options.context,
                options.out);
}

Scalar default_fill(Reduce reduce) {
  if (reduce == Reduce::logsumexp) return -INFINITY;
  return reduce >= Reduce::argmax ? -1 : reduce == Reduce::prod ? 1 : 0;
}

}  // namespace

constexpr Operator kGather = gather_operator("gather");
constexpr Operator kScatter = scatter_operator("scatter");

constexpr Operator kSegmentReduce{.name = "segment_reduce",
                                  .arguments = {"", "ids", "values"},
                                  .infer = infer_segments,
                                  .lower = lower_within_range<lower_segments>,
                                  .gradient = scatter_gradient};

constexpr Operator kUpdateCounts{
    .name = "update_counts",
    .arguments = {"like", "index"},
    .infer =
        [](const Call& call) {
          return Signature{Addressing(call, call[kTable].shape()).narrow_table_shape(),
                           DType::int64};
        },
    .lower = lower_update_counts};

constexpr Operator kIsLastWriter{
    .name = "is_last_writer", .arguments = {"like", "index"}, .view = is_last_writer};

constexpr Operator kLastWriters{
    .name = "last_writers", .arguments = {"like", "index"}, .view = find_last_writers};

Indexing checked_segments(const Operator& op, const Tensor& values, IndexArg ids,
                          const SoftmaxOptions& options) {
  const int axis = checked_axis(op.name, "values", values, options.axis);
  Indexing how = checked_indexing(op, Form::axis, axis, ids, options.out_of_range);
  how.wrap = false;
  how.include_self = false;
  how.dtype = values.dtype();
  if (const Tensor* raw = ids.tensor()) {
    require_rank(op.name, "ids", *raw, 1);
    how.size = group_count(Launch(op.name, raw->device(), options.context), *raw, options.size);
  } else {
    how.size = checked_size(op.name, "size", options.size.value_or(ids.groups()->size()));
  }
  return how;
}

void require_id_for_each(const Call& call, const Tensor& values) {
  const int axis = call.get<Indexing>().axis;
  const int64_t count =
      call.groups != nullptr ? call.groups->num_positions() : call[kIndex].numel();
  if (count != values.shape()[axis]) {
    fail<ValueError>(call.name(), "there are {} ids, but axis {} of values has size {}", count,
                     axis, values.shape()[axis]);
  }
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor gather(const Tensor& x, IndexArg index, const GatherOptions& options) {
  const int axis = checked_axis(kGather.name, "x", x, options.axis);
  if (options.sparse_grad && axis != 0) {
    fail<ValueError>(kGather.name, "sparse_grad needs axis 0, but axis is {}", options.axis);
  }
  return gather_as(kGather, Form::axis, axis, x, index, options, options.sparse_grad);
}

Tensor gather_nd(const Tensor& x, const Tensor& index, const GatherNdOptions& options) {
  const int batch = checked_batch_axes(kGatherNd.name, x, index, options.batch_dims);
  return gather_as(kGatherNd, Form::nd, batch, x, index, options);
}

Tensor take_along_axis(const Tensor& x, IndexArg index, int axis, const TakeOptions& options) {
  axis = checked_axis(kTakeAlongAxis.name, "x", x, axis);
  return gather_as(kTakeAlongAxis, Form::along, axis, x, index, options);
}

Tensor scatter(const Tensor& x, IndexArg index, const Tensor& updates,
               const ScatterOptions& options) {
  const int axis = checked_axis(kScatter.name, "x", x, options.axis);
  return scatter_as(kScatter, Form::axis, axis, x, index, updates, options);
}

Tensor scatter_nd(const Tensor& x, const Tensor& index, const Tensor& updates,
                  const PutOptions& options) {
  const int batch = checked_batch_axes(kScatterNd.name, x, index, 0);
  return scatter_as(kScatterNd, Form::nd, batch, x, index, updates, options);
}

Tensor put_along_axis(const Tensor& x, IndexArg index, const Tensor& updates, int axis,
                      const PutOptions& options) {
  axis = checked_axis(kPutAlongAxis.name, "x", x, axis);
  return scatter_as(kPutAlongAxis, Form::along, axis, x, index, updates, options);
}

Tensor segment_reduce(const Tensor& values, IndexArg ids, const SegmentOptions& options) {
  const char* name = kSegmentReduce.name;
  const Reduce reduce = options.reduce;
  require_reduce(name, reduce, kSegmentReduces);
  const bool accumulates = reduce <= Reduce::prod;
  if (!accumulates) require_reducible(name, "values", values, reduce);
  Indexing how =
      checked_segments(kSegmentReduce, values, ids,
                       {options.size, options.axis, options.out_of_range, {}, options.context});
  how.reduce = reduce;
  how.fill = options.fill.value_or(default_fill(reduce));
  if (reduce >= Reduce::argmax) how.dtype = DType::int64;
  if (accumulates) how.dtype = default_result_type(reduce, values.dtype());
  const bool out_keeps_int32 = accumulates && values.dtype() == DType::int32 &&
                               options.out.defined() && options.out.dtype() == DType::int32;
  const DType wanted = options.dtype.value_or(out_keeps_int32 ? DType::int32 : how.dtype);
  if (wanted != how.dtype) {
    if (!accumulates) fail<TypeError>(name, "dtype is for sum, mean and prod only");
    how.dtype = checked_result_type(name, reduce, values.dtype(), wanted);
    if (how.dtype < DType::int32) {
      fail<TypeError>(name, "dtype must be a float type, int32 or int64, but it is {}", how.dtype);
    }
  }
  return invoke({kSegmentReduce, {nullptr, ids.tensor(), &values}, how, ids.groups()},
                options.context, options.out);
}

}  // namespace oarlock
