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

  Borrowed borrow(Place place, nb::handle array) const;
  nb::object give(const Tensor& x) const;
  Route route(std::span<PyObject*> arrays) const;
  /// Unlike `route`, it ignores what only watches a call, such as a profiler.
  Route plain_route(nb::handle array) const;
  /// Follows the framework's thread count, and borrows its threads, so that they do not compete.
  Context context() const;
  /// On a GPU, it also follows the framework's stream, allocator and precision.
  Context context(Device device) const;
  /// Waits for a GPU if the framework names no stream, and so cannot order our work with its own.
  void hand_back(Device device) const;

  nb::handle adapter;

 private:
  explicit Framework(nb::handle adapter);

  bool names_streams() const;
  Stream current_stream(Device device) const;

  nb::handle route_;
  nb::handle thread_count_;
  nb::handle current_stream_;
  nb::handle allows_tf32_;
  const void* exchange_table_ = nullptr;
  Allocator* allocator_ = nullptr;
  bool lends_threads_ = false;
};

/// `check_errors` for the default streams, and for the current ones of frameworks that used a GPU.
void check_errors_of_frameworks();

/// From now on, no framework's thread count is followed.
void use_own_thread_count(int count);

}  // namespace oarlock::python
