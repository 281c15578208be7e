// Tensors, views and plans as objects: what they report, share and own.

#include <sstream>

#include "support.h"

namespace oarlock::test {
namespace {

OARLOCK_SUITE_ON_EVERY_DEVICE(Objects);

TEST_P(Objects, TensorsRoundTripThroughVectors) {
  const Tensor x = Tensor::from<int32_t>({1, 2, 3, 4, 5, 6}, Dims{2, 3}, {.device = device()});
  expect_true(x.dtype() == DType::int32 && x.device() == device(), "type and device are kept");
  expect_true(x.rank() == 2 && x.numel() == 6 && x.size(-1) == 3, "the extents are right");
  expect_true(x.strides() == Dims{3, 1} && x.is_dense(), "it is dense");
  expect_true(!transpose(x).is_dense(), "its transpose is not");
  expect_true(transpose(x).to_vector<double>() == std::vector<double>{1, 4, 2, 5, 3, 6},
              "to_vector converts, in row-major order");
  const std::vector<bool> truths{true, false, true};
  expect_true(Tensor::from(truths, {}, {.device = device()}).to_vector<bool>() == truths,
              "bools survive");
  expect_true(filled({1, 1}, INT64_MAX, DType::int64).item<int64_t>() == INT64_MAX,
              "item is exact");
  expect_tensor(Tensor::zeros({2, 1}, DType::bfloat16, {.device = device()}), {2, 1}, {0, 0});
  expect_true(x.defined() && !Tensor().defined(), "only the default tensor is undefined");
}

TEST_P(Objects, BadTensorsAreRefused) {
  const TensorOptions here{.device = device()};
  const int64_t huge = int64_t{1} << 40;
  expect_error(Fault::value, "", [&] { Tensor::empty({2, -1}, DType::float32, here); });
  expect_error(Fault::any, "", [&] { Tensor::empty({huge, huge}, DType::float32, here); });
  expect_error(Fault::any, "", [&] { Tensor::empty({INT64_MAX / 2}, DType::float64, here); });
  expect_error(Fault::value, "", [&] { Tensor::from<float>({1, 2, 3}, Dims{2, 2}, here); });
  expect_error(Fault::value, "", [&] { counting({2}).item(); });
  expect_error(Fault::value, "", [&] { counting({2}).size(1); });
  expect_error(Fault::value, "", [] { Dims::filled(kMaxRank + 1, 1); });
}

TEST_P(Objects, ViewsShareMemoryAndCopiesDoNot) {
  const Tensor x = counting({2, 2});
  const std::vector<Tensor> views{reshape(x, {4}),
                                  transpose(x),
                                  permute(x, {1, 0}),
                                  detach(x),
                                  broadcast_to(x, {1, 2, 2}),
                                  slice_view(x, {0}, {0}, {2})};
  const std::vector<Tensor> copies{slice(x, {0}, {0}, {2}), cast(x, x.dtype()),
                                   to_device(x, device()), pad(x, {{0, 0}, {0, 0}}),
                                   sum(x, {.axis = Axes::none()})};
  slice_assign(x, filled({}, 9), {0}, {0}, {2}, {.out = x});
  for (const Tensor& view : views) expect_tensor(view, shape_of(view), {9, 9, 9, 9});
  for (const Tensor& copy : copies) expect_tensor(copy, {2, 2}, {0, 1, 2, 3});
}

TEST(ObjectsOnCpu, WrapAdoptsABufferUntilItsLastViewIsGone) {
  float memory[] = {1, 2, 3};
  std::vector<void*> deleted;
  const auto deleter = [&](void* pointer) { deleted.push_back(pointer); };
  expect_error(Fault::value, "", [&] {
    Tensor::wrap(memory, DType::float32, {3}, {.strides = Dims{1, 1}, .deleter = deleter});
  });
  Tensor x =
      Tensor::wrap(&memory[2], DType::float32, {3}, {.strides = Dims{-1}, .deleter = deleter});
  expect_true(x.data() == &memory[2], "nothing is copied");
  Tensor view = slice_view(x, {0}, {1}, {3});
  x = {};
  expect_vector(view, {2, 1});
  expect_true(deleted.empty(), "a view keeps the buffer");
  view = {};
  expect_true(deleted == std::vector<void*>{&memory[2]}, "the deleter runs once, on the pointer");
}

TEST(ObjectsOnCpu, TypesAndShapesHaveNames) {
  expect_true(name_of(DType::bfloat16) == "bfloat16" && name_of(DType::uint8) == "uint8",
              "types are named as in NumPy");
  std::ostringstream text;
  text << Dims{12, 34};
  expect_true(
      text.str().find("12") < text.str().find("34") && text.str().find("34") != std::string::npos,
      "a shape prints its extents in order");
}

TEST_P(Objects, GroupsDescribeTheirIds) {
  const Groups built(make(DType::int32, {6}, {2, -1, 0, 2, 4, 0}), {4, OutOfRange::skip});
  built.prepare_backward();
  for (const Groups& groups : {built, built.to(Device()).to(device())}) {
    expect_true(groups.size() == 4 && groups.num_positions() == 6, "the sizes are right");
    expect_true(groups.device() == device(), "it is on the device of its ids");
    expect_vector(groups.ids(), {2, -1, 0, 2, -1, 0});
    expect_vector(groups.order(), {2, 5, 0, 3, 1, 4});
    expect_vector(groups.position(), {2, 4, 0, 3, 5, 1});
    expect_vector(groups.offsets(), {0, 2, 2, 4, 4});
    expect_vector(groups.counts(), {2, 0, 2, 0});
  }
  expect_true(Groups(ints({1, 6})).size() == 7, "the default size follows the largest id");
  expect_true(Groups(ints({})).size() == 0, "no ids make no groups");
  expect_true(Groups::from_offsets(ints({0})).size() == 0, "one offset makes no groups");
}

TEST_P(Objects, GraphsDescribeTheirEdges) {
  const Graph built(ints({2, 0, 1, 0}), ints({1, 1, 0, 1}), 3, {.num_dst = 2});
  built.prepare_backward();
  for (const Graph& graph : {built, built.reversed().reversed(), built.to(Device()).to(device())}) {
    expect_true(graph.num_src() == 3 && graph.num_dst() == 2 && graph.num_edges() == 4,
                "the sizes are right");
    expect_true(graph.device() == device(), "it is on the device of its edges");
    expect_vector(graph.src().ids(), {2, 0, 1, 0});
    expect_vector(graph.src().order(), {1, 3, 2, 0});
    expect_vector(graph.dst().offsets(), {0, 1, 4});
    expect_vector(graph.reversed().dst().counts(), {2, 1, 1});
    const auto [sorted, edges] = graph.sorted();
    expect_vector(edges, {2, 0, 1, 3});
    expect_vector(sorted.src().ids(), {1, 2, 0, 0});
    expect_vector(sorted.dst().ids(), {0, 1, 1, 1});
    expect_vector(segment_reduce(gather(floats({1, 10, 100}), graph.src()), graph.dst()),
                  {10, 102});
  }
  expect_true(Graph(ints({0}), ints({0}), 5).num_dst() == 5, "num_dst defaults to num_src");
  expect_vector(Graph::from_csr(ints({0, 2, 2, 3}), ints({1, 0, 1}), 2).dst().ids(), {0, 0, 2});
}

TEST_P(Objects, AnEdgeWithOneBadEndIsAbsentFromBothSides) {
  const Graph graph(ints({0, 5, 1}), ints({-1, 0, 1}), 2, {.out_of_range = OutOfRange::skip});
  for (const Groups& side : {graph.src(), graph.dst()}) {
    expect_vector(side.ids(), {-1, -1, 1});
    expect_vector(side.counts(), {0, 1});
  }
}

TEST_P(Objects, PlansOwnTheirIds) {
  const Tensor ids = ints({1, 0, 1});
  const Tensor offsets = ints({0, 1, 3});
  const Groups groups(ids);
  const Groups runs = Groups::from_offsets(offsets);
  const Graph graph(ids, ids, 2);
  const Graph csr = Graph::from_csr(offsets, ids, 2);
  for (const Tensor& exposed : {ids, offsets, groups.ids(), groups.order(), groups.position(),
                                groups.offsets(), groups.counts(), graph.sorted().second}) {
    add(exposed, 1'000'000, {.out = exposed});
  }
  const Tensor values = floats({1, 10, 100});
  const Tensor x = floats({1, 10});
  expect_vector(segment_reduce(values, groups), {10, 101});
  expect_vector(gather(x, groups), {10, 1, 10});
  expect_vector(segment_reduce(values, runs), {1, 110});
  expect_vector(aggregate(x, graph, {.weight = values}), {10, 1010});
  expect_vector(aggregate(x, csr), {10, 11});
  expect_vector(aggregate(x, csr.reversed()), {10, 11});
}

TEST_P(Objects, ASideOutlivesItsGraph) {
  const Groups sources = Graph(ints({1, 0, 1}), ints({0, 0, 1}), 2).src();
  expect_vector(segment_reduce(floats({1, 10, 100}), sources), {10, 101});
}

}  // namespace
}  // namespace oarlock::test
