#include "draw.h"

#include <cmath>
#include <utility>

namespace oarlock::test {
namespace {

constexpr int64_t kSmallElements = 12'000;

int64_t draw_width(Random& random) {
  return random.pick({1, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64, 100, 128, 300, 602, 1100});
}

Frame draw_high_rank_frame(Random& random) {
  Shape shape(random.between(1, kMaxRank));
  for (int64_t& extent : shape) extent = random.between(1, shape.size() > 4 ? 3 : 6);
  if (random.chance(0.2)) shape[random.between(0, std::ssize(shape) - 1)] = 0;
  const auto axis = shape.begin() + random.between(0, std::ssize(shape) - 1);
  return {Shape(shape.begin(), axis), *axis, Shape(axis + 1, shape.end())};
}

Value draw_value(Random& random, DType dtype, Flavour flavour) {
  if (flavour == Flavour::ties || flavour == Flavour::special) {
    const int64_t value = random.between(-2, 2);
    return is_float(dtype) ? value : wrap_to(value, dtype);
  }
  if (!is_float(dtype)) {
    if (flavour == Flavour::wide) return wrap_to(random.bits(), dtype);
    return wrap_to(random.between(flavour == Flavour::positive ? 1 : -100, 100), dtype);
  }
  const double value = random.real(flavour == Flavour::positive ? 0.25 : -2, 2);
  if (flavour != Flavour::wide) return round_to(value, dtype);
  const int64_t exponent =
      dtype == DType::float16 ? random.between(-24, 14) : random.between(-30, 70);
  return round_to(std::ldexp(value, static_cast<int>(exponent)), dtype);
}

// Few enough that most results stay ordinary.
void sprinkle(Random& random, Array& array, std::initializer_list<double> choices) {
  if (array.values.empty()) return;
  for (int64_t left = random.between(1, 6); left > 0; --left) {
    const int64_t place = random.between(0, std::ssize(array.values) - 1);
    array.values[place] = random.pick<double>(choices);
  }
}

Value draw_factor(Random& random, DType dtype, DType result, int64_t longest) {
  const bool is_unsigned = dtype == DType::boolean || dtype == DType::uint8;
  const int sign = is_unsigned || random.chance(0.5) ? 1 : -1;
  if (is_float(dtype)) {
    // Even `longest` equal factors stay within the range of float32.
    const double spread = std::min(0.5, 20.0 / static_cast<double>(longest + 1));
    return round_to(sign * (1 + random.real(-spread, spread)), dtype);
  }
  // Odd factors keep a wrapping product from collapsing to 0.
  if (!is_float(result)) return wrap_to(random.bits() | 1, dtype);
  return dtype == DType::boolean || longest > 40 ? sign : sign * random.between(1, 3);
}

}  // namespace

uint64_t Random::bits() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

int64_t Random::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

void Random::shuffle(Shape& values) {
  for (int64_t i = std::ssize(values) - 1; i > 0; --i) std::swap(values[i], values[between(0, i)]);
}

Shape Random::permutation(int64_t count) {
  Shape values = strided_places({count}, {1});
  shuffle(values);
  return values;
}

DType draw_float_type(Random& random) {
  return random.pick<DType>(
      {DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64});
}

DType draw_arithmetic_type(Random& random) {
  return random.chance(0.75) ? draw_float_type(random)
                             : random.pick<DType>({DType::int32, DType::int64});
}

DType draw_any_type(Random& random) {
  return random.chance(0.75)
             ? draw_arithmetic_type(random)
             : random.pick<DType>({DType::boolean, DType::int8, DType::uint8, DType::int16});
}

int64_t draw_length(Random& random, int64_t limit) {
  while (true) {
    const int64_t length = random.pick(
        {1, 2, 3, 6, 15, 16, 17, 50, 127, 128, 129, 255, 256, 257, 700, 2047, 2048, 2049, 40'001});
    if (length <= limit) return length;
  }
}

Frame draw_frame(Random& random, Size size) {
  if (size == Size::small && random.chance(0.4)) return draw_high_rank_frame(random);
  const int64_t elements =
      size == Size::small ? kSmallElements
                          : random.pick({100'000, 140'000, 140'000, 270'000, 270'000, 1'000'000});
  const int64_t width = draw_width(random);
  int64_t outer = random.pick({1, 1, 1, 1, 2, 3, 5});
  const int64_t limit = std::max<int64_t>(1, elements / (width * outer));
  int64_t length = draw_length(random, limit);
  if (size == Size::large) {
    if (random.chance(0.7)) length = limit + random.between(0, 6);
    outer = std::max<int64_t>(1, outer * limit / length);
  }

  Frame frame{outer > 1 ? Shape{outer} : Shape{}, length, {}};
  Shape row{width};
  if (width == 1 && random.chance(0.7)) row = {};
  if (width % 2 == 0 && random.chance(0.2)) row = {2, width / 2};
  Shape& side = random.chance(0.25) ? frame.before : frame.after;
  side = join(side, row);
  return frame;
}

Frame draw_row_frame(Random& random, Size size) {
  const Frame frame = draw_frame(random, size);
  if (size == Size::large && !frame.after.empty()) {
    return {{}, frame.length * count_of(frame.before), frame.after};
  }
  return {{}, frame.length, join(frame.before, frame.after)};
}

Shape draw_shape(Random& random, Size size) {
  return size == Size::small && random.chance(0.04) ? Shape{} : draw_frame(random, size).shape();
}

int64_t draw_row_count(Random& random, Frame& frame) {
  const int64_t length = frame.length;
  if (length > 100 && random.chance(0.1)) {
    frame.length = length / 64;
    return length;
  }
  if (random.chance(length == 0 ? 0.3 : 0.01)) return 0;
  const int64_t row = std::max<int64_t>(1, count_of(frame.with({})));
  const int64_t limit = std::max(length + 3, kSmallElements / row);
  return std::min(limit,
                  random.pick({1, 2, 3, 7, length / 200 + 1, length / 16 + 1, length / 3 + 1,
                               std::max<int64_t>(length, 1), 2 * length + 1, 50 * length + 100}));
}

Shape draw_broadcastable(Random& random, Shape shape) {
  if (random.chance(0.7)) return shape;
  for (int64_t& extent : shape) {
    if (random.chance(0.4)) extent = 1;
  }
  if (random.chance(0.5)) {
    shape.erase(shape.begin(), shape.begin() + random.between(0, std::ssize(shape)));
  }
  return shape;
}

int draw_spelling(Random& random, int64_t axis, int64_t rank) {
  return static_cast<int>(random.chance(0.3) ? axis - rank : axis);
}

Array draw_values(Random& random, DType dtype, const Shape& shape, Flavour flavour) {
  Array array{dtype, shape, std::vector<Value>(count_of(shape))};
  for (Value& value : array.values) value = draw_value(random, dtype, flavour);
  if (flavour == Flavour::special && is_float(dtype)) {
    sprinkle(random, array, {kNan, kInf, -kInf, -0.0});
  }
  return array;
}

Array draw_values(Random& random, DType dtype, const Shape& shape) {
  return draw_values(random, dtype, shape, static_cast<Flavour>(random.between(0, 4)));
}

Array draw_terms(Random& random, DType dtype, const Shape& shape, Reduce reduce, DType result,
                 int64_t longest) {
  if (reduce == Reduce::prod) {
    Array array{dtype, shape, std::vector<Value>(count_of(shape))};
    for (Value& value : array.values) value = draw_factor(random, dtype, result, longest);
    if (random.chance(0.15)) sprinkle(random, array, {0});
    if (is_float(dtype) && random.chance(0.15)) sprinkle(random, array, {kNan, kInf, -kInf});
    return array;
  }
  Array array = draw_values(random, dtype, shape);
  // A kernel that starts from an extreme value must not take these for "nothing seen yet".
  if (reduce >= Reduce::max && random.chance(0.15)) {
    const bool seeks_least = reduce == Reduce::min || reduce == Reduce::argmin;
    const uint64_t lowest = uint64_t{1} << (8 * size_of(dtype) - 1);
    const Value extreme = is_float(dtype) ? (seeks_least ? kInf : -kInf)
                                          : wrap_to(seeks_least ? lowest - 1 : lowest, dtype);
    const double share = random.pick<double>({0.7, 0.99, 1});
    for (Value& value : array.values) {
      if (random.chance(share)) value = extreme;
    }
  }
  return array;
}

Scalar draw_scalar(Random& random, DType dtype) {
  if (is_float(dtype)) return random.pick<Scalar>({7, -1.5, 0.25, -kInf, kNan});
  if (dtype == DType::int64) return random.pick({-3, 7, (int64_t{1} << 60) + 1});
  if (dtype == DType::boolean) return 1;
  return random.pick({7, dtype == DType::uint8 ? 255 : -128});
}

Value value_of(Scalar scalar) {
  return scalar.is_integer() ? static_cast<Value>(scalar.integer()) : scalar.real();
}

Layout draw_strided_layout(Random& random, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  Layout layout{.steps = Shape(rank, 1)};
  if (rank == 0) return layout;
  const int64_t kind = random.between(rank == 1 ? 2 : 0, 4);
  if (kind == 0 || kind == 4) {
    layout.order = random.permutation(rank);
    if (std::ranges::is_sorted(layout.order)) {
      std::ranges::reverse(layout.order);
    }
  }
  if (kind == 1) layout.row_gap = random.between(1, 3);
  if (kind == 2 || kind == 4) layout.steps[random.between(0, rank - 1)] *= 2;
  if (kind == 3 || kind == 4) layout.steps[random.between(0, rank - 1)] *= -1;
  return layout;
}

Input draw_input(Random& random, std::string name, Array array, bool may_broadcast) {
  const int64_t rank = std::ssize(array.shape);
  Layout layout = random.chance(0.4) ? draw_strided_layout(random, array.shape) : Layout{};
  if (random.chance(0.2)) layout.shift = random.pick({1, 1, size_of(array.dtype)});
  if (may_broadcast && rank > 0 && random.chance(0.08)) {
    const int64_t axis = random.between(0, rank - 1);
    layout.steps.resize(rank, 1);
    layout.steps[axis] = 0;
    Shape strides = dense_strides(array.shape);
    strides[axis] = 0;
    const Places places = strided_places(array.shape, strides);
    for (size_t i = 0; i < places.size(); ++i) array.values[i] = array.values[places[i]];
  }
  return {std::move(name), std::move(array), layout};
}

}  // namespace oarlock::test
