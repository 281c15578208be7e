#pragma once

#include <utility>
#include <vector>

#include "arrays.h"
#include "oarlock/segments.h"

// The arguments that are not arrays, with errors that name them.
namespace oarlock::python {

/// Values past int64 saturate.
int64_t integer_from(ArgumentName place, nb::handle object);
std::optional<int64_t> optional_integer_from(ArgumentName place, nb::handle object);
/// From a sequence of integers, or one. `None` gives an empty list, and as an entry `open(i)`.
Dims integers_from(ArgumentName place, nb::handle object,
                   const std::function<int64_t(int)>& open = {});
std::vector<std::pair<int64_t, int64_t>> pairs_from(ArgumentName place, nb::handle object);
bool flag_from(nb::handle object);
/// Refuses a tensor whose gradient would be lost, given as a number or inside a list.
void require_constant(ArgumentName place, nb::handle object, int depth = 0);
Scalar number_from(ArgumentName place, nb::handle object);
DType dtype_from(const char* name, nb::handle object);
/// For a name that it does not know, the error lists those that are `allowed`.
Reduce reduce_from(const char* name, nb::handle object, std::span<const Reduce> allowed);
Combine combine_from(const char* name, nb::handle object);
OutOfRange out_of_range_from(const char* name, nb::handle object);

}  // namespace oarlock::python
