// The rules of `out`, for every kind of operator.

#include <functional>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Out);

// Large enough that no kernel reads all its input before it writes.
constexpr int64_t kSide = 96;

// Each maps a square float32 matrix to one of the same shape.
struct SquareCall {
  std::string name;
  std::function<Tensor(const Tensor& x, const Tensor& out)> call;
};

std::vector<SquareCall> square_calls(Device device) {
  Array turned{DType::int64, {kSide}, {}};
  for (int64_t i = 0; i < kSide; ++i) turned.values.push_back((kSide - 1 - i) & ~1);
  const Tensor ids = tensor_of(turned, device);
  const Tensor column = reshape(ids, {kSide, 1});
  const Tensor ones = Tensor::full({kSide, kSide}, 1, DType::float32, {.device = device});
  const Graph graph(ids, slice_view(ids, {0}, {-1}, {INT64_MIN}, {-1}), kSide);
  const auto cube = [](const Tensor& x) { return broadcast_to(x, {kSide, kSide, kSide}); };
  using T = const Tensor&;
  return {
      {"gather", [=](T x, T out) { return gather(x, ids, {.out = out}); }},
      {"gather_nd", [=](T x, T out) { return gather_nd(x, column, {.out = out}); }},
      {"take_along_axis", [=](T x, T out) { return take_along_axis(x, column, 0, {.out = out}); }},
      {"scatter", [=](T x, T out) { return scatter(x, ids, ones, {.out = out}); }},
      {"scatter", [=](T x, T out) { return scatter(ones, ids, x, {.out = out}); }},
      {"scatter",
       [=](T x, T out) { return scatter(x, ids, x, {.reduce = Reduce::sum, .out = out}); }},
      {"scatter_nd", [=](T x, T out) { return scatter_nd(x, column, x, {.out = out}); }},
      {"put_along_axis", [=](T x, T out) { return put_along_axis(x, column, x, 0, {.out = out}); }},
      {"slice",
       [](T x, T out) { return slice(x, {0}, {-1}, {INT64_MIN}, {.steps = {-1}, .out = out}); }},
      {"slice_assign",
       [](T x, T out) {
         return slice_assign(x, slice_view(x, {0}, {0}, {-1}), {0}, {1}, {kSide}, {.out = out});
       }},
      {"pad",
       [](T x, T out) {
         return pad(slice_view(x, {0}, {0}, {-1}), {{1, 0}, {0, 0}}, {.out = out});
       }},
      {"sum", [=](T x, T out) { return sum(cube(x), {.axis = 1, .out = out}); }},
      {"max", [=](T x, T out) { return max(cube(x), {.axis = 2, .out = out}); }},
      {"segment_reduce",
       [=](T x, T out) { return segment_reduce(x, ids, {.size = kSide, .out = out}); }},
      {"aggregate", [=](T x, T out) { return aggregate(x, graph, {.out = out}); }},
      {"addmm", [=](T x, T out) { return addmm({}, x, ones, {.out = out}); }},
      {"addmm", [=](T x, T out) { return addmm({}, ones, x, {.out = out}); }},
      {"addmm", [=](T x, T out) { return addmm(x, ones, ones, {.beta = 2, .out = out}); }},
      {"add", [](T x, T out) { return add(x, transpose(x), {.out = out}); }},
      {"mul", [](T x, T out) { return mul(x, slice_view(x, {0}, {0}, {1}), {.out = out}); }},
      {"relu", [](T x, T out) { return relu(x, {.out = out}); }},
      {"cast", [](T x, T out) { return cast(x, DType::float32, {.out = out}); }},
  };
}

TEST_P(Out, OverlapGivesTheRightAnswer) {
  const auto rows_from = [](const Tensor& memory, int64_t first) {
    return slice_view(memory, {0}, {first}, {first + kSide});
  };
  for (const auto& [name, call] : square_calls(device())) {
    for (const std::string overlap : {"same", "ahead", "behind", "transposed", "reversed"}) {
      SCOPED_TRACE(testing::Message() << name << " with out " << overlap);
      // Sums of these stay whole and below 2^24, so every method gives the same values.
      const Tensor memory = counting({kSide + 2, kSide});
      const Tensor x = rows_from(memory, 1);
      const Tensor out = overlap == "same"         ? x
                         : overlap == "ahead"      ? rows_from(memory, 2)
                         : overlap == "behind"     ? rows_from(memory, 0)
                         : overlap == "transposed" ? transpose(x)
                                                   : slice_view(memory, {0}, {kSide}, {0}, {-1});
      const Array expected = array_of(call(x, {}));
      call(x, out);
      expect_close(out, expected, 0);
    }
  }
}

TEST_P(Out, OverlapWithTheIndexGivesTheRightAnswer) {
  const Tensor index = ints({3, 2, 1, 0});
  const Tensor backwards = slice_view(index, {0}, {-1}, {INT64_MIN}, {-1});
  gather(ints({1000, 2000, 3000, 4000}), index, {.out = backwards});
  expect_vector(backwards, {4000, 3000, 2000, 1000});
  const Tensor x = ints({1, 2, 3, 0});
  scatter(x, x, ints({1000, 2000, 3000, 4000}), {.out = x});
  expect_vector(x, {4000, 1000, 2000, 3000});
}

TEST_P(Out, AnUnfitTensorIsRefusedAndLeftAlone) {
  const Tensor x = counting({kSide, kSide});
  std::vector<std::pair<Fault, Tensor>> unfit{
      {Fault::value, filled({kSide, kSide + 1}, 7)},
      {Fault::value, filled({kSide * kSide}, 7)},
      {Fault::value, filled({1, kSide, kSide}, 7)},
      {Fault::value, broadcast_to(filled({kSide}, 7), {kSide, kSide})},
      {Fault::type, filled({kSide, kSide}, 7, DType::float64)},
      {Fault::type, filled({kSide, kSide}, 7, DType::int32)},
  };
  std::vector<float> memory(kSide * kSide, 7);
  if (device().is_cpu()) {
    const Tensor read_only =
        Tensor::wrap(static_cast<const void*>(memory.data()), DType::float32, {kSide, kSide});
    unfit.emplace_back(Fault::value, read_only);
    unfit.emplace_back(Fault::value, transpose(read_only));
    unfit.emplace_back(Fault::value, Tensor::wrap(memory.data(), DType::float32, {kSide, kSide},
                                                  {.strides = Dims{kSide - 1, 1}}));
  }
  for (const SquareCall& square : square_calls(device())) {
    for (const std::pair<Fault, Tensor>& out : unfit) {
      const Bytes before = bytes_of(out.second);
      expect_error(out.first, square.name + ":", [&] { square.call(x, out.second); });
      expect_true(bytes_of(out.second) == before, square.name + " left out alone");
    }
  }
}

TEST_P(Out, IsRefusedOnlyWhileATapeRecords) {
  const Tensor x = counting({kSide, kSide});
  for (const SquareCall& square : square_calls(device())) {
    SCOPED_TRACE(square.name);
    const Tensor out = filled({kSide, kSide}, 7);
    {
      const Tape tape;
      expect_error(Fault::value, square.name + ":", [&] { square.call(x, out); });
    }
    expect_tensor(out, {kSide, kSide}, Values(kSide * kSide, 7));
    square.call(x, out);
    expect_close(out, array_of(square.call(x, {})), 0);
  }
  // An integer result is not recorded.
  const Tensor position = filled({}, 7, DType::int64);
  const Tape tape;
  argmin(x, {.out = position});
  expect_tensor(position, {}, {0});
}

}  // namespace
}  // namespace oarlock::test
