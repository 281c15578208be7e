// The operator records as Python sees them, in `_native.operators`. _native.pyi says what each
// method takes.
#include "arguments.h"
#include "attributes.h"
#include "bindings.h"
#include "dispatch/batch.h"
#include "dispatch/sizes.h"
#include "options.h"
#include "plans/grouping.h"
#include "recorded.h"

namespace oarlock::python {
namespace {

using namespace ops;

/// Runs the operator on arrays whose memory can be read, and gives results of their own memory.
nb::object run(const Operator& op, const nb::dict& attributes, nb::handle plan, bool record,
               const nb::tuple& arrays) {
  SmallVector<nb::handle, 8> objects;
  for (const nb::handle array : arrays) objects.push_back(array);
  Arguments args(op.name, objects, nb::none(), Route::direct);
  Tensors inputs;
  for (int i = 0; i < op.input_count(); ++i)
    inputs.push_back(args.optional_array(arrays[i], op.inputs[i]));
  Call call{op, {}, attributes_from_dict(op, attributes)};
  for (const Tensor& x : inputs) call.inputs.push_back(if_defined(x));
  if (nb::isinstance<Groups>(plan)) call.groups = nb::inst_ptr<Groups>(plan);
  if (nb::isinstance<Graph>(plan)) call.graph = nb::inst_ptr<Graph>(plan);
  const Results results = Arguments::without_gil([&] {
    Results all = execute_all(call, args.context());
    for (Tensor& x : all) x = detached(x, inputs, true, args.context());
    return all;
  });
  if (!record) return to_arrays(args.framework(), results);
  const nb::object recorded = to_recorded_arrays(args.framework(), call, results, plan, arrays);
  return op.outputs == 1 ? nb::object(nb::make_tuple(recorded)) : recorded;
}

/// A call that is only described, by an `oarlock._types.CallShapes`. Its sizes may be symbols.
class ShapeOnlyCall {
 public:
  ShapeOnlyCall(const Operator& op, const nb::tuple& shapes)
      : call{op, {}, attributes_from_dict(op, nb::cast<nb::dict>(shapes[0]))} {
    if (const nb::object apply = shapes[3]; !apply.is_none()) {
      scope_.emplace([apply](const char* operation, int64_t a, int64_t b) {
        return nb::cast<int64_t>(apply(operation, a, b));
      });
    }
    for (const nb::handle kind : nb::object(shapes[1])) {
      inputs_.push_back(kind.is_none()
                            ? Tensor()
                            : placeholder(integers_from({op.name, "a shape"}, kind[0]),
                                          dtype_named(nb::cast<const char*>(kind[1])).value()));
    }
    for (const Tensor& x : inputs_) call.inputs.push_back(if_defined(x));
    const Dims sizes = integers_from({op.name, "a plan"}, shapes[2]);
    const auto side = [&](int i) {
      return std::make_shared<Grouping>(placeholder({sizes[0]}, DType::int64), sizes[i],
                                        OutOfRange::skip);
    };
    if (sizes.size() == 2) plan_.groups = PlanAccess::groups_of(side(1));
    if (sizes.size() == 3) plan_.graph = PlanAccess::between(side(2), side(1));
    plan_.attach_to(call);
  }

  Call call;

 private:
  std::optional<SymbolicScope> scope_;
  Tensors inputs_;
  Plan plan_;
};

nb::tuple infer(const Operator& op, const nb::tuple& shapes) {
  const OutputTypes types = op.infer(ShapeOnlyCall(op, shapes).call);
  return tuple_of(types.size(), [&](int k) {
    return nb::make_tuple(list_of(types[k].shape), name_of(types[k].dtype).data());
  });
}

nb::tuple gradient(const Operator& op, const nb::tuple& shapes, const nb::tuple& wanted) {
  const ShapeOnlyCall described(op, shapes);
  const Call& call = described.call;
  return describe(differentiate(op, call.attributes, kinds_of(call),
                                [&](int i) { return flag_from(wanted[i]); }));
}

nb::object definition(const Operator& op, const nb::tuple& shapes) {
  if (op.definition == nullptr) return nb::none();
  return describe(expand_definition(ShapeOnlyCall(op, shapes).call));
}

nb::object batch(const Operator& op, const nb::tuple& shapes, const nb::tuple& is_batched) {
  const ShapeOnlyCall member(op, shapes);
  const auto has_room = [](const TensorKind& kind) { return kind.rank < kMaxRank; };
  if (op.batch == nullptr || !std::ranges::all_of(kinds_of(member.call), has_room))
    return nb::none();
  Batch whole(member.call);
  for (const nb::handle flag : is_batched) whole.inputs.push_back({.is_batched = flag_from(flag)});
  if (!op.batch(whole)) return nb::none();
  const nb::tuple views = tuple_of(op.input_count(), [&](int i) {
    return nb::make_tuple(whole.inputs[i].is_expanded, whole.inputs[i].batch_axis,
                          whole.inputs[i].new_axes);
  });
  return nb::make_tuple(attributes_to_dict(whole.attributes), views, whole.output_axis,
                        whole.dropped_output_axes);
}

nb::tuple parameters(const Operator& op) {
  return tuple_of(static_cast<int>(op.function.parameters.size()), [&](int i) {
    const Parameter& each = op.function.parameters[i];
    return nb::make_tuple(each.name, kTakesNames[std::to_underlying(each.takes)], each.is_optional);
  });
}

}  // namespace

void bind_operators(nb::module_& module) {
  static constexpr const char* kOtherTypes[] = {"refused", "moved", "summed", "tested"};
  nb::class_<Operator>(module, "Operator")
      .def_ro("name", &Operator::name)
      .def_prop_ro("input_count", &Operator::input_count)
      .def_ro("output_count", &Operator::outputs)
      .def_prop_ro("parameters", parameters)
      .def_prop_ro("other_types",
                   [](const Operator& op) {
                     return kOtherTypes[std::to_underlying(op.function.other_types)];
                   })
      .def_prop_ro("is_matrix_product",
                   [](const Operator& op) { return op.multiply_adds != nullptr; })
      .def_prop_ro("works_in_place", [](const Operator& op) { return op.in_place_inputs != 0; })
      .def("call",
           [](const Operator& op, int route, const nb::args& given) {
             return call_function(op, given, static_cast<Route>(route));
           })
      .def("run", run, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("infer", infer)
      .def("gradient", gradient)
      .def("definition", definition)
      .def("batch", batch)
      .def("multiply_adds", [](const Operator& op, const nb::tuple& shapes) {
        return op.multiply_adds != nullptr ? op.multiply_adds(ShapeOnlyCall(op, shapes).call) : 0;
      });
  nb::dict operators;
  for (const Operator& op : all_operators())
    operators[op.name] = nb::cast(&op, nb::rv_policy::reference);
  module.attr("operators") = operators;
  module.attr("FIRST_SYMBOL") = kFirstSymbol;
  module.attr("NOT_IN_ORDER") = kNotInOrder;
}

}  // namespace oarlock::python
