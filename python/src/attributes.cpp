#include "attributes.h"

#include "options.h"
#include "plans/out_of_range.h"

namespace oarlock::python {
namespace {

using namespace ops;

constexpr const char* kName = "attributes";

template <class T>
nb::object to_python(const T& value) {
  if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return value ? to_python(*value) : nb::none();
  } else if constexpr (std::is_same_v<T, DType>) {
    return nb::str(name_of(value).data(), name_of(value).size());
  } else if constexpr (std::is_same_v<T, Reduce>) {
    return nb::str(kReduceNames[static_cast<int>(value)]);
  } else if constexpr (std::is_same_v<T, OutOfRange>) {
    return nb::str(kOutOfRangeNames[static_cast<int>(value)]);
  } else if constexpr (std::is_same_v<T, Device>) {
    return nb::str(value.name().c_str());
  } else if constexpr (std::is_same_v<T, Scalar>) {
    return value.is_integer() ? nb::cast(value.integer()) : nb::cast(value.real());
  } else if constexpr (std::is_same_v<T, Dims>) {
    return list_of(value);
  } else {
    return nb::cast(value);
  }
}

template <class T>
T from_python(const char* field, nb::handle object) {
  if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return object.is_none() ? std::nullopt : dtype_named(nb::cast<const char*>(object));
  } else if constexpr (std::is_same_v<T, DType>) {
    return dtype_named(nb::cast<const char*>(object)).value();
  } else if constexpr (std::is_same_v<T, Reduce>) {
    return reduce_from(kName, object, {});
  } else if constexpr (std::is_same_v<T, OutOfRange>) {
    return out_of_range_from(kName, object);
  } else if constexpr (std::is_same_v<T, Device>) {
    return Device(nb::cast<const char*>(object));
  } else if constexpr (std::is_same_v<T, Scalar>) {
    return number_from({kName, field}, object);
  } else if constexpr (std::is_same_v<T, Dims>) {
    return integers_from({kName, field}, object);
  } else {
    return nb::cast<T>(object);
  }
}

}  // namespace

nb::dict attributes_to_dict(Attributes attributes) {
  nb::dict fields;
  attributes.for_each_field([&](const char* name, FieldPointer field) {
    fields[name] = std::visit([](const auto* value) { return to_python(*value); }, field);
  });
  return fields;
}

Attributes attributes_from_dict(const Operator& op, const nb::dict& fields) {
  Attributes attributes = op.attributes;
  attributes.for_each_field([&](const char* name, FieldPointer field) {
    const nb::handle given = PyDict_GetItemString(fields.ptr(), name);
    if (given.is_valid())
      std::visit([&]<class T>(T* value) { *value = from_python<T>(name, given); }, field);
  });
  return attributes;
}

nb::list list_of(const Dims& dims) {
  nb::list list;
  for (const int64_t entry : dims) list.append(entry);
  return list;
}

}  // namespace oarlock::python
