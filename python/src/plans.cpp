#include <nanobind/stl/string.h>

#include "arguments.h"
#include "bindings.h"
#include "options.h"
#include "plans/grouping.h"

namespace oarlock::python {
namespace {

using H = nb::handle;

Groups make_groups(H ids, H size, H out_of_range) {
  Arguments args("Groups", {ids}, nb::none(), Route::direct);
  const Tensor& values = args.integers(ids, "ids", out_of_range);
  const GroupsOptions options{optional_integer_from({args.name(), "size"}, size),
                              out_of_range_from(args.name(), out_of_range), args.context()};
  return Arguments::without_gil([&] { return Groups(values, options); });
}

Groups groups_from_offsets(H offsets) {
  Arguments args("Groups.from_offsets", {offsets}, nb::none(), Route::direct);
  const Tensor& values = args.integers(offsets, "offsets");
  return Arguments::without_gil([&] { return Groups::from_offsets(values, args.context()); });
}

Graph make_graph(H src, H dst, H num_src, H num_dst, H out_of_range) {
  Arguments args("Graph", {src, dst}, nb::none(), Route::direct);
  const Tensor& sources = args.integers(src, "src", out_of_range);
  const Tensor& destinations = args.integers(dst, "dst", out_of_range);
  const int64_t count = integer_from({args.name(), "num_src"}, num_src);
  const GraphOptions options{optional_integer_from({args.name(), "num_dst"}, num_dst),
                             out_of_range_from(args.name(), out_of_range), args.context()};
  return Arguments::without_gil([&] { return Graph(sources, destinations, count, options); });
}

Graph graph_from_csr(H offsets, H src, H num_src, H out_of_range) {
  Arguments args("Graph.from_csr", {offsets, src}, nb::none(), Route::direct);
  const Tensor& starts = args.integers(offsets, "offsets");
  const Tensor& sources = args.integers(src, "src", out_of_range);
  const int64_t count = integer_from({args.name(), "num_src"}, num_src);
  const CsrOptions options{out_of_range_from(args.name(), out_of_range), args.context()};
  return Arguments::without_gil([&] { return Graph::from_csr(starts, sources, count, options); });
}

Graph make_bags(H ids, H offsets, H height, H padding_index, H out_of_range) {
  Arguments args("embedding_bag", {ids, offsets}, nb::none(), Route::direct);
  const Tensor& sources = args.integers(ids, "ids", out_of_range);
  const Tensor& starts = args.integers(offsets, "offsets");
  const int64_t count = integer_from({args.name(), "height"}, height);
  const auto padding = optional_integer_from({args.name(), "padding_index"}, padding_index);
  const CsrOptions options{out_of_range_from(args.name(), out_of_range), args.context()};
  return Arguments::without_gil(
      [&] { return graph_of_bags(sources, starts, count, padding, options); });
}

/// A copy of the ids in the type that the plan keeps them in.
Tensor narrow_ids(const Groups& groups, const Context& context) {
  const Launch launch("Groups", groups.device(), context);
  const Tensor& ids = PlanAccess::of(groups).ids(launch);
  return launch.copied(ids, ids.dtype());
}

bool has_ids(const Groups& groups, H object) {
  Arguments args("Groups", {object}, nb::none(), Route::direct);
  const Tensor& other = args.integers(object, "ids");
  return Arguments::without_gil([&] {
    if (other.device() != groups.device()) return false;
    const Launch launch(args.name(), groups.device(), args.context());
    return launch.are_equal(PlanAccess::of(groups).ids(launch), other);
  });
}

bool same_integers(H a, H b) {
  Arguments args("same_integers", {a, b}, nb::none(), Route::direct);
  const Tensor& left = args.integers(a, "a");
  const Tensor& right = args.integers(b, "b");
  return Arguments::without_gil(
      [&] { return Launch(args.name(), left.device(), args.context()).are_equal(left, right); });
}

/// Calls a method on the threads of the adapter's framework.
template <class Method, class Plan>
auto call_for(H adapter, Method method, const Plan& plan) {
  const Context context = Framework::with(adapter).context(plan.device());
  return Arguments::without_gil([&] { return std::invoke(method, plan, context); });
}

/// A method that takes the adapter of the framework whose array it returns.
template <class Getter>
auto returning_array(Getter getter) {
  return [getter](const Groups& groups, H adapter) {
    return Framework::with(adapter).to_array(call_for(adapter, getter, groups));
  };
}

template <class Plan>
void prepare_backward(const Plan& plan, H adapter) {
  call_for(adapter, &Plan::prepare_backward, plan);
}

nb::tuple sorted(const Graph& graph, H adapter) {
  auto [in_order, order] = call_for(adapter, &Graph::sorted, graph);
  return nb::make_tuple(std::move(in_order), Framework::with(adapter).to_array(order));
}

/// A property that gives `_torch_ids`, or calls `_make_torch_ids` if that is `None`.
/// `torch.compile` would trace a property written in Python, but takes the value of a built-in one
/// for an input of its graph.
nb::object torch_ids_property() {
  const auto get = [](PyObject* self, void*) {
    PyObject* ids = PyObject_GetAttrString(self, "_torch_ids");
    if (ids != Py_None) return ids;
    Py_DECREF(ids);
    return PyObject_CallMethod(self, "_make_torch_ids", nullptr);
  };
  static PyGetSetDef definition{"_torch_ids_input", get, nullptr, nullptr, nullptr};
  return nb::steal(PyDescr_NewGetSet(&PyBaseObject_Type, &definition));
}

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<Groups>(module, "Groups")
      .def_prop_ro("size", &Groups::size)
      .def_prop_ro("num_positions", &Groups::num_positions)
      .def_prop_ro("device", [](const Groups& groups) { return groups.device().name(); })
      .def_prop_ro("skips", [](const Groups& groups) { return PlanAccess::of(groups).has_gaps(); })
      .def_prop_ro("from_offsets",
                   [](const Groups& groups) { return PlanAccess::of(groups).from_offsets; })
      .def("narrow_ids", returning_array(narrow_ids))
      .def("has_ids", has_ids)
      .def("ids", returning_array(&Groups::ids))
      .def("order", returning_array(&Groups::order))
      .def("position", returning_array(&Groups::position))
      .def("offsets", returning_array(&Groups::offsets))
      .def("counts", returning_array(&Groups::counts))
      .def("to", [](const Groups& groups, const char* device) { return groups.to(Device(device)); })
      .def("prepare_backward", prepare_backward<Groups>);
  nb::class_<Graph>(module, "Graph")
      .def_prop_ro("src", &Graph::src)
      .def_prop_ro("dst", &Graph::dst)
      .def("reversed", &Graph::reversed)
      .def("sorted", sorted)
      .def("to", [](const Graph& graph, const char* device) { return graph.to(Device(device)); })
      .def("prepare_backward", prepare_backward<Graph>);
  bind(module, "adapter_of", [](H array) {
    const Framework* framework = Framework::of(array);
    return framework != nullptr ? nb::borrow(framework->adapter) : nb::none();
  });
  module.attr("torch_ids_property") = torch_ids_property();
  bind(module, "make_groups", make_groups);
  bind(module, "groups_from_offsets", groups_from_offsets);
  bind(module, "make_graph", make_graph);
  bind(module, "graph_from_csr", graph_from_csr);
  bind(module, "make_bags", make_bags);
  bind(module, "same_integers", same_integers);
}

}  // namespace oarlock::python
