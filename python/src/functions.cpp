// The public operators. Their keywords, defaults and docstrings are in Python.
#include "arguments.h"
#include "bindings.h"
#include "oarlock/oarlock.h"
#include "ops/checks.h"
#include "options.h"
#include "primitive.h"

namespace oarlock::python {
namespace {

using H = nb::handle;

nb::object call_gather(H x, H index, H axis, H sparse_grad, H out_of_range, H out) {
  Arguments args("gather", {x, index}, out);
  const Tensor& table = args.array(x, "x");
  const IndexArg positions = args.index(index, "index", out_of_range);
  const GatherOptions options{axis_from({args.name(), "axis"}, axis), args.sparse_grad(sparse_grad),
                              out_of_range_from(args.name(), out_of_range), args.out(),
                              args.context()};
  return args.run([&] { return gather(table, positions, options); });
}

nb::object call_gather_nd(H x, H index, H batch_dims, H out_of_range, H out) {
  Arguments args("gather_nd", {x, index}, out);
  const Tensor& table = args.array(x, "x");
  const Tensor& positions = args.integers(index, "index", out_of_range);
  const GatherNdOptions options{axis_from({args.name(), "batch_dims"}, batch_dims),
                                out_of_range_from(args.name(), out_of_range), args.out(),
                                args.context()};
  return args.run([&] { return gather_nd(table, positions, options); });
}

nb::object call_take_along_axis(H x, H index, H axis, H out_of_range, H out) {
  Arguments args("take_along_axis", {x, index}, out);
  const Tensor& table = args.array(x, "x");
  const IndexArg positions = args.index(index, "index", out_of_range);
  const int along = axis_from({args.name(), "axis"}, axis);
  const TakeOptions options{out_of_range_from(args.name(), out_of_range), args.out(),
                            args.context()};
  return args.run([&] { return take_along_axis(table, positions, along, options); });
}

PutOptions put_options(const Arguments& args, H reduce, H include_self, H out_of_range) {
  return {reduce_from(args.name(), reduce, ops::kScatterReduces), flag_from(include_self),
          out_of_range_from(args.name(), out_of_range), args.out(), args.context()};
}

nb::object call_scatter(H x, H index, H updates, H axis, H reduce, H include_self, H out_of_range,
                        H out) {
  Arguments args("scatter", {x, index, updates}, out);
  const Tensor& table = args.array(x, "x");
  const IndexArg positions = args.index(index, "index", out_of_range);
  const Tensor& values = args.array_like(updates, "updates", table);
  const ScatterOptions options{axis_from({args.name(), "axis"}, axis),
                               reduce_from(args.name(), reduce, ops::kScatterReduces),
                               flag_from(include_self),
                               out_of_range_from(args.name(), out_of_range),
                               args.out(),
                               args.context()};
  return args.run([&] { return scatter(table, positions, values, options); });
}

nb::object call_scatter_nd(H x, H index, H updates, H reduce, H include_self, H out_of_range,
                           H out) {
  Arguments args("scatter_nd", {x, index, updates}, out);
  const Tensor& table = args.array(x, "x");
  const Tensor& positions = args.integers(index, "index", out_of_range);
  const Tensor& values = args.array_like(updates, "updates", table);
  const PutOptions options = put_options(args, reduce, include_self, out_of_range);
  return args.run([&] { return scatter_nd(table, positions, values, options); });
}

nb::object call_put_along_axis(H x, H index, H updates, H axis, H reduce, H include_self,
                               H out_of_range, H out) {
  Arguments args("put_along_axis", {x, index, updates}, out);
  const Tensor& table = args.array(x, "x");
  const IndexArg positions = args.index(index, "index", out_of_range);
  const Tensor& values = args.array_like(updates, "updates", table);
  const int along = axis_from({args.name(), "axis"}, axis);
  const PutOptions options = put_options(args, reduce, include_self, out_of_range);
  return args.run([&] { return put_along_axis(table, positions, values, along, options); });
}

struct Bounds {
  Bounds(const char* name, H axes_object, H starts_object, H ends_object, H steps_object)
      : axes(integers_from({name, "axes"}, axes_object)),
        steps(integers_from({name, "steps"}, steps_object, [](int) { return 1; })) {
    const auto falls = [this](int i) { return i < steps.size() && steps[i] < 0; };
    starts = integers_from({name, "starts"}, starts_object,
                           [&](int i) { return falls(i) ? INT64_MAX : 0; });
    ends = integers_from({name, "ends"}, ends_object,
                         [&](int i) { return falls(i) ? INT64_MIN : INT64_MAX; });
  }
  Dims axes, steps, starts, ends;
};

nb::object call_slice(H x, H axes, H starts, H ends, H steps, H decrease_axes, H out) {
  Arguments args("slice", {x}, out);
  const Tensor& source = args.array(x, "x");
  const Bounds bounds(args.name(), axes, starts, ends, steps);
  const SliceOptions options{bounds.steps,
                             integers_from({args.name(), "decrease_axes"}, decrease_axes),
                             args.out(), args.context()};
  return args.run([&] { return slice(source, bounds.axes, bounds.starts, bounds.ends, options); });
}

nb::object call_slice_assign(H x, H value, H axes, H starts, H ends, H steps, H out) {
  Arguments args("slice_assign", {x, value}, out);
  const Tensor& base = args.array(x, "x");
  const Tensor& values = args.array_like(value, "value", base);
  const Bounds bounds(args.name(), axes, starts, ends, steps);
  const SliceAssignOptions options{bounds.steps, args.out(), args.context()};
  return args.run(
      [&] { return slice_assign(base, values, bounds.axes, bounds.starts, bounds.ends, options); });
}

nb::object call_pad(H x, H paddings, H value, H out) {
  Arguments args("pad", {x}, out);
  const Tensor& source = args.array(x, "x");
  const auto pairs = pairs_from({args.name(), "paddings"}, paddings);
  const PadOptions options{number_from({args.name(), "value"}, value), args.out(), args.context()};
  return args.run([&] { return pad(source, pairs, options); });
}

nb::object call_addmm(H input, H x, H y, H beta, H alpha, H out) {
  Arguments args("addmm", {input, x, y}, out);
  const Tensor& left = args.array(x, "x");
  const Tensor& right = args.array_like(y, "y", left);
  const Tensor& addend = input.is_none() ? ops::kAbsent : args.array_like(input, "input", left);
  const AddmmOptions options{number_from({args.name(), "beta"}, beta).real(),
                             number_from({args.name(), "alpha"}, alpha).real(), args.out(),
                             args.context()};
  return args.run([&] { return addmm(addend, left, right, options); });
}

nb::object call_segment_addmm(H input, H x, H y, H offsets, H out) {
  Arguments args("segment_addmm", {input, x, y, offsets}, out);
  const Tensor& left = args.array(x, "x");
  const Tensor& right = args.array_like(y, "y", left);
  const Tensor& addend = input.is_none() ? ops::kAbsent : args.array_like(input, "input", left);
  const IndexArg runs = args.index(offsets, "offsets");
  return args.run(
      [&] { return segment_addmm(addend, left, right, runs, {args.out(), args.context()}); });
}

/// The option `size`, which the adapter must work out if the ids cannot be read.
std::optional<int64_t> group_count(const Arguments& args, H size, H ids, IndexArg groups) {
  const bool can_be_read = groups.tensor() != nullptr && Framework::of(ids) != &args.framework();
  if (args.route() == Route::delegated && size.is_none() && !can_be_read) {
    return nb::cast<int64_t>(args.framework().adapter.attr("group_count")(ids));
  }
  return optional_integer_from({args.name(), "size"}, size);
}

nb::object call_segment_reduce(H values, H ids, H reduce, H size, H axis, H fill, H dtype,
                               H out_of_range, H out) {
  Arguments args("segment_reduce", {values, ids}, out);
  const char* name = args.name();
  const Tensor& terms = args.array(values, "values");
  const IndexArg groups = args.index(ids, "ids", out_of_range);
  SegmentOptions options{reduce_from(name, reduce, ops::kSegmentReduces),
                         group_count(args, size, ids, groups),
                         axis_from({name, "axis"}, axis),
                         {},
                         dtype_from(name, dtype),
                         out_of_range_from(name, out_of_range),
                         args.out(),
                         args.context()};
  if (!fill.is_none()) options.fill = number_from({name, "fill"}, fill);
  return args.run([&] { return segment_reduce(terms, groups, options); });
}

nb::object call_segment_softmax(H values, H ids, H size, H axis, H out_of_range, H out) {
  Arguments args("segment_softmax", {values, ids}, out);
  const Tensor& terms = args.array(values, "values");
  const IndexArg groups = args.index(ids, "ids", out_of_range);
  const SoftmaxOptions options{
      group_count(args, size, ids, groups), axis_from({args.name(), "axis"}, axis),
      out_of_range_from(args.name(), out_of_range), args.out(), args.context()};
  return args.run([&] { return segment_softmax(terms, groups, options); });
}

const Tensor& weight_for(Arguments& args, H weight, const Tensor& x) {
  return weight.is_none() ? ops::kAbsent : args.array_like(weight, "weight", x);
}

nb::object call_aggregate(H x, H graph, H reduce, H weight, H combine, H fill, H out) {
  Arguments args("aggregate", {x, weight}, out);
  const Tensor& features = args.array(x, "x");
  const Graph& edges = args.graph(graph);
  const AggregateOptions options{reduce_from(args.name(), reduce, ops::kEdgeReduces),
                                 weight_for(args, weight, features),
                                 combine_from(args.name(), combine),
                                 fill.is_none() ? 0 : number_from({args.name(), "fill"}, fill),
                                 args.out(),
                                 args.context()};
  return args.run([&] { return aggregate(features, edges, options); });
}

nb::object call_edge_dot(H x, H y, H graph, H out) {
  Arguments args("edge_dot", {x, y}, out);
  const Tensor& left = args.array(x, "x");
  const Tensor& right = args.array_like(y, "y", left);
  const Graph& edges = args.graph(graph);
  return args.run([&] { return edge_dot(left, right, edges, {args.out(), args.context()}); });
}

struct BagArguments {
  BagArguments(Arguments& args, H table_object, H id_object, H offset_object, H reduce, H weight,
               H padding_index, H out_of_range)
      : table(args.array(table_object, "table")),
        ids(args.index(id_object, "ids", out_of_range)),
        offsets(args.index(offset_object, "offsets")),
        options{
            .reduce = reduce_from(args.name(), reduce, ops::kEdgeReduces),
            .weight = weight_for(args, weight, table),
            .padding_index = optional_integer_from({args.name(), "padding_index"}, padding_index),
            .out_of_range = out_of_range_from(args.name(), out_of_range),
            .out = args.out(),
            .context = args.context()} {}

  const Tensor& table;
  IndexArg ids;
  IndexArg offsets;
  BagOptions options;
};

nb::object call_embedding_bag(H table, H ids, H offsets, H reduce, H weight, H padding_index,
                              H sparse_grad, H out_of_range, H out) {
  Arguments args("embedding_bag", {table, ids, offsets, weight}, out);
  BagArguments bags(args, table, ids, offsets, reduce, weight, padding_index, out_of_range);
  bags.options.sparse_grad = args.sparse_grad(sparse_grad);
  return args.run([&] { return embedding_bag(bags.table, bags.ids, bags.offsets, bags.options); });
}

nb::tuple call_embedding_bag_grad(H upstream, H table, H ids, H offsets, H reduce, H weight,
                                  H padding_index, H out_of_range) {
  Arguments args("embedding_bag_grad", {upstream, table, ids, offsets, weight}, nb::none(),
                 Route::direct);
  const BagArguments bags(args, table, ids, offsets, reduce, weight, padding_index, out_of_range);
  const Tensor& flowing = args.array_like(upstream, "upstream", bags.table);
  return give_sparse(args.framework(), Arguments::without_lock([&] {
                       return embedding_bag_grad(flowing, bags.table, bags.ids, bags.offsets,
                                                 bags.options);
                     }));
}

template <class Options>
void bind_reduction(nb::module_& module, const char* name,
                    Tensor (*reduction)(const Tensor&, const Options&)) {
  bind_for_all_types(module, name, [=](H x, H axis, H keepdims, H dtype, H out) {
    Arguments args(name, {x}, out);
    const Tensor& terms = args.array(x, "x");
    Options options{.keepdims = flag_from(keepdims), .out = args.out(), .context = args.context()};
    if constexpr (std::is_same_v<Options, ArgOptions>) {
      if (!axis.is_none()) options.axis = axis_from({name, "axis"}, axis);
    } else {
      options.axis = axes_from(name, axis);
    }
    if constexpr (std::is_same_v<Options, SumOptions>) options.dtype = dtype_from(name, dtype);
    return args.run([&] { return reduction(terms, options); });
  });
}

}  // namespace

void bind_functions(nb::module_& module) {
  bind_for_all_types(module, "gather", call_gather);
  bind_for_all_types(module, "gather_nd", call_gather_nd);
  bind_for_all_types(module, "take_along_axis", call_take_along_axis);
  bind_for_all_types(module, "scatter", call_scatter);
  bind_for_all_types(module, "scatter_nd", call_scatter_nd);
  bind_for_all_types(module, "put_along_axis", call_put_along_axis);
  bind_for_all_types(module, "slice", call_slice);
  bind_for_all_types(module, "slice_assign", call_slice_assign);
  bind_for_all_types(module, "pad", call_pad);
  bind(module, "addmm", call_addmm);
  bind_for_all_types(module, "segment_reduce", call_segment_reduce);
  bind_for_all_types(module, "aggregate", call_aggregate);
  bind(module, "segment_softmax", call_segment_softmax);
  bind(module, "segment_addmm", call_segment_addmm);
  bind(module, "edge_dot", call_edge_dot);
  bind_for_all_types(module, "embedding_bag", call_embedding_bag);
  bind(module, "embedding_bag_grad", call_embedding_bag_grad);
  bind_reduction(module, "sum", sum);
  bind_reduction(module, "mean", mean);
  bind_reduction(module, "prod", prod);
  bind_reduction(module, "max", max);
  bind_reduction(module, "min", min);
  bind_reduction(module, "logsumexp", logsumexp);
  bind_reduction(module, "all", all);
  bind_reduction(module, "any", any);
  bind_reduction(module, "argmax", argmax);
  bind_reduction(module, "argmin", argmin);
}

}  // namespace oarlock::python
