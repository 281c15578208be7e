#pragma once

// What the GoogleTest files share. The checks are plain functions, not macros or templates,
// because those are most of a test file's compile time.

#include <gtest/gtest.h>

#include <atomic>
#include <string>
#include <vector>

#include "oarlock/oarlock.h"
#include "placement.h"

namespace oarlock::test {

/// As `std::source_location`, which clang has only from version 15.
struct Location {
  const char* file;
  int line;
  static Location current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

using Values = std::vector<Value>;

/// A callable that is borrowed for one call.
class Action {
 public:
  template <class F>
  Action(const F& f) : f_(&f), call_([](const void* p) { (*static_cast<const F*>(p))(); }) {}
  void operator()() const { call_(f_); }

 private:
  const void* f_;
  void (*call_)(const void*);
};

void expect_true(bool condition, const std::string& claim, Location at = Location::current());

/// Exact, after rounding `values` to the tensor's type. NaN equals NaN.
void expect_tensor(const Tensor& actual, const Shape& shape, const Values& values,
                   Location at = Location::current());
void expect_vector(const Tensor& actual, const Values& values, Location at = Location::current());
void expect_close(const Tensor& actual, const Array& expected, double tolerance,
                  Location at = Location::current());

enum class Fault { index, value, type, memory, any };

/// `action` must throw that kind of `Error`, with a message that starts with `prefix`.
void expect_error(Fault fault, const std::string& prefix, Action action,
                  Location at = Location::current());

/// A fixture that runs once for each of `devices()`, and makes tensors there.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  Device device() const { return Device(GetParam()); }
  Tensor make(DType dtype, const Shape& shape, const Values& values) const;
  Tensor floats(const Values& values) const;
  Tensor floats(const Shape& shape, const Values& values) const;
  Tensor ints(const Values& values) const;
  Tensor ints(const Shape& shape, const Values& values) const;
  Tensor filled(const Shape& shape, Scalar value, DType dtype = DType::float32) const;
  /// 0, 1, 2 and so on.
  Tensor counting(const Shape& shape, DType dtype = DType::float32) const;
};

std::vector<std::string> device_names();
std::string device_label(const testing::TestParamInfo<std::string>& info);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define OARLOCK_SUITE_ON_EVERY_DEVICE(Suite) \
  using Suite = OnDevice;                    \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(device_names()), device_label)
// NOLINTEND(bugprone-macro-parentheses)

/// Sets the number of threads while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int before_ = num_threads();
};

/// Host memory, counted. It refuses every call after the first `calls_allowed`.
class CountingAllocator : public Allocator {
 public:
  void* allocate(size_t bytes, Device, const Stream&) override;
  void deallocate(void* buffer, size_t bytes, Device) noexcept override;

  int64_t calls_allowed = INT64_MAX;
  std::atomic<int64_t> calls = 0;
  std::atomic<int64_t> live_bytes = 0;
  std::atomic<int64_t> total_bytes = 0;
};

/// Runs `action` once with each of `simd_targets()`.
void on_every_simd_target(Action action);

}  // namespace oarlock::test
