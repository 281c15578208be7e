// Slices, padding and views.

#include <utility>

#include "cases.h"
#include "oarlock/slicing.h"
#include "oarlock/views.h"

namespace oarlock::test {
namespace {

// Python's rule for one bound.
int64_t clamp_bound(int64_t bound, int64_t extent, int64_t step) {
  if (bound < 0) bound += extent;
  return step > 0 ? std::clamp<int64_t>(bound, 0, extent)
                  : std::clamp<int64_t>(bound, -1, extent - 1);
}

struct Region {
  Shape axes;
  Shape starts;
  Shape ends;
  Shape steps;
  // Where it lies in a dense x.
  Shape shape;
  Shape strides;
  int64_t first = 0;

  Places places() const { return strided_places(shape, strides, first); }
  std::string text() const {
    return " axes=" + text_of(axes) + " starts=" + text_of(starts) + " ends=" + text_of(ends) +
           " steps=" + text_of(steps);
  }
};

std::pair<int64_t, int64_t> draw_bounds(Random& random, Size size, int64_t extent, int64_t step) {
  if (size == Size::small && random.chance(0.2)) {
    const int64_t start = random.between(-extent - 2, extent + 2);
    return {start, random.between(-extent - 2, extent + 2)};
  }
  const int64_t margin = random.between(0, extent / 4);
  const int64_t last = extent - 1 - margin;
  if (step > 0) {
    return {random.pick({margin, margin - extent, INT64_MIN}), random.pick({last + 1, INT64_MAX})};
  }
  return {random.pick({last, last - extent, INT64_MAX}),
          random.pick({margin - extent - 1, INT64_MIN})};
}

Region draw_region(Random& random, Size size, const Shape& x_shape) {
  const int64_t rank = std::ssize(x_shape);
  Region region{random.permutation(rank), {}, {}, {}, x_shape, dense_strides(x_shape)};
  region.axes.resize(random.between(std::min<int64_t>(rank, 1), std::min<int64_t>(rank, 3)));
  const bool has_steps = random.chance(0.6);
  for (int64_t& axis : region.axes) {
    const int64_t extent = x_shape[axis];
    const int64_t step = has_steps ? random.pick({1, 1, 2, 3, -1, -1, -2, extent + 1}) : 1;
    const auto [start, end] = draw_bounds(random, size, extent, step);
    region.starts.push_back(start);
    region.ends.push_back(end);
    if (has_steps) region.steps.push_back(step);

    const int64_t from = clamp_bound(start, extent, step);
    const int64_t to = clamp_bound(end, extent, step);
    region.shape[axis] = 0;
    for (int64_t i = from; step > 0 ? i < to : i > to; i += step) ++region.shape[axis];
    region.first += from * region.strides[axis];
    region.strides[axis] *= step;
    axis = draw_spelling(random, axis, rank);
  }
  return region;
}

Case case_with_x(Random& random, const Shape& shape) {
  Case result;
  result.inputs.push_back(
      draw_input(random, "x", draw_values(random, draw_any_type(random), shape)));
  return result;
}

void expect_places(Case& test_case, const Places& places, const Shape& shape, Value absent = 0) {
  test_case.oracle = [=](const Inputs& in) {
    return Expected{take_places(in[0].array, places, shape, absent)};
  };
}

Case slice_case(Random& random, Size size) {
  const Shape x_shape = draw_shape(random, size);
  const Region region = draw_region(random, size, x_shape);
  const bool is_view = random.chance(0.25);
  const int64_t rank = std::ssize(x_shape);
  Shape shape;
  Shape dropped;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const bool is_sliced = std::ranges::any_of(
        region.axes, [&](int64_t listed) { return (listed + rank) % rank == axis; });
    if (!is_view && is_sliced && region.shape[axis] == 1 && random.chance(0.5)) {
      dropped.push_back(draw_spelling(random, axis, rank));
    } else {
      shape.push_back(region.shape[axis]);
    }
  }

  Case result = case_with_x(random, x_shape);
  result.name =
      (is_view ? "slice_view" : "slice decrease_axes=" + text_of(dropped)) + region.text();
  result.takes_out = !is_view;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    if (is_view) return slice_view(in[0], region.axes, region.starts, region.ends, region.steps);
    return slice(in[0], region.axes, region.starts, region.ends,
                 {region.steps, dropped, out, context});
  };
  expect_places(result, region.places(), shape);
  return result;
}

Case slice_assign_case(Random& random, Size size) {
  const Shape x_shape = draw_shape(random, size);
  const Region region = draw_region(random, size, x_shape);
  const Shape value_shape = draw_broadcastable(random, region.shape);
  Case result = case_with_x(random, x_shape);
  result.name = "slice_assign" + region.text();
  result.inputs.push_back(
      draw_input(random, "value", draw_values(random, result.inputs[0].array.dtype, value_shape)));
  result.works_in_place = true;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return slice_assign(in[0], in[1], region.axes, region.starts, region.ends,
                        {region.steps, out, context});
  };
  result.oracle = [=](const Inputs& in) {
    Expected expected{in[0].array};
    const Places from = broadcast_places(value_shape, region.shape);
    const Places to = region.places();
    for (size_t i = 0; i < to.size(); ++i) {
      expected.array.values.at(to[i]) = in[1].array.values[from[i]];
    }
    return expected;
  };
  return result;
}

Case pad_case(Random& random, Size size) {
  const Shape x_shape = draw_shape(random, size);
  Case result = case_with_x(random, x_shape);
  const Scalar value =
      random.chance(0.6) ? draw_scalar(random, result.inputs[0].array.dtype) : Scalar(0);
  result.name = "pad" + text_of("value", value_of(value)) + " paddings=";
  std::vector<std::pair<int64_t, int64_t>> paddings(x_shape.size());
  Shape shape = x_shape;
  for (const int64_t axis : random.permutation(std::ssize(shape))) {
    // Padding every short axis would multiply the size many times.
    if (count_of(shape) > 2 * count_of(x_shape) + 200) break;
    const int64_t most = size == Size::large && shape[axis] < 8 ? 1 : 3;
    paddings[axis] = {random.between(0, most), random.between(0, most)};
    shape[axis] += paddings[axis].first + paddings[axis].second;
  }

  const Shape strides = dense_strides(shape);
  int64_t first = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    first += paddings[axis].first * strides[axis];
    result.name += text_of(Shape{paddings[axis].first, paddings[axis].second});
  }
  Places places(count_of(shape), -1);
  int64_t source = 0;
  for (const int64_t place : strided_places(x_shape, strides, first)) places[place] = source++;

  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return pad(in[0], paddings, {value, out, context});
  };
  expect_places(result, places, shape, value_of(value));
  return result;
}

Case reshape_case(Random& random, const Shape& x_shape) {
  Shape shape;
  for (const int64_t extent : x_shape) {
    if (!shape.empty() && random.chance(0.4)) {
      shape.back() *= extent;
    } else if (extent % 2 == 0 && random.chance(0.5)) {
      shape = join(shape, {2, extent / 2});
    } else {
      shape.push_back(extent);
    }
  }
  if (shape.size() > kMaxRank) shape = {count_of(x_shape)};
  if (random.chance(0.3)) random.shuffle(shape);
  Shape asked = shape;
  if (!shape.empty() && count_of(shape) > 0 && random.chance(0.4)) {
    asked[random.between(0, std::ssize(shape) - 1)] = -1;
  }

  Case result = case_with_x(random, x_shape);
  result.name = "reshape shape=" + text_of(asked);
  result.run = [=](const Tensors& in, const Tensor&, const Context&) {
    return reshape(in[0], asked);
  };
  expect_places(result, broadcast_places(shape, shape), shape);
  return result;
}

Case permute_case(Random& random, const Shape& x_shape) {
  const int64_t rank = std::ssize(x_shape);
  Shape axes = random.permutation(rank);
  const bool is_swap = rank >= 2 && random.chance(0.4);
  const int first = is_swap ? static_cast<int>(axes[0]) : 0;
  const int second = is_swap ? static_cast<int>(axes[1]) : 0;
  if (is_swap) {
    axes = strided_places({rank}, {1});
    std::swap(axes[first], axes[second]);
  }
  Shape shape;
  Shape strides;
  for (int64_t& axis : axes) {
    shape.push_back(x_shape[axis]);
    strides.push_back(dense_strides(x_shape)[axis]);
    axis = draw_spelling(random, axis, rank);
  }

  Case result = case_with_x(random, x_shape);
  result.name = is_swap ? "transpose" + text_of("first", first) + text_of("second", second)
                        : "permute axes=" + text_of(axes);
  result.run = [=](const Tensors& in, const Tensor&, const Context&) {
    return is_swap ? transpose(in[0], first, second) : permute(in[0], axes);
  };
  expect_places(result, strided_places(shape, strides), shape);
  return result;
}

Case broadcast_case(Random& random, const Shape& shape) {
  const Shape x_shape = draw_broadcastable(random, draw_broadcastable(random, shape));
  Case result = case_with_x(random, x_shape);
  result.name = "broadcast_to shape=" + text_of(shape);
  result.run = [=](const Tensors& in, const Tensor&, const Context&) {
    return broadcast_to(in[0], shape);
  };
  expect_places(result, broadcast_places(x_shape, shape), shape);
  return result;
}

Case view_case(Random& random, Size size) {
  const auto draw = random.pick<decltype(&reshape_case)>(
      {reshape_case, reshape_case, permute_case, broadcast_case});
  Case result = draw(random, draw_shape(random, size));
  result.takes_out = false;
  return result;
}

}  // namespace

std::vector<Family> slicing_families() {
  return {
      {"slice", slice_case, 250, 4},
      {"slice_assign", slice_assign_case, 150, 3},
      {"pad", pad_case, 120, 3},
      {"views", view_case, 200, 1},
  };
}

}  // namespace oarlock::test
