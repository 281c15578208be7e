// Loading plug-ins, and what the core does for a small one. The case list covers the values.

#include <atomic>
#include <cstdlib>
#include <thread>

#include "support.h"

namespace oarlock::test {
namespace {

const std::string kExample = BUILD_FOLDER "/examples/plugin/libnpu.so";
const std::string kFaulty = BUILD_FOLDER "/tests/cpp/libfaulty.so";

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

Device npu() { return load_backend(kExample).at(0); }

Tensor on(Device device, DType dtype, const Shape& shape, const Values& values) {
  return tensor_of({dtype, shape, values}, device);
}

void expect_refusal(const std::string& path, const std::string& cause) {
  expect_error(Fault::value, "load_backend: \"" + path + "\" " + cause,
               [&] { load_backend(path); });
}

TEST(Plugins, LoadOnceBesideOtherLoadsAndCalls) {
  std::atomic<int> right = 0;
  const auto work = [&] {
    right += static_cast<int>(sum(Tensor::full({100}, 2, DType::float32)).item() == 200);
    right += static_cast<int>(sum(Tensor::full({100}, 2, DType::float32, {npu()})).item() == 200);
  };
  {
    const std::jthread threads[] = {std::jthread(work), std::jthread(work), std::jthread(work)};
  }
  const std::vector<Device> found = devices();
  expect_true(right == 6, "every thread got its sums");
  expect_true(std::ranges::count(found, Device("npu:0")) == 1, "the device is listed once");
  expect_true(Device("npu") == npu(), "a back end's name stands for its first device");
  expect_error(Fault::value, "Device: there is no device \"npu:1\"", [] { Device("npu:1"); });
}

TEST(Plugins, ABadFileIsRefusedWithTheCause) {
  expect_refusal("libm.so.6", "names no folder");
  expect_refusal("./absent.so", "cannot be opened: No such file");
  expect_refusal(BUILD_FOLDER, "is not a file");
  expect_refusal(BUILD_FOLDER "/CMakeCache.txt", "cannot be loaded: ");
  expect_refusal(BUILD_FOLDER "/src/liboarlock.so", "is not a back end");
  npu();
  for (const auto& [fault, cause] :
       {std::pair{"no table", "is not a back end"},
        {"next major", "was built for version 2.2 of the back-end interface, but this library has"},
        {"bad name", "must name its back end"},
        {"taken name", "has the name npu"},
        {"empty slot", "leaves the slot gather empty"}}) {
    const Variable chosen("OARLOCK_TEST_FAULT", fault);
    expect_refusal(kFaulty, cause);
  }
}

TEST(Plugins, AVendorsCodeAndTextReachTheCaller) {
  const Tensor x = on(npu(), DType::float16, {2, 2}, {1, 2, 3, 4});
  const Tensor ids = on(npu(), DType::int32, {2}, {1, 1});
  const auto expect_failure = [&](const char* kernel, const std::string& name, Action action) {
    {
      const Variable failing("NPU_FAIL", kernel);
      expect_error(Fault::any,
                   name + ": npu:0 failed with code 507011: the compute core raised an exception",
                   action);
    }
    action();
    expect_vector(sum(x, {.axis = 0}), {4, 6});
  };
  expect_failure("allocate", "sum", [&] { sum(x); });
  expect_failure("upload", "from", [&] { Tensor::from<float>({1}, {}, {npu()}); });
  expect_failure("download", "to_vector", [&] { x.to_vector<float>(); });
  expect_failure("wait", "check_errors", [&] { check_errors(); });
  expect_failure("copy", "sum", [&] { sum(x); });
  expect_failure("map", "exp", [&] { exp(x); });
  expect_failure("reduce", "max", [&] { max(x); });
  expect_failure("gather", "gather", [&] { gather(x, ids); });
  expect_failure("scatter", "scatter", [&] { scatter(x, ids, x); });
  expect_failure("gemm", "addmm", [&] { addmm({}, x, x); });
  expect_error(Fault::memory, "empty: npu:0 has no room",
               [] { Tensor::empty({int64_t{1} << 60}, DType::uint8, {npu()}); });
}

TEST(Plugins, TheCallersStreamReachesTheDevice) {
  const Stream own = Stream::create(npu());
  const Tensor x = on(npu(), DType::float16, {3}, {1, 2, 3});
  const Tensor total = sum(x, {.context = {own}});
  own.synchronize();
  expect_tensor(total, {}, {6});
  static int not_a_stream = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the example's handles are inverted addresses
  void* foreign = reinterpret_cast<void*>(~reinterpret_cast<uintptr_t>(&not_a_stream));
  expect_error(Fault::any, "sum: npu:0 failed with code 107003",
               [&] { sum(x, {.context = {Stream::borrow(npu(), foreign)}}); });
}

TEST(Plugins, Float64IsNeverNarrowedAndFloat32NeverLeavesTheDevice) {
  expect_error(Fault::any, "from: npu:0 does not support float64 tensors",
               [] { Tensor::from<double>({1}, {}, {npu()}); });
  const Tensor x = on(npu(), DType::float32, {1, 2}, {0x1p30, 1});
  const int64_t before = host_fallbacks();
  expect_tensor(max(addmm({}, transpose(x), x * 2)), {}, {0x1p61});
  expect_true(host_fallbacks() == before, "float32 stayed on the device");
  expect_tensor(sum(x, {.dtype = DType::float64}), {}, {0x1p30 + 1});
  expect_true(host_fallbacks() == before + 1, "the CPU's help was counted");
}

TEST(Plugins, ABadIndexWritesNothingThroughTheRetries) {
  const Tensor x = on(npu(), DType::float16, {2, 2}, {1, 2, 3, 4});
  const Tensor ids = on(npu(), DType::int64, {2}, {0, 2});
  expect_error(Fault::index, "gather: index[1] is 2", [&] { gather(x, ids, {.axis = 1}); });
  expect_error(Fault::index, "scatter: index[1] is 2", [&] { scatter(x, ids, x * 2); });
  expect_error(Fault::index, "scatter: index[1] is 2", [&] { scatter(x, ids, x * 2, {.out = x}); });
  expect_tensor(x, {2, 2}, {1, 2, 3, 4});
}

/// The first and second gradients of a loss whose rules need masks, counts, scans and float64.
Array curvature(Device device) {
  const Tensor x = on(device, DType::float32, {3, 3}, {0.5, -1, 0, 0.25, 1, 1, -0.5, 0.75, 1});
  const Tensor ids = on(device, DType::int32, {3}, {2, 0, 2});
  const Graph graph(ids, on(device, DType::int32, {3}, {0, 0, 1}), 3);
  const Tape tape;
  Tensor loss = sum(prod(x, {.axis = 1}));
  for (const Tensor& y : {max(x, {.axis = 1}), logsumexp(x), mean(relu(x)), gather(x, ids),
                          scatter(x, ids, x * x), scatter(x, ids, x * x, {.reduce = Reduce::mean}),
                          segment_reduce(x, ids, {.reduce = Reduce::max}),
                          segment_reduce(x, ids, {.reduce = Reduce::logsumexp, .fill = 0}),
                          aggregate(x, graph, {.weight = sum(x, {.axis = 0})}),
                          addmm(x, x, transpose(x), {.beta = 0.5}), slice(x, {1}, {0}, {2})}) {
    loss = loss + sum(y * y);
  }
  const Tensor slope = grad({loss}, {x}, {.create_graph = true})[0];
  return array_of(slope + grad({sum(slope * x)}, {x})[0]);
}

TEST(Plugins, ASmallTableGetsFirstAndSecondGradients) {
  expect_close(tensor_of(curvature(npu())), curvature(Device()), 1e-3);
}

}  // namespace
}  // namespace oarlock::test
