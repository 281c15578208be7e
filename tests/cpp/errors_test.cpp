// Bad arguments: the kind of error, its message, and that nothing is written.

#include "support.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::float32;

OARLOCK_SUITE_ON_EVERY_DEVICE(Errors);

// Expects errors of one kind from one operator, and that they leave the watched tensors alone.
class Refusals {
 public:
  Refusals(Fault fault, std::string prefix, std::vector<Tensor> watched = {})
      : fault_(fault), prefix_(std::move(prefix)), watched_(std::move(watched)) {
    for (const Tensor& tensor : watched_) before_.push_back(bytes_of(tensor));
  }

  void operator()(Action action, Location at = Location::current()) const {
    expect_error(fault_, prefix_, action, at);
    for (size_t i = 0; i < watched_.size(); ++i) {
      expect_true(bytes_of(watched_[i]) == before_[i], "every tensor is left as it was", at);
    }
  }

 private:
  Fault fault_;
  std::string prefix_;
  std::vector<Tensor> watched_;
  std::vector<Bytes> before_;
};

TEST_P(Errors, ABadIndexIsNamedByItsFirstPosition) {
  const Tensor x = counting({10});
  const Tensor out = filled({6}, 7);
  const Refusals refused(Fault::index, "gather: index[3] is 12, but axis 0 of x has size 10",
                         {x, out});
  for (const DType dtype : {DType::int8, DType::int32, DType::int64}) {
    refused([&] { gather(x, make(dtype, {6}, {0, -10, 9, 12, 10, -11}), {.out = out}); });
  }
  expect_vector(gather(x, ints({0, -10, 9, 2, 1, -1}), {.out = out}), {0, 0, 9, 2, 1, 9});
}

TEST_P(Errors, ABadIndexLateInAThreadedCallWritesNothing) {
  const ThreadCount threads(5);
  Values ids(300'000, 1);
  ids[200'001] = 4;
  ids[200'002] = ids.back() = -9;
  const Tensor index = ints(ids);
  const Tensor x = counting({4, 2});
  const Tensor rows = filled({300'000, 2}, 7);
  Refusals(Fault::index, "gather: index[200001] is 4",
           {rows})([&] { gather(x, index, {.out = rows}); });
  for (const Reduce reduce : {Reduce::assign, Reduce::sum, Reduce::max}) {
    Refusals(Fault::index, "scatter: index[200001] is 4",
             {x})([&] { scatter(x, index, rows, {.reduce = reduce, .out = x}); });
  }
  Refusals(Fault::index, "segment_reduce: ids[200001] is 4",
           {x})([&] { segment_reduce(rows, index, {.size = 4, .out = x}); });
  expect_tensor(gather(x, ints({3})), {1, 2}, {6, 7});
}

TEST_P(Errors, EveryIndexedOperatorChecksBothEnds) {
  const Tensor x = counting({3});
  const Tensor pair = floats({8, 9});
  const Tensor out = filled({3}, 7);
  const auto refused = [&](const char* prefix) {
    return Refusals(Fault::index, prefix, {x, pair, out});
  };
  for (const Value bad : {3.0L, -4.0L, 0x1p32L, 0x1p63L - 1, -0x1p63L}) {
    const Tensor index = ints({0, bad});
    const Tensor column = ints({2, 1}, {0, bad});
    refused("gather:")([&] { gather(x, index, {.out = pair}); });
    refused("gather_nd:")([&] { gather_nd(x, column, {.out = pair}); });
    refused("take_along_axis:")([&] { take_along_axis(x, index, 0, {.out = pair}); });
    for (const Tensor& target : {x, out}) {
      for (const Reduce reduce : {Reduce::assign, Reduce::sum, Reduce::mean, Reduce::min}) {
        const PutOptions options{.reduce = reduce, .include_self = false, .out = target};
        refused("scatter:")([&] { scatter(x, index, pair, {.reduce = reduce, .out = target}); });
        refused("scatter_nd:")([&] { scatter_nd(x, column, pair, options); });
        refused("put_along_axis:")([&] { put_along_axis(x, index, pair, 0, options); });
      }
    }
  }
  // In range as a flat offset, but not on its own axis.
  refused("gather_nd:")([&] { gather_nd(counting({3, 2}), ints({0, 2})); });
  refused("gather:")([&] { gather(counting({0}), ints({0})); });
  expect_vector(scatter(x, ints({0, -1}), pair, {.out = x}), {8, 1, 9});
}

TEST_P(Errors, IdsAndEdgesDoNotWrap) {
  const Tensor good = ints({0, 1});
  const Tensor out = filled({3}, 7);
  for (const Value value : {-1.0L, 3.0L, 0x1p32L}) {
    const Tensor bad = ints({0, value});
    Refusals(Fault::index, "segment_reduce:", {out})(
        [&] { segment_reduce(floats({1, 2}), bad, {.size = 3, .out = out}); });
    expect_error(Fault::index, "Groups", [&] { Groups(bad, {.size = 3}); });
    const Refusals refused(Fault::index, "Graph");
    refused([&] { Graph(bad, good, 3); });
    refused([&] { Graph(good, bad, 3); });
    refused([&] { Graph::from_csr(ints({0, 2}), bad, 3); });
  }
  expect_error(Fault::index, "Groups", [&] { Groups(ints({0, -1})); });
}

TEST_P(Errors, ADeferredErrorIsRaisedOnce) {
  expect_error(Fault::index, "gather:", [&] {
    gather(counting({3}), ints({3}), {.out_of_range = OutOfRange::defer});
    if (!device().is_cpu()) check_errors();
  });
  EXPECT_NO_THROW(check_errors());
}

TEST_P(Errors, Gathers) {
  const Tensor x = counting({3, 4});
  const Tensor index = ints({0, 1});
  const Refusals bad_value(Fault::value, "gather:");
  bad_value([&] { gather(x, index, {.axis = 2}); });
  bad_value([&] { gather(x, index, {.axis = -3}); });
  bad_value([&] { gather({}, index); });
  bad_value([&] { gather(x, Tensor()); });
  bad_value([&] { gather(x, filled(Shape(kMaxRank, 1), 0, DType::int64)); });
  for (const DType dtype : {kFloat, DType::boolean}) {
    const Tensor wrong = filled({1, 1}, 0, dtype);
    expect_error(Fault::type, "gather:", [&] { gather(x, wrong); });
    expect_error(Fault::type, "gather_nd:", [&] { gather_nd(x, wrong); });
    expect_error(Fault::type, "take_along_axis:", [&] { take_along_axis(x, wrong, 0); });
  }
  // Either the plan's size is at fault or its id is.
  expect_error(Fault::any, "gather:", [&] { gather(x, Groups(ints({0, 3}))); });

  const Refusals bad_nd(Fault::value, "gather_nd:");
  bad_nd([&] { gather_nd(x, ints({0, 0, 0})); });
  bad_nd([&] { gather_nd(x, ints({}, {0})); });
  bad_nd([&] { gather_nd(x, ints({2, 1}, {0, 0}), {.batch_dims = 1}); });
  bad_nd([&] { gather_nd(x, index, {.batch_dims = 3}); });
  const Refusals bad_take(Fault::value, "take_along_axis:");
  bad_take([&] { take_along_axis(x, index, 0); });
  bad_take([&] { take_along_axis(x, ints({1, 2}, {0, 0}), 0); });
  bad_take([&] { take_along_axis(x, ints({1, 1}, {0}), 2); });
}

TEST_P(Errors, Scatters) {
  const Tensor x = counting({3, 2});
  const Tensor index = ints({0, 1});
  const Tensor updates = counting({2, 2});
  const Refusals bad_value(Fault::value, "scatter:", {x});
  bad_value([&] { scatter(x, index, counting({3, 2}), {.out = x}); });
  bad_value([&] { scatter(x, index, updates, {.axis = 2, .out = x}); });
  for (const Reduce reduce : {Reduce::logsumexp, Reduce::argmax, static_cast<Reduce>(99)}) {
    bad_value([&] { scatter(x, index, updates, {.reduce = reduce, .out = x}); });
  }
  const Refusals bad_type(Fault::type, "scatter:", {x});
  bad_type([&] { scatter(x, index, counting({2, 2}, DType::float64), {.out = x}); });
  bad_type([&] { scatter(x, floats({0, 1}), updates, {.out = x}); });
  bad_type([&] { scatter(index, index, index, {.reduce = Reduce::mean}); });
  const Tensor bytes = counting({2}, DType::int8);
  bad_type([&] { scatter(bytes, index, bytes, {.reduce = Reduce::sum}); });
  expect_error(Fault::value, "scatter_nd:", [&] { scatter_nd(x, ints({0}), counting({3})); });
  expect_error(Fault::value, "put_along_axis:", [&] { put_along_axis(x, index, updates, 0); });
}

TEST_P(Errors, SlicesAndPadding) {
  const Tensor x = counting({3, 4});
  const Refusals bad_slice(Fault::value, "slice:");
  bad_slice([&] { slice(x, {2}, {0}, {1}); });
  bad_slice([&] { slice(x, {0, -2}, {0, 0}, {1, 1}); });
  bad_slice([&] { slice(x, {0, 1}, {0}, {1, 1}); });
  bad_slice([&] { slice(x, {0}, {0}, {1}, {.steps = {0}}); });
  bad_slice([&] { slice(x, {0}, {0}, {1}, {.steps = {1, 1}}); });
  bad_slice([&] { slice(x, {0}, {0}, {2}, {.decrease_axes = {0}}); });
  expect_error(Fault::value, "slice_view:", [&] { slice_view(x, {0}, {0}, {1}, {0}); });
  Refusals(Fault::value, "slice_assign:", {x})(
      [&] { slice_assign(x, counting({3}), {0}, {0}, {1}, {.out = x}); });
  Refusals(Fault::type,
           "slice_assign:", {x})([&] { slice_assign(x, ints({1}), {0}, {0}, {1}, {.out = x}); });

  const Refusals bad_pad(Fault::value, "pad:");
  bad_pad([&] { pad(x, {{1, 1}}); });
  bad_pad([&] { pad(x, {{0, 0}, {-1, 1}}); });
  bad_pad([&] { pad(x, {{0, 0}, {INT64_MAX, INT64_MAX}}); });
  for (const Scalar value : {Scalar(0.5), Scalar(300), Scalar(kNan)}) {
    bad_pad([&] { pad(counting({2}, DType::int8), {{1, 1}}, {.value = value}); });
  }
}

TEST_P(Errors, DenseReductions) {
  const Tensor x = counting({3, 0});
  expect_error(Fault::value, "sum:", [&] { sum(x, {.axis = 2}); });
  expect_error(Fault::value, "mean:", [&] { mean(x, {.axis = {1, -1}}); });
  expect_error(Fault::value, "prod:", [&] { prod(x, {.axis = -3}); });
  expect_error(Fault::value, "all:", [&] { all(x, {.axis = INT64_MAX}); });
  expect_error(Fault::value, "any:", [&] { any(x, {.axis = INT64_MIN}); });
  expect_error(Fault::value, "max:", [&] { max(x); });
  expect_error(Fault::value, "min:", [&] { min(x, {.axis = 1}); });
  expect_error(Fault::value, "argmax:", [&] { argmax(x); });
  expect_error(Fault::value, "argmin:", [&] { argmin(x, {.axis = 1}); });
  expect_error(Fault::value, "argmax:", [&] { argmax(counting({3}), {.axis = 1}); });
  expect_error(Fault::type, "logsumexp:", [&] { logsumexp(ints({1})); });
  expect_error(Fault::type, "sum:", [&] { sum(x, {.dtype = DType::int64}); });
}

TEST_P(Errors, GroupedReductions) {
  const Tensor x = counting({2});
  const Tensor ids = ints({0, 1});
  const Refusals bad_value(Fault::value, "segment_reduce:");
  bad_value([&] { segment_reduce(x, ints({0})); });
  bad_value([&] { segment_reduce(x, ints({2, 1}, {0, 1})); });
  bad_value([&] { segment_reduce(x, ids, {.reduce = Reduce::assign}); });
  bad_value([&] { segment_reduce(x, ids, {.size = -1}); });
  bad_value([&] { segment_reduce(x, ids, {.axis = 1}); });
  bad_value([&] { segment_reduce(ids, ids, {.fill = 0.5}); });
  const Refusals bad_type(Fault::type, "segment_reduce:");
  bad_type([&] { segment_reduce(x, x); });
  bad_type([&] { segment_reduce(ids, ids, {.reduce = Reduce::mean, .dtype = DType::int64}); });
  bad_type([&] { segment_reduce(ids, ids, {.reduce = Reduce::logsumexp}); });
  bad_type([&] { segment_reduce(counting({2}, DType::uint8), ids, {.reduce = Reduce::max}); });

  const Graph graph(ids, ids, 2);
  const Refusals bad_aggregate(Fault::value, "aggregate:");
  bad_aggregate([&] { aggregate(counting({3}), graph); });
  bad_aggregate([&] { aggregate(counting({}), graph); });
  bad_aggregate([&] { aggregate(x, graph, {.reduce = Reduce::assign}); });
  bad_aggregate([&] { aggregate(x, graph, {.weight = counting({3})}); });
  expect_error(Fault::type, "aggregate:", [&] {
    aggregate(x, graph, {.weight = counting({2}, DType::float64)});
  });
}

TEST_P(Errors, Plans) {
  const Tensor ids = ints({0, 1});
  const Refusals bad_groups(Fault::value, "Groups");
  bad_groups([&] { Groups(ints({1, 1}, {0})); });
  bad_groups([&] { Groups(ids, {.size = -1}); });
  const Refusals bad_graph(Fault::value, "Graph");
  bad_graph([&] { Graph(ids, ints({0}), 2); });
  bad_graph([&] { Graph(ids, ids, -1); });
  for (const Values& offsets : {Values{}, Values{1, 2}, Values{0, 3, 2}, Values{0, -1, 2}}) {
    bad_groups([&] { Groups::from_offsets(ints(offsets)); });
    bad_graph([&] { Graph::from_csr(ints(offsets), ids, 2); });
    bad_graph([&] {
      Graph::from_csr(ints(offsets), ids, 2, {OutOfRange::skip});
      check_errors();  // such a call does not wait for a GPU
    });
  }
  bad_graph([&] { Graph::from_csr(ints({0, 1}), ids, 2); });
  bad_graph([&] { Graph::from_csr(ints({0, 3}), ids, 2); });
  expect_error(Fault::type, "Groups", [&] { Groups(floats({0})); });
  expect_error(Fault::type, "Groups", [&] { Groups::from_offsets(floats({0})); });
  expect_error(Fault::type, "Graph", [&] { Graph(ids, floats({0, 1}), 2); });
}

TEST_P(Errors, ArithmeticAndViews) {
  const Tensor x = counting({2, 3});
  const Tensor y = counting({3, 2});
  const Tensor whole = counting({2, 2}, DType::int32);
  const Refusals bad_addmm(Fault::value, "addmm:");
  bad_addmm([&] { addmm({}, x, x); });
  bad_addmm([&] { addmm({}, counting({3}), y); });
  bad_addmm([&] { addmm(counting({3}), x, y); });
  bad_addmm([&] { addmm(counting({2, 2, 2}), x, y); });
  const Refusals bad_addmm_type(Fault::type, "addmm:");
  bad_addmm_type([&] { addmm({}, whole, whole); });
  bad_addmm_type([&] { addmm(whole, x, y); });
  bad_addmm_type([&] { addmm({}, x, counting({3, 2}, DType::float64)); });

  expect_error(Fault::value, "add:", [&] { add(x, y); });
  expect_error(Fault::type, "mul:", [&] { mul(whole, counting({2})); });
  expect_error(Fault::type, "div:", [&] { div(whole, whole); });
  expect_error(Fault::type, "exp:", [&] { exp(whole); });
  expect_error(Fault::type, "where:", [&] { where(x, x, x); });

  const Refusals bad_reshape(Fault::value, "reshape:");
  for (const Dims& shape : {Dims{5}, Dims{-1, -1}, Dims{-1, 4}, Dims{-2, -3}, Dims{0, -1}}) {
    bad_reshape([&] { reshape(x, shape); });
  }
  for (const Dims& axes : {Dims{0}, Dims{0, 0}, Dims{0, 2}}) {
    expect_error(Fault::value, "permute:", [&] { permute(x, axes); });
  }
  expect_error(Fault::value, "transpose:", [&] { transpose(x, 0, 2); });
  expect_error(Fault::value, "broadcast_to:", [&] { broadcast_to(x, {2, 4}); });
  expect_error(Fault::value, "broadcast_to:", [&] { broadcast_to(x, {3}); });
}

}  // namespace
}  // namespace oarlock::test
