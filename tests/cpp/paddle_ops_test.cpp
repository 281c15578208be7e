// What only C++ can show of `run_op`: devices, contexts and the tape. Python tests its values.

#include "oarlock/paddle_ops.h"

#include "support.h"

namespace oarlock::test {
namespace {

using paddle_ops::Attributes;
using paddle_ops::run_op;
using paddle_ops::Slots;

OARLOCK_SUITE_ON_EVERY_DEVICE(PaddleOps);

TEST_P(PaddleOps, BoundsMayBeOnTheDeviceOrOnTheHost) {
  Slots inputs{{"Input", counting({2, 3})},
               {"StartsTensor", ints({1, 0})},
               {"EndsTensorList", Tensor::from<int32_t>({3})},
               {"EndsTensorList", ints({1})}};
  const Attributes attrs{{"axes", {1, 0}}, {"decrease_axis", {0}}};
  expect_vector(run_op("slice", inputs, attrs).named("Out").tensor, {1, 2});
  inputs.push_back({"Out@GRAD", floats({4, 8})});
  expect_tensor(run_op("slice_grad", inputs, attrs)[0].tensor, {2, 3}, {0, 4, 8, 0, 0, 0});
}

TEST_P(PaddleOps, TakesATypeByNameAndAttributesThatChangeNothing) {
  const Attributes attrs{{"out_dtype", "int32"}, {"use_mkldnn", true}, {"op_device", ""}};
  const Tensor total = run_op("reduce_sum", {{"X", floats({1.5, 2.5})}}, attrs)[0].tensor;
  EXPECT_EQ(total.dtype(), DType::int32);
  expect_tensor(total, {}, {3});
}

TEST_P(PaddleOps, PoolsAndDifferentiates) {
  const auto expect_pool = [&](const char* kind, const Values& out, const Values& gradient) {
    Slots inputs{{"X", floats({1, 4, 4, 3, 7}), {{0, 4, 4, 5}}}};
    const Attributes attrs{{"pooltype", kind}, {"pad_value", 9}};
    expect_vector(run_op("sequence_pool", inputs, attrs)[0].tensor, out);
    inputs.push_back({"Out@GRAD", floats({4, 16, 8})});
    expect_vector(run_op("sequence_pool_grad", inputs, attrs)[0].tensor, gradient);
  };
  expect_pool("AVERAGE", {3, 9, 7}, {1, 1, 1, 1, 8});
  expect_pool("SQRT", {6, 9, 7}, {2, 2, 2, 2, 8});
  expect_pool("MAX", {4, 9, 7}, {0, 2, 2, 0, 8});
  expect_pool("LAST", {3, 9, 7}, {0, 0, 0, 4, 8});
}

TEST_P(PaddleOps, OneBadBufferLeavesTheOthersUnwritten) {
  const Slots pooled{{"X", floats({1, 4, 3}), {{0, 2, 3}}}};
  const Tensor places = filled({2}, 7, DType::int32);
  expect_error(Fault::value, "sequence_pool:", [&] {
    run_op("sequence_pool", pooled, {{"pooltype", "MAX"}},
           {{"MaxIndex", places}, {"Out", filled({3}, 0)}});
  });
  expect_vector(places, {7, 7});

  const Slots scattered{{"Ids", ints({0, 1})}, {"Out@GRAD", floats({1, 2})}};
  const Tensor updates = filled({2}, 7);
  expect_error(Fault::value, "scatter_grad:", [&] {
    run_op("scatter_grad", scattered, {},
           {{"X@GRAD", broadcast_to(filled({1}, 0), {2})}, {"Updates@GRAD", updates}});
  });
  expect_vector(updates, {7, 7});
}

TEST_P(PaddleOps, EachGradientInABufferIsTheTapes) {
  const auto expect_same = [&](const std::string& type, Slots inputs, const Attributes& attrs) {
    SCOPED_TRACE(type);
    const paddle_ops::Slot last = inputs.back();  // the slot whose gradient is wanted
    Tensor expected;
    {
      const Tape tape;
      const Tensor out = run_op(type, inputs, attrs)[0].tensor;
      inputs.push_back({"Out@GRAD", reshape(counting({out.numel()}) + 1, out.shape())});
      expected = grad({out}, {last.tensor}, {{inputs.back().tensor}})[0];
    }
    const Tensor buffer = Tensor::full(expected.shape(), -1, DType::float32, {device()});
    run_op(type + "_grad", inputs, attrs, {{last.name + "@GRAD", buffer}});
    expect_true(buffer.to_vector<float>() == expected.to_vector<float>(), "equal gradients");
  };
  const Tensor x = counting({3, 2});
  const Tensor rows = counting({2, 2});
  const Tensor index = ints({2, 1}, {2, 2});
  expect_same("gather", {{"Index", index}, {"X", x}}, {});
  expect_same("gather_nd", {{"Index", index}, {"X", x}}, {});
  expect_same("scatter", {{"Ids", index}, {"X", x}, {"Updates", rows}}, {});
  expect_same("scatter_nd_add", {{"Index", index}, {"Updates", rows}, {"X", x}}, {});
  expect_same("strided_slice", {{"Input", x}},
              {{"axes", {0}}, {"starts", {2}}, {"ends", {-9}}, {"strides", {-2}}});
  expect_same("pad", {{"X", x}}, {{"paddings", {1, 0, 0, 2}}});
  expect_same("addmm", {{"Input", x}, {"X", x}, {"Y", rows}}, {{"Alpha", 0.5}});
  for (const char* type :
       {"reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod"}) {
    expect_same(type, {{"X", x}}, {});
  }
}

TEST_P(PaddleOps, ATapeRecordsBothDirections) {
  const Tensor x = floats({2, 3, 5});
  const Tape tape;
  const Tensor product = run_op("reduce_prod", {{"X", x}})[0].tensor;
  expect_vector(grad({product}, {x})[0], {15, 10, 6});
  const Tensor slope =
      run_op("reduce_prod_grad", {{"X", x}, {"Out@GRAD", filled({}, 1)}})[0].tensor;
  expect_vector(grad({sum(slope)}, {x})[0], {8, 7, 5});
}

TEST(PaddleOpsMemory, AGradientMakesNothingButWhatIsWanted) {
  const Tensor table = Tensor::zeros({4096, 4}, DType::float32);
  const Tensor square = Tensor::zeros({4, 4}, DType::float32);
  const Tensor ids = Tensor::from<int64_t>({0, 1, 1, 9});
  const auto bytes_for = [](const char* type, const Slots& inputs, const paddle_ops::Slot& output) {
    CountingAllocator allocator;
    run_op(type, inputs, {}, {output}, {.allocator = &allocator});
    return allocator.total_bytes.load();
  };
  const int64_t whole = table.numel() * size_of(table.dtype());
  const Slots gathered{{"X", table}, {"Index", ids}, {"Out@GRAD", square}};
  const Slots scattered{{"X", table}, {"Ids", ids}, {"Updates", square}, {"Out@GRAD", table}};
  const Slots multiplied{{"Input", table}, {"X", table}, {"Y", square}, {"Out@GRAD", table}};
  expect_true(bytes_for("gather_grad", gathered, {"X@GRAD"}) / whole == 1, "one table");
  expect_true(bytes_for("gather_grad", gathered, {"X@GRAD", table}) < 1024, "no staging");
  expect_true(bytes_for("scatter_grad", scattered, {"X@GRAD", table}) < 1024, "in place");
  expect_true(bytes_for("addmm_grad", multiplied, {"Y@GRAD"}) < 1024, "no Out, no other gradient");
}

}  // namespace
}  // namespace oarlock::test
