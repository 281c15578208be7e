// Known values, errors and sparse gradients of the fused operators.

#include <array>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Fused);

void expect_sparse(const std::variant<Tensor, SparseRows>& gradient, const Values& rows,
                   const Values& values) {
  ASSERT_TRUE(std::holds_alternative<SparseRows>(gradient));
  expect_vector(std::get<SparseRows>(gradient).rows, rows);
  expect_vector(std::get<SparseRows>(gradient).values, values);
}

TEST_P(Fused, TiesAreJudgedBeforeRounding) {
  // Both messages round to 1 in bfloat16.
  const Tensor x = make(DType::bfloat16, {2}, {1, 1});
  const Graph graph(ints({0, 1}), ints({0, 0}), 2, {.num_dst = 1});
  const Tape tape;
  const Tensor best =
      aggregate(x, graph, {.reduce = Reduce::max, .weight = floats({1, 1 + 0x1p-12})});
  expect_vector(best, {1});
  expect_vector(grad({best}, {x})[0], {0, 1});
  expect_vector(grad({aggregate(x, graph, {.reduce = Reduce::min})}, {x})[0], {0.5, 0.5});
}

TEST_P(Fused, ALoserGetsNoGradientWhateverItsValue) {
  const Tensor x = floats({3, 1}, {-kInf, 2, kNan});
  const Tensor weight = floats({1, 3, 1, 1});
  const Graph graph(ints({0, 1, 1, 2}), ints({0, 0, 1, 1}), 3, {.num_dst = 2});
  const Tape tape;
  const Tensor best = aggregate(x, graph, {.reduce = Reduce::max, .weight = weight});
  expect_tensor(best, {2, 1}, {6, kNan});
  const auto gradients = grad({best}, {x, weight}, {.upstream = {floats({2, 1}, {1, 4})}});
  expect_tensor(gradients[0], {3, 1}, {0, 3, 4});
  expect_vector(gradients[1], {0, 2, 0, kNan});
}

TEST_P(Fused, SoftmaxOfMaskedSkippedAndHugeValues) {
  const Tensor values = floats({-kInf, -kInf, 3e38, 3e38, -kInf, kNan});
  const Tensor ids = ints({0, 0, 1, 1, 1, -1});
  const Tape tape;
  const Tensor softmax = segment_softmax(values, ids, {.out_of_range = OutOfRange::skip});
  expect_vector(softmax, {0, 0, 0.5, 0.5, 0, 0});
  expect_vector(grad({softmax}, {values}, {.upstream = {floats({1, 2, 4, 8, 16, kNan})}})[0],
                {0, 0, -1, 1, 0, 0});
}

TEST_P(Fused, IdsFarApartCostNoTable) {
  constexpr Value kFar = int64_t{1} << 40;
  expect_vector(segment_softmax(floats({1, 5, 1}), ints({kFar, 3, kFar})), {0.5, 1, 0.5});
  const Tensor table = broadcast_to(floats({1}), {int64_t{1} << 41});
  const Tensor ids = ints({kFar, 3, kFar});
  expect_sparse(embedding_bag_grad(floats({1, 2}), table, ids, ints({0, 2, 3})), {3, kFar}, {1, 3});
  const Tape tape;
  const Tensor rows = gather(table, ids, {.sparse_grad = true});
  expect_sparse(sparse_grad({rows}, {table}, {.upstream = {floats({1, 2, 4})}})[0], {3, kFar},
                {2, 5});
}

TEST_P(Fused, SparseGradientsAddUpAndGiveWayToDenseOnes) {
  const Tensor table = floats({1, 2, 4, 8, 16});
  const Tensor weight = floats({3, 5, 7});
  const Tape tape;
  const Tensor taken = sum(gather(table, ints({2, 2}, {-1, 1, 1, 1}), {.sparse_grad = true}));
  const Tensor pooled =
      sum(embedding_bag(table, ints({4, 0, 3}), ints({0, 3}),
                        {.weight = weight, .padding_index = 0, .sparse_grad = true}));
  const auto gradients = sparse_grad({taken + pooled}, {table, weight});
  expect_sparse(gradients[0], {1, 3, 4}, {3, 7, 4});
  expect_vector(std::get<Tensor>(gradients[1]), {16, 0, 8});
  expect_vector(grad({taken}, {table})[0], {0, 3, 0, 0, 1});
  expect_vector(std::get<Tensor>(sparse_grad({taken + sum(table)}, {table})[0]), {1, 4, 1, 1, 2});
  expect_error(Fault::value, "grad: a sparse gradient has the first order only",
               [&] { sparse_grad({taken}, {table}, {.create_graph = true}); });
}

TEST_P(Fused, AnEmptyRunGivesItsMatrixNoGradient) {
  const Tensor x = floats({3, 1}, {1, 2, kNan});
  const Tensor y = floats({3, 1, 1}, {10, kNan, 100});
  const Tape tape;
  const Tensor product = segment_addmm(floats({3, 1}, {1, kNan, 2}), x, y, ints({0, 1, 1, 2}));
  expect_tensor(product, {3, 1}, {11, 202, 0});
  const auto gradients = grad({product}, {x, y}, {.upstream = {floats({3, 1}, {1, 2, kNan})}});
  expect_tensor(gradients[0], {3, 1}, {10, 200, 0});
  expect_tensor(gradients[1], {3, 1, 1}, {1, 0, 4});
}

// The case list is too small for strips of a table, and for stores that go around the cache.
TEST(FusedOnCpu, ALargeTableGivesWhatItsColumnsGive) {
  constexpr int64_t kNodes = 35'000;
  constexpr int64_t kWidth = 251;
  std::vector<int32_t> ends[2];
  for (int32_t e = 0; e < 8 * kNodes; ++e) {
    ends[0].push_back(e * 13 % kNodes);
    ends[1].push_back(e / 8);
  }
  const Graph graph(Tensor::from(ends[0]), Tensor::from(ends[1]), kNodes);
  const Groups runs(slice(Tensor::from(ends[1]), {0}, {0}, {kNodes}));
  std::vector<float> values(kNodes * kWidth);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i * i % 101;
  const Tensor table = Tensor::from(values, Dims{kNodes, kWidth});
  const auto results = [&](const Tensor& x) {
    const Tape tape;
    const Tensor best = aggregate(x, graph, {Reduce::max});
    return std::array{best, grad({best}, {x}, {{x}})[0], segment_softmax(x, runs)};
  };
  const std::array whole = results(table);
  for (const int64_t first : {int64_t{0}, kWidth - 16}) {
    const auto columns = [&](const Tensor& x) { return slice(x, {1}, {first}, {first + 16}); };
    const std::array parts = results(columns(table));
    for (size_t i = 0; i < parts.size(); ++i) {
      const Tensor error = columns(whole[i]) - parts[i];
      EXPECT_LT(max(error * error).item(), 1e-8) << "result " << i << ", column " << first;
    }
  }
}

TEST_P(Fused, ErrorsNameTheCause) {
  const Tensor table = counting({4, 2});
  const Tensor ids = ints({0, 3, 1});
  const Tensor offsets = ints({0, 1, 3});
  const Graph graph(ids, ids, 4);
  const auto refused = [](const char* message, Action action, Fault fault = Fault::value) {
    expect_error(fault, message, action);
  };
  refused(
      "embedding_bag: ids[1] is -1, but the height of table is 4",
      [&] { embedding_bag(table, ints({0, -1, 1}), offsets); }, Fault::index);
  refused(
      "embedding_bag: padding_index is 4, but the height of table is 4",
      [&] { embedding_bag(table, ids, offsets, {.padding_index = 4}); }, Fault::index);
  refused("embedding_bag: offsets must never fall",
          [&] { embedding_bag(table, ids, ints({0, 2, 1})); });
  refused("embedding_bag: offsets must end at the number of ids, 3, but they end at 2",
          [&] { embedding_bag(table, ids, ints({0, 2})); });
  refused("embedding_bag: offsets must ", [&] {
    embedding_bag(table, ids, ints({0, 2}), {.out_of_range = OutOfRange::skip});
    check_errors();  // such a call does not wait for a GPU
  });
  refused("embedding_bag: weight has shape [2], but table has [4, 2] and there are 3 ids",
          [&] { embedding_bag(table, ids, offsets, {.weight = counting({2})}); });
  refused("embedding_bag_grad: upstream has shape [4, 2], but the bags have [2, 2]",
          [&] { embedding_bag_grad(table, table, ids, offsets); });
  refused("aggregate: weight has shape [3, 3]",
          [&] { aggregate(table, graph, {.weight = counting({3, 3})}); });
  refused("aggregate: weight must be 1-d or have the rank of x",
          [&] { aggregate(counting({4, 2, 2}), graph, {.weight = counting({3, 2})}); });
  refused("aggregate: reduce must be one of sum, mean, max, min, but it is prod",
          [&] { aggregate(table, graph, {.reduce = Reduce::prod}); });
  refused("edge_dot: y has shape [4, 3], but x has [4, 2]",
          [&] { edge_dot(table, counting({4, 3}), graph); });
  refused("gather: sparse_grad needs axis 0",
          [&] { gather(table, ids, {.axis = 1, .sparse_grad = true}); });
  refused(
      "segment_softmax: ids[1] is 3, but size is 2",
      [&] { segment_softmax(counting({3}), ids, {.size = 2}); }, Fault::index);
  refused(
      "segment_softmax: values must have a float type", [&] { segment_softmax(ids, ids); },
      Fault::type);
  refused("segment_addmm: offsets end at 5, but x has 4 rows",
          [&] { segment_addmm({}, table, counting({1, 2, 3}), ints({0, 5})); });
  refused("segment_addmm: offsets has 3 entries, but y has 1 matrices",
          [&] { segment_addmm({}, table, counting({1, 2, 3}), offsets); });
}

}  // namespace
}  // namespace oarlock::test
