// The dense reductions.

#include <utility>

#include "cases.h"
#include "oarlock/reductions.h"

namespace oarlock::test {
namespace {

struct Reduced {
  Shape x_shape;
  /// As the call spells them; absent for all.
  std::optional<Shape> axes;
  bool keepdims = false;

  Axes axis_option() const { return axes ? Axes(Dims(*axes)) : Axes(); }

  bool reduces(int64_t axis) const {
    return !axes || std::ranges::any_of(*axes, [&](int64_t listed) {
      return listed == axis || listed + std::ssize(x_shape) == axis;
    });
  }

  Shape result_shape(bool with_ones) const {
    Shape shape;
    for (int64_t axis = 0; axis < std::ssize(x_shape); ++axis) {
      if (!reduces(axis) || with_ones) shape.push_back(reduces(axis) ? 1 : x_shape[axis]);
    }
    return shape;
  }

  int64_t terms_per_result() const {
    int64_t count = 1;
    for (int64_t axis = 0; axis < std::ssize(x_shape); ++axis) {
      if (reduces(axis)) count *= x_shape[axis];
    }
    return count;
  }

  void avoid_empty_reduction() {
    for (int64_t axis = 0; axis < std::ssize(x_shape); ++axis) {
      if (reduces(axis) && x_shape[axis] == 0) x_shape[axis] = 2;
    }
  }

  Expected expect(const Array& x, Reduction reduction) const {
    reduction.shape = result_shape(keepdims);
    return reduce_into(x, broadcast_places(result_shape(true), x_shape), reduction);
  }

  std::string text() const {
    return " axis=" + (axes ? text_of(*axes) : "all") + text_of("keepdims", keepdims);
  }
};

Reduced draw_reduced(Random& random, Size size, bool one_axis_at_most) {
  const bool keepdims = random.chance(0.3);
  if (random.chance(0.2)) return {draw_shape(random, size), std::nullopt, keepdims};
  const Frame frame = draw_frame(random, size);
  const int rank = frame.rank();
  if (one_axis_at_most || random.chance(0.5)) {
    return {frame.shape(), Shape{draw_spelling(random, std::ssize(frame.before), rank)}, keepdims};
  }
  Shape axes = random.permutation(rank);
  axes.resize(random.chance(0.1) ? 0 : random.between(1, rank));
  for (int64_t& axis : axes) axis = draw_spelling(random, axis, rank);
  return {frame.shape(), axes, keepdims};
}

Case accumulation_case(Random& random, Size size, Reduce reduce) {
  const Reduced reduced = draw_reduced(random, size, false);
  const DType dtype = draw_any_type(random);
  std::optional<DType> asked;
  if (random.chance(0.3)) {
    asked = is_float(dtype) || reduce == Reduce::mean ? draw_float_type(random)
                                                      : draw_arithmetic_type(random);
  }
  const DType widened = reduce == Reduce::mean ? DType::float64 : DType::int64;
  const DType result_type = asked.value_or(is_float(dtype) ? dtype : widened);

  Case result;
  result.name = text_of(reduce) + reduced.text() + (asked ? " dtype=" + text_of(*asked) : "");
  result.inputs.push_back(draw_input(
      random, "x",
      draw_terms(random, dtype, reduced.x_shape, reduce, result_type, reduced.terms_per_result())));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const auto call = reduce == Reduce::sum ? sum : reduce == Reduce::mean ? mean : prod;
    return call(in[0], {reduced.axis_option(), reduced.keepdims, asked, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const Value fill = reduce == Reduce::sum ? 0 : reduce == Reduce::mean ? kNan : 1;
    return reduced.expect(in[0].array, {.reduce = reduce, .dtype = result_type, .fill = fill});
  };
  return result;
}

Case extreme_case(Random& random, Size size, Reduce reduce) {
  Reduced reduced = draw_reduced(random, size, false);
  if (reduce != Reduce::logsumexp) reduced.avoid_empty_reduction();
  const DType dtype = reduce == Reduce::logsumexp ? draw_float_type(random) : draw_any_type(random);

  Case result;
  result.name = text_of(reduce) + reduced.text();
  result.inputs.push_back(
      draw_input(random, "x", draw_terms(random, dtype, reduced.x_shape, reduce, dtype, 0)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    const auto call = reduce == Reduce::max ? max : reduce == Reduce::min ? min : logsumexp;
    return call(in[0], {reduced.axis_option(), reduced.keepdims, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    return reduced.expect(in[0].array, {.reduce = reduce, .dtype = dtype, .fill = -kInf});
  };
  return result;
}

Case max_min_case(Random& random, Size size) {
  return extreme_case(random, size, random.pick<Reduce>({Reduce::max, Reduce::min}));
}

Case arg_case(Random& random, Size size) {
  Reduced reduced = draw_reduced(random, size, true);
  reduced.avoid_empty_reduction();
  const auto reduce = random.pick<Reduce>({Reduce::argmax, Reduce::argmin});
  const DType dtype = draw_any_type(random);
  Reduction reduction{.reduce = reduce, .dtype = DType::int64};
  std::optional<int> axis;
  if (reduced.axes) {
    axis = static_cast<int>(reduced.axes->front());
    const int64_t from_front = *axis < 0 ? *axis + std::ssize(reduced.x_shape) : *axis;
    reduction.axis_stride = dense_strides(reduced.x_shape)[from_front];
    reduction.axis_extent = reduced.x_shape[from_front];
  }

  Case result;
  result.name = text_of(reduce) + reduced.text();
  result.inputs.push_back(
      draw_input(random, "x", draw_terms(random, dtype, reduced.x_shape, reduce, dtype, 0)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return (reduce == Reduce::argmax ? argmax : argmin)(in[0],
                                                        {axis, reduced.keepdims, out, context});
  };
  result.oracle = [=](const Inputs& in) { return reduced.expect(in[0].array, reduction); };
  return result;
}

Case all_any_case(Random& random, Size size) {
  const Reduced reduced = draw_reduced(random, size, false);
  const bool is_all = random.chance(0.5);
  Array x = draw_values(random, draw_any_type(random), reduced.x_shape);
  // About one deciding element for each result, so that both answers occur.
  const double deciding_share = 0.7 / static_cast<double>(reduced.terms_per_result() + 1);
  for (Value& value : x.values) {
    const bool is_zero = random.chance(deciding_share) == is_all;
    value = is_zero ? 0 : value == 0 ? 1 : value;
  }

  Case result;
  result.name = (is_all ? "all" : "any") + reduced.text();
  result.inputs.push_back(draw_input(random, "x", std::move(x)));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return (is_all ? all : any)(in[0], {reduced.axis_option(), reduced.keepdims, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    Array truths = in[0].array;
    for (Value& value : truths.values) value = value != 0;
    return reduced.expect(truths, {.reduce = is_all ? Reduce::min : Reduce::max,
                                   .dtype = DType::boolean,
                                   .fill = static_cast<Value>(is_all)});
  };
  return result;
}

}  // namespace

std::vector<Family> reduction_families() {
  return {
      {"sum", [](Random& r, Size s) { return accumulation_case(r, s, Reduce::sum); }, 300, 16},
      {"mean", [](Random& r, Size s) { return accumulation_case(r, s, Reduce::mean); }, 120, 4},
      {"prod", [](Random& r, Size s) { return accumulation_case(r, s, Reduce::prod); }, 120, 4},
      {"logsumexp", [](Random& r, Size s) { return extreme_case(r, s, Reduce::logsumexp); }, 120,
       4},
      {"max_min", max_min_case, 200, 8},
      {"argmax_argmin", arg_case, 200, 8},
      {"all_any", all_any_case, 100, 3},
  };
}

}  // namespace oarlock::test
