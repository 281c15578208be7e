#include "support.h"

#include <algorithm>
#include <cstdlib>

#include "oracle.h"

namespace oarlock::test {
namespace {

void fail(const std::string& text, Location at) { ADD_FAILURE_AT(at.file, at.line) << text; }

bool is_kind(const Error& error, Fault fault) {
  switch (fault) {
    case Fault::index:
      return dynamic_cast<const IndexError*>(&error) != nullptr;
    case Fault::value:
      return dynamic_cast<const ValueError*>(&error) != nullptr;
    case Fault::type:
      return dynamic_cast<const TypeError*>(&error) != nullptr;
    case Fault::memory:
      return dynamic_cast<const MemoryError*>(&error) != nullptr;
    default:
      return true;
  }
}

}  // namespace

void expect_true(bool condition, const std::string& claim, Location at) {
  if (!condition) fail("It is not true that " + claim, at);
}

void expect_close(const Tensor& actual, const Array& expected, double tolerance, Location at) {
  if (!actual.defined()) return fail("The tensor is undefined", at);
  if (shape_of(actual) != expected.shape) {
    return fail("The shape is " + text_of(shape_of(actual)) + ", not " + text_of(expected.shape),
                at);
  }
  const std::string mismatch =
      find_mismatch(bytes_of(actual), {{actual.dtype(), expected.shape, expected.values},
                                       std::vector<double>(expected.values.size(), tolerance)});
  if (!mismatch.empty()) fail(text_of(actual.dtype()) + " " + mismatch, at);
}

void expect_tensor(const Tensor& actual, const Shape& shape, const Values& values, Location at) {
  expect_close(actual, {DType::float64, shape, values}, 0, at);
}

void expect_vector(const Tensor& actual, const Values& values, Location at) {
  expect_tensor(actual, {std::ssize(values)}, values, at);
}

void expect_error(Fault fault, const std::string& prefix, Action action, Location at) {
  try {
    action();
    fail("Nothing was thrown", at);
  } catch (const Error& error) {
    const std::string message = error.what();
    if (!is_kind(error, fault)) fail("The wrong kind of error was thrown: " + message, at);
    if (!message.starts_with(prefix)) {
      fail("'" + message + "' must start with '" + prefix + "'", at);
    }
  } catch (const std::exception& error) {
    fail(std::string("This is not an oarlock::Error: ") + error.what(), at);
  }
}

Tensor OnDevice::make(DType dtype, const Shape& shape, const Values& values) const {
  if (count_of(shape) != std::ssize(values)) throw std::logic_error("values do not fill the shape");
  Array array{dtype, shape, values};
  for (Value& value : array.values) value = round_to(value, dtype);
  return tensor_of(array, device());
}

Tensor OnDevice::floats(const Values& values) const { return floats({std::ssize(values)}, values); }

Tensor OnDevice::floats(const Shape& shape, const Values& values) const {
  return make(DType::float32, shape, values);
}

Tensor OnDevice::ints(const Values& values) const { return ints({std::ssize(values)}, values); }

Tensor OnDevice::ints(const Shape& shape, const Values& values) const {
  return make(DType::int64, shape, values);
}

Tensor OnDevice::filled(const Shape& shape, Scalar value, DType dtype) const {
  return Tensor::full(shape, value, dtype, {.device = device()});
}

Tensor OnDevice::counting(const Shape& shape, DType dtype) const {
  const Places numbers = broadcast_places(shape, shape);
  return make(dtype, shape, {numbers.begin(), numbers.end()});
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const Device device : devices()) names.push_back(device.name());
  return names;
}

std::string device_label(const testing::TestParamInfo<std::string>& info) {
  std::string label = info.param;
  std::replace(label.begin(), label.end(), ':', '_');
  return label;
}

void* CountingAllocator::allocate(size_t bytes, Device, const Stream&) {
  if (calls++ >= calls_allowed) return nullptr;
  live_bytes += bytes;
  total_bytes += bytes;
  return std::aligned_alloc(64, bytes / 64 * 64 + 64);
}

void CountingAllocator::deallocate(void* buffer, size_t bytes, Device) noexcept {
  live_bytes -= bytes;
  std::free(buffer);
}

void on_every_simd_target(Action action) {
  const std::vector<std::string> targets = simd_targets();
  for (const std::string& target : targets) {
    SCOPED_TRACE(target);
    set_simd_target(target);
    EXPECT_NO_THROW(action());
  }
  set_simd_target(targets.front());
}

}  // namespace oarlock::test
