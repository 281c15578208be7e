#pragma once

#include <span>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "core/small_vector.h"
#include "oarlock/plans.h"
#include "oarlock/reductions.h"

// A public function, described so that another language can call it with no code of its own.
namespace oarlock::ops {

/// How a parameter is converted from Python, and how PyTorch's schema spells it. A new kind needs a
/// case in python/src/functions.cpp and a row in python/oarlock/_torch/schemas.py.
enum class Takes {
  // Arrays come first.
  /// The tensor whose type lists and numbers take. A function has exactly one; its peers are
  /// operands.
  data,
  /// A tensor of the same type. A list or a number is converted to that type.
  operand,
  /// An operand that scales the data: it stays real for complex data, and may be wider.
  weight,
  /// An integer tensor, or a `Groups`.
  index,
  /// An integer tensor only.
  coordinates,
  /// CSR offsets, or a `Groups` whose ids are in order.
  offsets,
  graph,

  flag,
  integer,
  /// The number of groups. A traced program computes it if it is absent.
  group_count,
  real,
  /// A `Scalar`, which goes into the result.
  number,
  /// A list of integers, or one.
  integers,
  /// The lists of a slice, in which `None` is an open bound or a step of 1.
  starts,
  ends,
  steps,
  /// A `(before, after)` pair for each axis.
  paddings,

  dtype,
  reduce,
  combine,
  out_of_range,
  /// A flag. Traced programs do without it.
  sparse_grad,
};

inline constexpr const char* kTakesNames[] = {
    "data",     "operand",     "weight", "index",   "coordinates",  "offsets",    "graph", "flag",
    "integer",  "group_count", "real",   "number",  "integers",     "starts",     "ends",  "steps",
    "paddings", "dtype",       "reduce", "combine", "out_of_range", "sparse_grad"};

/// What a function does with types that no kernel has. Python splits such an array into parts that
/// kernels do have (complex into real and imaginary, others into their bits), and calls it on each.
enum class OtherTypes {
  refused,
  /// It only moves data, unless a `reduce` is given. A sum or a mean then takes complex.
  moved,
  /// It is linear, and so takes complex.
  summed,
  /// It only asks whether each element is 0.
  tested,
};

using Paddings = std::vector<std::pair<int64_t, int64_t>>;

/// One converted argument. Flags, integers and enums are all a `Scalar`.
using Argument = std::variant<std::monostate, const Tensor*, const Groups*, const Graph*, Scalar,
                              Dims, Paddings>;

/// The argument as the type of the C++ parameter or option that takes it.
template <class T>
decltype(auto) argument_as(const Argument& argument) {
  if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Graph>) {
    return *std::get<const T*>(argument);
  } else if constexpr (std::is_same_v<T, IndexArg>) {
    const auto* groups = std::get_if<const Groups*>(&argument);
    return groups != nullptr ? IndexArg(**groups) : IndexArg(argument_as<Tensor>(argument));
  } else if constexpr (std::is_same_v<T, Axes>) {
    return std::get<Dims>(argument);
  } else if constexpr (requires(T optional) { optional.has_value(); }) {
    return argument_as<typename T::value_type>(argument);
  } else if constexpr (std::is_class_v<T>) {
    return std::get<T>(argument);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::get<Scalar>(argument).real();
  } else if constexpr (std::is_same_v<T, int>) {
    return static_cast<int>(
        std::clamp<int64_t>(std::get<Scalar>(argument).integer(), INT32_MIN, INT32_MAX));
  } else {
    return static_cast<T>(std::get<Scalar>(argument).integer());
  }
}

struct Parameter {
  /// As in Python's signature.
  const char* name;
  Takes takes;
  /// Whether it may be `None`. A tensor is then undefined, and an option keeps its default.
  bool is_optional = false;
  /// What a `reduce` may be.
  std::span<const Reduce> choices{};
  /// For an option, sets its field in the function's struct of options.
  void (*assign)(void* options, const Argument&) = nullptr;
};

inline constexpr bool kOptional = true;

struct Function {
  std::vector<Parameter> parameters;
  OtherTypes other_types = OtherTypes::refused;
  /// Takes an argument for each parameter. Null if the operator has no public function.
  SmallVector<Tensor, 1> (*call)(const Function&, const Argument*, const Tensor& out,
                                 const Context&) = nullptr;
  /// The number of the C++ function's parameters before its options, and of its results.
  int leading_count = 0;
  int result_count = 0;
};

/// Sets the fields of `options` for which there are arguments.
template <class Options>
void assign_options(Options& options, const Function& function, const Argument* argument) {
  for (const Parameter& parameter : function.parameters) {
    if (parameter.assign != nullptr && argument->index() != 0)
      parameter.assign(&options, *argument);
    ++argument;
  }
}

namespace detail {

/// Keeps the option of one function from being listed for another.
template <class Options>
struct ParameterOf : Parameter {
  ParameterOf(const char* name, Takes takes, bool is_optional = false)
      : Parameter{name, takes, is_optional} {}
};

template <class Options, class T>
Options owner_of(T Options::*);

template <auto kFunction, class = decltype(kFunction)>
struct Caller;

template <auto kFunction, class Result, class... Types>
struct Caller<kFunction, Result (*)(Types...)> {
  template <size_t kIndex>
  using Type = std::remove_cvref_t<std::tuple_element_t<kIndex, std::tuple<Types...>>>;
  static constexpr int kLeading = sizeof...(Types) - 1;
  static constexpr int kResults = std::tuple_size_v<
      std::conditional_t<std::is_same_v<Result, Tensor>, std::tuple<Tensor>, Result>>;
  using Options = Type<kLeading>;

  static SmallVector<Tensor, 1> call(const Function& function, const Argument* arguments,
                                     const Tensor& out, const Context& context) {
    Options options{.context = context};
    if constexpr (std::is_same_v<Result, Tensor>) options.out = out;
    assign_options(options, function, arguments);
    Result result = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return kFunction(argument_as<Type<kIndex>>(arguments[kIndex])..., options);
    }(std::make_index_sequence<kLeading>());
    SmallVector<Tensor, 1> results;
    if constexpr (std::is_same_v<Result, Tensor>) {
      results.push_back(std::move(result));
    } else {
      std::apply([&](auto&... each) { (results.push_back(std::move(each)), ...); }, result);
    }
    return results;
  }
};

}  // namespace detail

/// A parameter that is the field `kField` of a struct of options.
template <auto kField>
auto option(const char* name, Takes takes, bool is_optional = false) {
  using Options = decltype(detail::owner_of(kField));
  detail::ParameterOf<Options> parameter(name, takes, is_optional);
  parameter.assign = [](void* options, const Argument& argument) {
    auto& field = static_cast<Options*>(options)->*kField;
    field = argument_as<std::remove_reference_t<decltype(field)>>(argument);
  };
  return parameter;
}

template <class Options>
auto reduce_option(std::span<const Reduce> choices) {
  auto parameter = option<&Options::reduce>("reduce", Takes::reduce);
  parameter.choices = choices;
  return parameter;
}

template <class Options>
auto out_of_range_option() {
  return option<&Options::out_of_range>("out_of_range", Takes::out_of_range);
}

/// Describes a C++ function. Its last parameter is a struct of options, which has a `context` and,
/// if the function returns one tensor rather than a pair or tuple, an `out`. `parameters` lists its
/// other parameters in order, and then its options:
///
///     function<pad>({{"x", Takes::data}, {"paddings", Takes::paddings},
///                    option<&PadOptions::value>("value", Takes::number)})
template <auto kFunction>
Function function(
    std::initializer_list<detail::ParameterOf<typename detail::Caller<kFunction>::Options>>
        parameters,
    OtherTypes other_types = OtherTypes::refused) {
  using Caller = detail::Caller<kFunction>;
  return {{parameters.begin(), parameters.end()},
          other_types,
          Caller::call,
          Caller::kLeading,
          Caller::kResults};
}

}  // namespace oarlock::ops
