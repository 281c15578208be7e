#pragma once

#include "arrays.h"

namespace oarlock::python {

/// What a call needs from its framework. `oarlock._adapter` has the same numbers, and explains
/// them.
enum class Route { direct, recorded, delegated };

/// The kind of array that a call takes and returns. Its adapter is written in Python.
class Framework {
 public:
  static const Framework& numpy();
  static const Framework& with(nb::handle adapter);
  /// Null for what belongs to none, such as a list or a number.
  static const Framework* of(nb::handle object);

  Borrowed borrow(ArgumentName place, nb::handle array) const;
  nb::object to_array(const Tensor& x) const;
  Route route(std::span<PyObject*> arrays) const;
  /// Unlike `route`, it ignores what only watches a call, such as a profiler.
  Route plain_route(nb::handle array) const;
  /// Uses the framework's thread count and OpenMP pool, so that two pools do not compete for cores.
  Context context() const;
  /// On a GPU, it also uses the framework's stream, allocator and precision.
  Context context(Device device) const;
  /// Waits for a GPU if the framework exposes no stream, and so cannot order our work with its own.
  void synchronize_if_no_stream(Device device) const;

  nb::handle adapter;

 private:
  explicit Framework(nb::handle adapter);

  bool exposes_streams() const;
  Stream current_stream(Device device) const;

  nb::handle route_;
  nb::handle thread_count_;
  nb::handle current_stream_;
  nb::handle allows_tf32_;
  const void* exchange_table_ = nullptr;
  Allocator* allocator_ = nullptr;
  bool has_openmp_ = false;
};

/// `check_errors` for the default streams, and for the current ones of frameworks that used a GPU.
void check_errors_of_frameworks();

/// Sets the thread count, which from now on overrides every framework's.
void use_own_thread_count(int count);

}  // namespace oarlock::python
