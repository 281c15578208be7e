// The tape, and the gradients that finite differences cannot judge: ties and infinities.

#include <functional>
#include <thread>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Autograd);

TEST_P(Autograd, TiedWinnersShareEqually) {
  const Tensor x = floats({5, 1, 5, 1, 1, 1});
  const Tensor ids = ints({0, 0, 0, 1, 1, 2});
  const Tensor upstream = floats({2, 8, 3});
  const Tape tape;
  expect_vector(grad({max(x)}, {x})[0], {0.5, 0, 0.5, 0, 0, 0});
  expect_vector(grad({min(x)}, {x})[0], {0, 0.25, 0, 0.25, 0.25, 0.25});
  expect_vector(grad({gather(x, argmax(x))}, {x})[0], {1, 0, 0, 0, 0, 0});
  expect_vector(grad({segment_reduce(x, ids, {.reduce = Reduce::max})}, {x}, {{upstream}})[0],
                {1, 0, 1, 4, 4, 3});

  const Tensor old = floats({1, 0, 1});
  const Tensor least = scatter(old, ids, x, {.reduce = Reduce::min});
  const auto gradients = grad({least}, {old, x}, {{upstream}});
  expect_vector(gradients[0], {1, 8, 1.5});
  expect_vector(gradients[1], {0, 1, 0, 0, 0, 1.5});
}

TEST_P(Autograd, EachOfSeveralOutputsPassesItsGradientOn) {
  const Tensor x = floats({1, 3});
  const Tape tape;
  const auto [variance, average] = var_mean(x);
  expect_vector(grad({variance}, {x})[0], {-1, 1});
  expect_vector(grad({average}, {x})[0], {0.5, 0.5});
  const Tensor slopes = grad({mul(variance, average)}, {x}, {.create_graph = true})[0];
  expect_vector(slopes, {-1.5, 2.5});
  expect_vector(grad({sum(slopes)}, {x})[0], {-1, 1});
}

TEST_P(Autograd, TieCountsAreNotRoundedToSixteenBits) {
  // A running bfloat16 count stalls at 256, and 2^17 is beyond float16.
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const int64_t count = 1 << 17;
    const Tensor x = filled({count}, 1, dtype);
    const GradOptions options{{filled({}, 1024, dtype)}};
    const Tape tape;
    expect_vector(grad({max(x)}, {x}, options)[0], Values(count, 0x1p-7));
    expect_vector(grad({mean(x)}, {x}, options)[0], Values(count, 0x1p-7));
  }
}

TEST_P(Autograd, AFillOrASkippedPositionIsNoWinner) {
  const Tensor x = floats({0, 0, 0});
  const Tape tape;
  const Tensor best = segment_reduce(
      x, ints({1, -1, 2}), {.reduce = Reduce::max, .size = 2, .out_of_range = OutOfRange::skip});
  expect_vector(grad({best}, {x}, {{floats({3, 5})}})[0], {5, 0, 0});
}

TEST_P(Autograd, ASkippedNanGetsAndGivesNoGradient) {
  const Tensor x = floats({2, kNan, kInf});
  const Tensor ids = ints({0, -1, 1});
  const Tape tape;
  for (const Reduce reduce : {Reduce::mean, Reduce::prod, Reduce::min, Reduce::logsumexp}) {
    const Tensor result =
        segment_reduce(x, ids, {.reduce = reduce, .size = 1, .out_of_range = OutOfRange::skip});
    expect_close(grad({result}, {x})[0], {.shape = {3}, .values = {1, 0, 0}}, 1e-6);
  }
}

TEST_P(Autograd, LogsumexpOfMinusInfinityHasGradientZero) {
  const Tensor x = floats({-kInf, -kInf, -kInf, 3});
  const GradOptions options{{floats({1, 1})}};
  const Array expected{.shape = {4}, .values = {0, 0, 0, 1}};
  const Tape tape;
  const Tensor dense = logsumexp(reshape(x, {2, 2}), {.axis = 1});
  const Tensor grouped = segment_reduce(x, ints({0, 0, 1, 1}), {.reduce = Reduce::logsumexp});
  for (const Tensor& result : {dense, grouped}) {
    expect_close(result, {.shape = {2}, .values = {-kInf, 3}}, 1e-6);
    expect_close(grad({result}, {x}, options)[0], expected, 1e-6);
  }
}

TEST_P(Autograd, GroupedProductsAreFirstOrderOnly) {
  const Tensor x = floats({2, 3, 4});
  const Tensor ids = ints({0, 0, 0});
  const Tape tape;
  for (const Tensor& product : {segment_reduce(x, ids, {.reduce = Reduce::prod}),
                                scatter(floats({1}), ids, x, {.reduce = Reduce::prod})}) {
    expect_error(Fault::value, "grad: a grouped prod has a gradient of the first order only",
                 [&] { grad({sum(grad({product}, {x}, {.create_graph = true})[0])}, {x}); });
    expect_vector(grad({product}, {x})[0], {12, 8, 6});
  }
}

TEST_P(Autograd, EachGradientHasTheTypeOfItsInput) {
  const Tensor x = make(DType::bfloat16, {2}, {3, 5});
  const Tensor weight = floats({0.5, 2});
  const Graph graph(ints({1, 0}), ints({0, 0}), 2, {.num_dst = 1});
  const Tape tape;
  const Tensor result = cast(aggregate(x, graph, {.weight = weight}), DType::float64);
  const auto gradients = grad({result}, {x, weight});
  expect_vector(gradients[0], {2, 0.5});
  expect_vector(gradients[1], {5, 3});
  expect_true(gradients[0].dtype() == x.dtype() && gradients[1].dtype() == weight.dtype(),
              "the types match");
}

TEST_P(Autograd, OutputsAddAndUnrelatedInputsGetZeros) {
  const Tensor x = floats({1, 2});
  const Tensor unused = counting({2, 1});
  const Tensor before_the_tape = x * 7;
  const Tape tape;
  const Tensor square = x * x;
  const std::vector<Tensor> outputs{sum(square), sum(x * detach(x) + before_the_tape)};
  for (int repeat = 0; repeat < 2; ++repeat) {
    const auto gradients = grad(outputs, {x, unused, square});
    expect_vector(gradients[0], {3, 6});
    expect_tensor(gradients[1], {2, 1}, {0, 0});
    expect_vector(gradients[2], {1, 1});
  }
  expect_vector(grad({x}, {x}, {{floats({4, 5})}})[0], {4, 5});
}

TEST_P(Autograd, TheBackwardPassIsRecordedOnlyOnRequest) {
  const Tensor x = floats({3});
  const Tape tape;
  const Tensor cube = x * x * x;
  EXPECT_THROW(grad({grad({cube}, {x})[0]}, {x}), ValueError);
  expect_vector(grad({grad({cube}, {x}, {.create_graph = true})[0]}, {x})[0], {18});
}

TEST_P(Autograd, AnInnerTapeAddsToTheOuterAndOtherThreadsDoNot) {
  const Tensor x = floats({3});
  const Tape outer;
  Tensor nested;
  {
    const Tape inner;
    nested = x * x;
  }
  Tensor elsewhere;
  std::thread([&] { elsewhere = mul(x, x, {.out = floats({0})}); }).join();
  expect_vector(grad({nested + elsewhere}, {x})[0], {6});
}

TEST_P(Autograd, BadArgumentsAreRefused) {
  const Tensor x = floats({1, 2});
  expect_error(Fault::any, "grad:", [&] { grad({sum(x)}, {x}); });
  const Tape tape;
  const Tensor y = x * x;
  expect_error(Fault::value, "grad:", [&] { grad({y}, {x}); });
  expect_error(Fault::value, "grad:", [&] { grad({y}, {x}, {{floats({1, 2, 3})}}); });
  expect_error(Fault::value, "grad:", [&] { grad({y}, {x}, {{x, x}}); });
  expect_error(Fault::type, "grad:", [&] { grad({y}, {x}, {{ints({1, 2})}}); });
  expect_vector(grad({y}, {x}, {{floats({1, 1})}})[0], {2, 4});
}

TEST_P(Autograd, AnOverwrittenSavedTensorIsRefused) {
  const Tensor x = floats({2, 3});
  const Tensor factor = floats({5, 7});
  const Tensor view = slice_view(factor, {0}, {1}, {2});
  const Tape tape;
  const Tensor total = sum(x * factor);
  // This thread's tape would refuse `out`.
  std::thread([&] { add(view, 100, {.out = view}); }).join();
  expect_vector(factor, {5, 107});
  expect_error(Fault::value, "grad: the gradient of mul needs its b, which has been overwritten",
               [&] { grad({total}, {x}); });
}

TEST(AutogradOnCpu, AnIndexChangedAfterTheForwardPassDoesNotMatter) {
  using Call = std::function<Tensor(const Tensor& x, const Tensor& index)>;
  using T = const Tensor&;
  const auto column = [](T index) { return reshape(index, {3, 1}); };
  const Call calls[] = {
      [](T x, T index) { return gather(x, index); },
      [&](T x, T index) { return gather_nd(x, column(index)); },
      [](T x, T index) { return take_along_axis(x, index, 0); },
      [](T x, T index) { return scatter(x, index, x * 2); },
      [&](T x, T index) { return scatter_nd(x, column(index), x, {.reduce = Reduce::sum}); },
      [](T x, T index) { return put_along_axis(x, index, x, 0, {.reduce = Reduce::mean}); },
      [](T x, T index) { return segment_reduce(x, index, {.reduce = Reduce::max}); },
      [](T x, T index) { return aggregate(x, Graph(index, index, 3), {.weight = x}); },
  };
  const Tensor x = Tensor::from<float>({3, 5, 7});
  const GradOptions options{{Tensor::from<float>({1, 2, 4})}};
  for (const Call& call : calls) {
    SCOPED_TRACE(&call - calls);
    const Tape tape;
    const Tensor expected = grad({call(x, Tensor::from<int64_t>({0, 0, 2}))}, {x}, options)[0];
    int64_t ids[] = {0, 0, 2};
    const Tensor result = call(x, Tensor::wrap(ids, DType::int64, {3}));
    ids[0] = 1;
    ids[2] = int64_t{1} << 40;
    expect_close(grad({result}, {x}, options)[0], array_of(expected), 0);
  }
}

}  // namespace
}  // namespace oarlock::test
