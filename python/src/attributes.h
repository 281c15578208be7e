#pragma once

#include "arrays.h"
#include "ops/attributes.h"

namespace oarlock::python {

/// The fields by name, and under "kind" which alternative they are. JSON can hold it.
nb::dict attributes_to_dict(ops::Attributes attributes);
ops::Attributes attributes_from_dict(const nb::dict& fields);

}  // namespace oarlock::python
