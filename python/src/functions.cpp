// Calls the public function of any operator, by the description in its record. The keywords,
// defaults and docstrings are in Python.
#include "arguments.h"
#include "bindings.h"
#include "core/fail.h"
#include "options.h"
#include "recorded.h"

namespace oarlock::python {
namespace {

using ops::Argument;
using ops::Parameter;
using ops::Takes;

constexpr bool is_array(Takes takes) { return takes <= Takes::offsets; }

/// One call's arguments, as they come from Python and as C++ takes them.
class FunctionCall {
 public:
  FunctionCall(const ops::Operator& op, const nb::args& given) : op_(op), given_(given) {
    const size_t count = op.function.parameters.size();
    if (given.size() < count) fail<TypeError>(op.name, "it takes {} arguments", count);
  }

  nb::handle object(size_t i) const {
    return i < given_.size() ? PyTuple_GetItem(given_.ptr(), static_cast<Py_ssize_t>(i)) : Py_None;
  }
  /// What follows the parameters.
  nb::handle last() const { return object(op_.function.parameters.size()); }

  SmallVector<nb::handle, 8> arrays() const {
    SmallVector<nb::handle, 8> arrays;
    for (size_t i = 0; const Parameter& parameter : op_.function.parameters) {
      if (is_array(parameter.takes)) arrays.push_back(object(i));
      ++i;
    }
    return arrays;
  }

  const Argument* convert(Arguments& args) {
    const auto& parameters = op_.function.parameters;
    // It goes first, since lists and numbers take its type.
    const size_t data = index_of(Takes::data);
    data_ = &args.array(object(data), parameters[data].name);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool is_absent = parameters[i].is_optional && object(i).is_none();
      converted_.push_back(is_absent ? absent(args, parameters[i])
                                     : converted(args, parameters[i], object(i)));
    }
    return converted_.begin();
  }

  const Tensor& data() const { return *data_; }

 private:
  size_t index_of(Takes takes) const {
    const auto& parameters = op_.function.parameters;
    return std::ranges::find(parameters, takes, &Parameter::takes) - parameters.begin();
  }

  Argument absent(const Arguments& args, const Parameter& parameter) const {
    if (is_array(parameter.takes)) return &ops::kAbsent;
    if (parameter.takes != Takes::group_count || args.route() != Route::delegated) return {};
    // The adapter must find the number of groups, unless the ids are a list that can be read here.
    const size_t ids = index_of(Takes::index);
    const bool is_list = std::holds_alternative<const Tensor*>(converted_[static_cast<int>(ids)]) &&
                         Framework::of(object(ids)) != &args.framework();
    if (is_list) return {};
    return Scalar(nb::cast<int64_t>(args.framework().adapter.attr("group_count")(object(ids))));
  }

  /// An open bound is the first or the last place, by the sign of the step.
  Dims bounds(ArgumentName place, nb::handle given, int64_t rising, int64_t falling) const {
    const nb::object listed =
        given.is_none() ? nb::object(nb::make_tuple(given)) : nb::borrow(given);
    return integers_from(place, listed, [&](int i) {
      const Dims steps =
          integers_from({op_.name, "steps"}, object(index_of(Takes::steps)), [](int) { return 1; });
      return i < steps.size() && steps[i] < 0 ? falling : rising;
    });
  }

  Argument converted(Arguments& args, const Parameter& parameter, nb::handle given) const {
    const char* name = args.name();
    const ArgumentName place{name, parameter.name};
    const auto from_index = [](IndexArg index) {
      return index.groups() != nullptr ? Argument(index.groups()) : Argument(index.tensor());
    };
    const auto mode = [&] {
      const size_t i = index_of(Takes::out_of_range);
      return i < op_.function.parameters.size() ? object(i) : nb::handle();
    };
    switch (parameter.takes) {
      case Takes::data:
        return data_;
      case Takes::operand:
      case Takes::weight:
        return &args.array_like(given, parameter.name, *data_);
      case Takes::index:
        return from_index(args.index(given, parameter.name, mode()));
      case Takes::coordinates:
        return &args.integers(given, parameter.name, mode());
      case Takes::offsets:
        return from_index(args.index(given, parameter.name));
      case Takes::graph:
        return &args.graph(given);
      case Takes::flag:
        return Scalar(flag_from(given));
      case Takes::integer:
      case Takes::group_count:
        return Scalar(integer_from(place, given));
      case Takes::real:
      case Takes::number:
        return number_from(place, given);
      case Takes::integers:
        return integers_from(place, given);
      case Takes::starts:
        return bounds(place, given, 0, INT64_MAX);
      case Takes::ends:
        return bounds(place, given, INT64_MAX, INT64_MIN);
      case Takes::steps:
        return integers_from(place, given, [](int) { return 1; });
      case Takes::paddings:
        return pairs_from(place, given);
      case Takes::dtype:
        return Scalar(std::to_underlying(dtype_from(name, given)));
      case Takes::reduce:
        return Scalar(std::to_underlying(reduce_from(name, given, parameter.choices)));
      case Takes::combine:
        return Scalar(std::to_underlying(combine_from(name, given)));
      case Takes::out_of_range:
        return Scalar(std::to_underlying(out_of_range_from(name, given)));
      case Takes::sparse_grad:
        return Scalar(args.sparse_grad(given));
    }
    std::unreachable();
  }

  const ops::Operator& op_;
  const nb::args& given_;
  const Tensor* data_ = nullptr;
  SmallVector<Argument, 10> converted_;
};

/// It takes the arguments of `embedding_bag`, and then the upstream gradient.
nb::tuple call_embedding_bag_grad(const ops::Operator& bags, const nb::args& given) {
  FunctionCall call(bags, given);
  auto arrays = call.arrays();
  arrays.push_back(call.last());
  Arguments args("embedding_bag_grad", arrays, nb::none(), Route::direct);
  const Argument* arguments = call.convert(args);
  const Tensor& upstream = args.array_like(call.last(), "upstream", call.data());
  BagOptions options{.context = args.context()};
  assign_options(options, bags.function, arguments);
  return to_sparse_tuple(args.framework(), Arguments::without_gil([&] {
                           return embedding_bag_grad(
                               upstream, call.data(), ops::argument_as<IndexArg>(arguments[1]),
                               ops::argument_as<IndexArg>(arguments[2]), options);
                         }));
}

}  // namespace

nb::object call_function(const ops::Operator& op, const nb::args& given,
                         std::optional<Route> route) {
  const Framework* takes_over = nullptr;
  nb::object result = or_by_parts(op.name, given, [&] {
    FunctionCall call(op, given);
    Arguments args(op.name, call.arrays(), call.last(), route);
    if (!route && args.route() == Route::delegated) {
      takes_over = &args.framework();
      return nb::object();
    }
    const Tensor& out = args.out();
    const Argument* arguments = call.convert(args);
    return args.run([&] { return op.function.call(op.function, arguments, out, args.context()); });
  });
  return takes_over != nullptr ? takes_over->adapter.attr("take_over")(op.name, given) : result;
}

void bind_functions(nb::module_& module) {
  for (const ops::Operator& op : ops::all_operators()) {
    if (op.function.call == nullptr) continue;
    module.def(op.name, [&op](const nb::args& given) { return call_function(op, given, {}); });
    if (op.name != std::string_view("embedding_bag")) continue;
    module.def("embedding_bag_grad",
               [&op](const nb::args& given) { return call_embedding_bag_grad(op, given); });
  }
}

}  // namespace oarlock::python
