#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "oarlock/tensor.h"

// Between Python arrays and tensors, with no copy.
namespace oarlock::python {

namespace nb = nanobind;

/// The function and the argument that an error message names.
struct ArgumentName {
  const char* name;
  const char* argument;
};

/// A tensor over an array's memory, valid while the array and `keep_alive` live.
struct Borrowed {
  Tensor tensor;
  nb::object keep_alive;
  /// uint16, uint32 and uint64 come as the signed type of their size.
  bool is_unsigned = false;
};

/// The tuple of `item(0)`, `item(1)` and so on.
nb::tuple tuple_of(int size, const auto& item) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(size));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < size; ++i) PyTuple_SetItem(tuple.ptr(), i, nb::cast(item(i)).release().ptr());
  return tuple;
}

/// `oarlock._hooks`, which registers itself on import: the Python code that this module calls.
nb::handle hooks();

std::optional<DType> dtype_named(std::string_view name);
Dims shape_of(ArgumentName place, const int64_t* extents, int64_t rank);

// numpy_arrays.cpp

void import_numpy();
bool is_numpy_bool(nb::handle object);
/// Also takes lists and numbers. It copies only what the kernels cannot read, such as swapped
/// bytes, and then the tensor is read-only.
Borrowed from_numpy(ArgumentName place, nb::handle object);
nb::object to_numpy(const Tensor& x);

// dlpack_arrays.cpp

/// A type's table of C functions, which is much quicker than `__dlpack__`; null if it has none.
const void* exchange_table_of(nb::handle type);
/// With `shares_stream`, the array will be read on the stream that is current for its producer.
Borrowed from_dlpack(ArgumentName place, nb::handle object, const void* exchange_table,
                     bool shares_stream = false);
nb::object to_framework_array(const Tensor& x, const void* exchange_table);
/// An object with `__dlpack__`, for a framework's `from_dlpack`.
nb::object to_dlpack_source(const Tensor& x);
void bind_dlpack_source(nb::module_& module);

}  // namespace oarlock::python
