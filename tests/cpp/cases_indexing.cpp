// The three gathers and the three scatters. A scatter writes the places that its gather reads.

#include <utility>

#include "cases.h"
#include "draw_index.h"
#include "oarlock/autograd.h"
#include "oarlock/indexing.h"

namespace oarlock::test {
namespace {

enum class Style { axis, nd, along_axis };

struct Indexing {
  Style style = Style::axis;
  /// The axis as the call spells it, or `batch_dims`.
  int axis = 0;
  IndexUse use{};
  /// The axes of `x` around the indexed ones.
  Frame frame{};
  Shape index_shape{};
  Shape gathered_shape{};

  Shape x_shape() const { return frame.with(use.sizes); }
  /// The element of `x` that each gathered element comes from.
  Places places(const Array& index) const;
};

Places Indexing::places(const Array& index) const {
  const Places rows = use.resolve(index);
  const int64_t size = count_of(use.sizes);
  if (style == Style::axis) return take_axis_places(frame.before, size, frame.after, rows);

  const int64_t width = count_of(frame.after);
  if (style == Style::nd) {
    Places batched_rows = rows;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] >= 0) batched_rows[i] += i / frame.length * size;
    }
    return take_axis_places({}, 0, frame.after, batched_rows);
  }

  const Shape shape = x_shape();
  Shape strides = dense_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1 || i == frame.before.size()) strides[i] = 0;
  }
  Places places = strided_places(gathered_shape, strides);
  const Places positions = broadcast_places(index_shape, gathered_shape);
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t row = rows[positions[i]];
    places[i] = row < 0 ? -1 : places[i] + row * width;
  }
  return places;
}

// A shape with `count` elements and at most `max_rank` axes, which is at least 1.
Shape draw_split(Random& random, int64_t count, int64_t max_rank) {
  if (count == 1 && random.chance(0.5)) return {};
  Shape shape{count};
  while (std::ssize(shape) < max_rank && random.chance(0.35)) {
    int64_t factor = random.between(2, 4);
    if (shape[0] % factor != 0) factor = 1;
    shape[0] /= factor;
    shape.push_back(factor);
  }
  return shape;
}

IndexUse draw_use(Random& random, int64_t size, bool may_be_plan) {
  const IndexForm form = may_be_plan && size > 0 ? draw_form(random) : IndexForm::raw;
  return {form, draw_range(random, {size}), {size}};
}

Indexing draw_axis_indexing(Random& random, Size size) {
  Frame frame = draw_frame(random, size);
  const IndexUse use = draw_use(random, draw_row_count(random, frame), true);
  const Shape index_shape = use.form == IndexForm::raw
                                ? draw_split(random, frame.length, kMaxRank + 1 - frame.rank())
                                : Shape{frame.length};
  const int axis = draw_spelling(random, std::ssize(frame.before), frame.rank());
  return {Style::axis, axis, use, frame, index_shape, frame.with(index_shape)};
}

Indexing draw_nd_indexing(Random& random, Size size, bool may_have_batches) {
  Frame frame = may_have_batches ? draw_frame(random, size) : draw_row_frame(random, size);
  // The index needs an axis of its own, after the batch axes and the positions.
  if (frame.before.size() == kMaxRank - 1) frame.before.pop_back();
  const int64_t spare_axes = kMaxRank - frame.rank();
  Shape sizes{draw_row_count(random, frame)};
  while (std::ssize(sizes) <= std::min<int64_t>(spare_axes, 3) && random.chance(0.5)) {
    const int64_t extent = random.between(1, 5);
    sizes[0] = (sizes[0] + extent - 1) / extent;
    sizes.push_back(extent);
  }
  random.shuffle(sizes);
  const IndexUse use{IndexForm::raw, draw_range(random, sizes), sizes};
  const Shape positions = draw_split(random, frame.length, std::max<int64_t>(spare_axes, 1));
  return {Style::nd,
          static_cast<int>(frame.before.size()),
          use,
          frame,
          join(join(frame.before, positions), {std::ssize(sizes)}),
          frame.with(positions)};
}

Indexing draw_along_indexing(Random& random, Size size) {
  Frame frame = draw_frame(random, size);
  const IndexUse use = draw_use(random, draw_row_count(random, frame), frame.rank() == 1);
  const Shape gathered_shape = frame.shape();
  Frame index_frame = frame;
  for (Shape Frame::* side : {&Frame::before, &Frame::after}) {
    for (size_t i = 0; i < (frame.*side).size(); ++i) {
      if (random.chance(0.2)) ((random.chance(0.7) ? index_frame : frame).*side)[i] = 1;
    }
  }
  const int axis = draw_spelling(random, std::ssize(frame.before), frame.rank());
  return {Style::along_axis, axis, use, frame, index_frame.shape(), gathered_shape};
}

Tensor call_gather(const Indexing& indexing, const Tensors& in, const Tensor& out,
                   const Context& context) {
  const std::optional<Groups> plan = indexing.use.plan(in[1], context);
  const OutOfRange range = indexing.use.call_range();
  switch (indexing.style) {
    case Style::axis:
      return gather(in[0], either(plan, in[1]), {indexing.axis, false, range, out, context});
    case Style::nd:
      return gather_nd(in[0], in[1], {indexing.axis, range, out, context});
    default:
      return take_along_axis(in[0], either(plan, in[1]), indexing.axis, {range, out, context});
  }
}

Tensor call_scatter(const Indexing& indexing, const Tensors& in, const PutOptions& options) {
  const std::optional<Groups> plan = indexing.use.plan(in[1], options.context);
  switch (indexing.style) {
    case Style::axis:
      return scatter(in[0], either(plan, in[1]), in[2],
                     {indexing.axis, options.reduce, options.include_self, options.out_of_range,
                      options.out, options.context});
    case Style::nd:
      return scatter_nd(in[0], in[1], in[2], options);
    default:
      return put_along_axis(in[0], either(plan, in[1]), in[2], indexing.axis, options);
  }
}

Case gather_case(Random& random, const Indexing& indexing, DType dtype) {
  constexpr const char* kNames[] = {"gather", "gather_nd", "take_along_axis"};
  Case result;
  result.name = kNames[static_cast<int>(indexing.style)] +
                text_of(indexing.style == Style::nd ? "batch_dims" : "axis", indexing.axis);
  result.inputs.push_back(draw_input(random, "x", draw_values(random, dtype, indexing.x_shape())));
  result.inputs.push_back(draw_index(random, "index", indexing.index_shape, indexing.use, true));
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return call_gather(indexing, in, out, context);
  };
  result.oracle = [=](const Inputs& in) {
    return Expected{
        take_places(in[0].array, indexing.places(in[1].array), indexing.gathered_shape)};
  };
  return result;
}

int64_t most_repeats(const Places& places, int64_t count) {
  Places repeats(count);
  int64_t most = 0;
  for (const int64_t place : places) {
    if (place >= 0) most = std::max(most, ++repeats[place]);
  }
  return most;
}

Case scatter_case(Random& random, const Indexing& indexing) {
  constexpr const char* kNames[] = {"scatter", "scatter_nd", "put_along_axis"};
  const auto reduce = random.pick<Reduce>({Reduce::assign, Reduce::assign, Reduce::sum, Reduce::sum,
                                           Reduce::mean, Reduce::prod, Reduce::max, Reduce::min});
  const bool include_self = random.chance(0.5);
  const DType dtype = reduce == Reduce::assign ? draw_any_type(random)
                      : reduce == Reduce::mean ? draw_float_type(random)
                                               : draw_arithmetic_type(random);
  const Shape x_shape = indexing.x_shape();
  const Shape updates_shape = draw_broadcastable(random, indexing.gathered_shape);
  Input index = draw_index(random, "index", indexing.index_shape, indexing.use, true);
  const int64_t longest = 1 + most_repeats(indexing.places(index.array), count_of(x_shape));

  Case result;
  result.name = kNames[static_cast<int>(indexing.style)] + text_of("axis", indexing.axis) +
                " reduce=" + text_of(reduce) + text_of("include_self", include_self);
  result.inputs.push_back(
      draw_input(random, "x", draw_terms(random, dtype, x_shape, reduce, dtype, longest)));
  result.inputs.push_back(std::move(index));
  result.inputs.push_back(draw_input(
      random, "updates", draw_terms(random, dtype, updates_shape, reduce, dtype, longest)));
  result.works_in_place = true;
  result.run = [=](const Tensors& in, const Tensor& out, const Context& context) {
    return call_scatter(indexing, in,
                        {reduce, include_self, indexing.use.call_range(), out, context});
  };
  result.oracle = [=](const Inputs& in) {
    const Shape& shape = indexing.gathered_shape;
    return reduce_into(take_places(in[2].array, broadcast_places(updates_shape, shape), shape),
                       indexing.places(in[1].array),
                       {.reduce = reduce,
                        .dtype = dtype,
                        .shape = x_shape,
                        .old = &in[0].array,
                        .include_self = include_self});
  };
  return result;
}

// Finite differences can only afford tiny inputs; this reaches the kernels that large ones use.
Case gather_gradient_case(Random& random, Size size) {
  const Indexing indexing =
      random.chance(0.6) ? draw_axis_indexing(random, size) : draw_nd_indexing(random, size, true);
  const DType dtype = draw_float_type(random);
  Case result = gather_case(random, indexing, dtype);
  result.name = "gradient of " + result.name;
  result.inputs.push_back(
      draw_input(random, "upstream", draw_values(random, dtype, indexing.gathered_shape)));
  result.takes_out = false;
  result.run = [=](const Tensors& in, const Tensor&, const Context& context) {
    const Tape tape;
    const Tensor gathered = call_gather(indexing, in, {}, context);
    return grad({gathered}, {in[0]}, {.upstream = {in[2]}, .context = context})[0];
  };
  result.oracle = [=](const Inputs& in) {
    return reduce_into(in[2].array, indexing.places(in[1].array),
                       {.dtype = dtype, .shape = indexing.x_shape()});
  };
  return result;
}

Case any_gather_case(Random& random, const Indexing& indexing) {
  return gather_case(random, indexing, draw_any_type(random));
}

}  // namespace

std::vector<Family> indexing_families() {
  return {
      {"gather", [](Random& r, Size s) { return any_gather_case(r, draw_axis_indexing(r, s)); },
       250, 8},
      {"gather_nd",
       [](Random& r, Size s) { return any_gather_case(r, draw_nd_indexing(r, s, true)); }, 150, 3},
      {"take_along_axis",
       [](Random& r, Size s) { return any_gather_case(r, draw_along_indexing(r, s)); }, 150, 3},
      {"scatter", [](Random& r, Size s) { return scatter_case(r, draw_axis_indexing(r, s)); }, 500,
       20},
      {"scatter_nd",
       [](Random& r, Size s) { return scatter_case(r, draw_nd_indexing(r, s, false)); }, 200, 4},
      {"put_along_axis",
       [](Random& r, Size s) { return scatter_case(r, draw_along_indexing(r, s)); }, 250, 5},
      {"gather_gradient", gather_gradient_case, 100, 4},
  };
}

}  // namespace oarlock::test
