#pragma once

#include "arrays.h"
#include "dispatch/operator.h"

namespace oarlock::python {

/// The fields by name. JSON can hold it.
nb::dict attributes_to_dict(ops::Attributes attributes);
/// A field that `fields` lacks keeps the value that it has in the operator's record.
ops::Attributes attributes_from_dict(const ops::Operator& op, const nb::dict& fields);

nb::list list_of(const Dims& dims);

}  // namespace oarlock::python
