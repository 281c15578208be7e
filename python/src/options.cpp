#include "options.h"

#include "core/fail.h"
#include "dispatch/checks.h"
#include "framework.h"
#include "plans/out_of_range.h"

namespace oarlock::python {
namespace {

[[noreturn]] void refuse_type(ArgumentName place, const char* wanted, nb::handle object) {
  PyErr_Clear();
  Framework::of(object);  // which refuses another compiler's placeholder, and names the compiler
  fail<TypeError>(place.name, "{} must be {}, but it is a {}", place.argument, wanted,
                  nb::inst_name(object).c_str());
}

nb::object items_of(ArgumentName place, nb::handle object) {
  nb::object items = nb::steal(PySequence_Tuple(object.ptr()));
  if (!items.is_valid()) refuse_type(place, "a sequence of integers", object);
  return items;
}

std::optional<size_t> find_name(ArgumentName place, nb::handle object,
                                std::span<const char* const> names) {
  if (!nb::isinstance<nb::str>(object)) refuse_type(place, "a string", object);
  for (size_t i = 0; i < names.size(); ++i) {
    if (PyUnicode_CompareWithASCIIString(object.ptr(), names[i]) == 0) return i;
  }
  return std::nullopt;
}

size_t choice_from(ArgumentName place, nb::handle object, std::span<const char* const> names) {
  if (const auto found = find_name(place, object, names)) return *found;
  std::string known;
  for (const char* name : names) known += formatted("{}{}", known.empty() ? "" : ", ", name);
  fail<ValueError>(place.name, "{} must be one of {}, but it is {}", place.argument, known,
                   nb::repr(object).c_str());
}

}  // namespace

int64_t integer_from(ArgumentName place, nb::handle object) {
  const int64_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) refuse_type(place, "an integer", object);
  return value;
}

std::optional<int64_t> optional_integer_from(ArgumentName place, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(integer_from(place, object));
}

Dims integers_from(ArgumentName place, nb::handle object, const std::function<int64_t(int)>& open) {
  if (object.is_none()) return {};
  if (PySequence_Check(object.ptr()) == 0) return {integer_from(place, object)};
  const nb::object items = items_of(place, object);
  if (nb::len(items) > kMaxRank) {
    fail<ValueError>(place.name, "{} has {} entries, but there can be at most {} axes",
                     place.argument, nb::len(items), kMaxRank);
  }
  Dims values;
  for (const nb::handle item : nb::borrow<nb::tuple>(items)) {
    values.push_back(item.is_none() && open ? open(values.size()) : integer_from(place, item));
  }
  return values;
}

std::vector<std::pair<int64_t, int64_t>> pairs_from(ArgumentName place, nb::handle object) {
  std::vector<std::pair<int64_t, int64_t>> pairs;
  const nb::object items = items_of(place, object);
  for (const nb::handle item : nb::borrow<nb::tuple>(items)) {
    const Dims pair = integers_from(place, item);
    if (pair.size() != 2) {
      fail<ValueError>(place.name, "{}[{}] must be a (before, after) pair, but it is {}",
                       place.argument, pairs.size(), pair);
    }
    pairs.emplace_back(pair[0], pair[1]);
  }
  return pairs;
}

bool flag_from(nb::handle object) {
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

void require_constant(ArgumentName place, nb::handle object, int depth) {
  if (PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr())) return;
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    if (depth > kMaxRank) return;  // the conversion refuses it
    for (const nb::handle item : object) require_constant(place, item, depth + 1);
  } else if (const Framework* framework = Framework::of(object);
             framework != nullptr && framework != &Framework::numpy()) {
    hooks().attr("require_constant")(place.name, place.argument, object);
  }
}

Scalar number_from(ArgumentName place, nb::handle object) {
  require_constant(place, object);
  if (!nb::isinstance<nb::float_>(object)) {
    const int64_t integer = PyNumber_AsSsize_t(object.ptr(), PyExc_OverflowError);
    if (PyErr_Occurred() == nullptr) return integer;
    PyErr_Clear();
  }
  const double real = PyFloat_AsDouble(object.ptr());
  if (real == -1 && PyErr_Occurred() != nullptr) refuse_type(place, "a number", object);
  return real;
}

DType dtype_from(const char* name, nb::handle object) {
  const nb::str text(hooks().attr("dtype_name")(object));
  const std::optional<DType> dtype = dtype_named(text.c_str());
  if (!dtype) fail<TypeError>(name, "dtype is the unsupported type {}", text.c_str());
  return *dtype;
}

Reduce reduce_from(const char* name, nb::handle object, std::span<const Reduce> allowed) {
  if (const auto found = find_name({name, "reduce"}, object, kReduceNames))
    return static_cast<Reduce>(*found);
  ops::refuse_reduce(name, nb::repr(object).c_str(), allowed);
}

Combine combine_from(const char* name, nb::handle object) {
  static constexpr const char* kNames[] = {"mul", "add"};
  return static_cast<Combine>(choice_from({name, "combine"}, object, kNames));
}

OutOfRange out_of_range_from(const char* name, nb::handle object) {
  return static_cast<OutOfRange>(
      choice_from({name, "out_of_range"}, object, ops::kOutOfRangeNames));
}

}  // namespace oarlock::python
