#include "attributes.h"

#include "ops/checks.h"
#include "options.h"

namespace oarlock::python {
namespace {

using namespace ops;

constexpr const char* kName = "attributes";

// clang-format off
void each_field(Typing& a, auto f) { f("dtype", a.dtype); }
void each_field(Constant& a, auto f) { f("value", a.value), f("dtype", a.dtype); }
void each_field(Moving& a, auto f) { f("from", a.from), f("to", a.to); }
void each_field(Dims& a, auto f) { f("dims", a); }
void each_field(Scanning& a, auto f) { f("axes", a.axes), f("first", a.first), f("reverse", a.reverse); }
void each_field(Padding& a, auto f) { f("before", a.before), f("after", a.after), f("value", a.value); }
void each_field(Scaling& a, auto f) { f("beta", a.beta), f("alpha", a.alpha); }
// clang-format on
void each_field(Aggregating& a, auto f) {
  f("reduce", a.reduce), f("combine", a.combine), f("fill", a.fill), f("dtype", a.dtype);
  f("shared_axes", a.shared_axes), f("keepdims", a.keepdims);
}
void each_field(Reducing& a, auto f) {
  f("reduce", a.kind), f("axes", a.axes), f("keepdims", a.keepdims), f("dtype", a.dtype);
}
void each_field(Indexing& a, auto f) {
  f("form", a.form), f("axis", a.axis), f("wrap", a.wrap), f("skip", a.skip), f("reduce", a.reduce);
  f("include_self", a.include_self), f("size", a.size), f("fill", a.fill), f("dtype", a.dtype);
  f("defer", a.defer);
}
void each_field(Region& a, auto f) {
  f("starts", a.starts), f("ends", a.ends), f("steps", a.steps), f("dropped_axes", a.dropped_axes);
}

template <class T>
nb::object to_python(const T& value) {
  if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return value ? to_python(*value) : nb::none();
  } else if constexpr (std::is_same_v<T, DType>) {
    return nb::str(name_of(value).data(), name_of(value).size());
  } else if constexpr (std::is_same_v<T, Reduce>) {
    return nb::str(kReduceNames[static_cast<int>(value)]);
  } else if constexpr (std::is_enum_v<T>) {
    return nb::int_(static_cast<int>(value));
  } else if constexpr (std::is_same_v<T, Device>) {
    return nb::str(value.name().c_str());
  } else if constexpr (std::is_same_v<T, Scalar>) {
    return value.is_integer() ? nb::cast(value.integer()) : nb::cast(value.real());
  } else if constexpr (std::is_same_v<T, Dims>) {
    nb::list list;
    for (const int64_t entry : value) list.append(entry);
    return list;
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
    return reduce_from(kName, object, ops::kSegmentReduces);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(nb::cast<int>(object));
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

template <size_t kKind = 0>
Attributes alternative(size_t kind) {
  if constexpr (kKind + 1 < std::variant_size_v<Attributes>) {
    if (kind != kKind) return alternative<kKind + 1>(kind);
  }
  return Attributes(std::in_place_index<kKind>);
}

}  // namespace

nb::dict attributes_to_dict(Attributes attributes) {
  nb::dict fields;
  fields["kind"] = attributes.index();
  const auto write = [&](const char* field, const auto& value) {
    fields[field] = to_python(value);
  };
  std::visit([&](auto& each) { each_field(each, write); }, attributes);
  return fields;
}

Attributes attributes_from_dict(const nb::dict& fields) {
  Attributes attributes = alternative(nb::cast<size_t>(fields["kind"]));
  const auto read = [&]<class T>(const char* field, T& value) {
    value = from_python<T>(field, fields[field]);
  };
  std::visit([&](auto& each) { each_field(each, read); }, attributes);
  return attributes;
}

}  // namespace oarlock::python
