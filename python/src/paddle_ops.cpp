#include "oarlock/paddle_ops.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/fail.h"
#include "framework.h"
#include "gil.h"
#include "options.h"
#include "paddle_ops/request.h"

namespace oarlock::python {
namespace {

using paddle_ops::Attribute;
using paddle_ops::LoD;
using paddle_ops::Slot;
using paddle_ops::Slots;

const char* text_from(ArgumentName place, nb::handle object) {
  const char* text =
      PyUnicode_Check(object.ptr()) ? PyUnicode_AsUTF8AndSize(object.ptr(), nullptr) : nullptr;
  if (text == nullptr) {
    PyErr_Clear();
    fail<TypeError>(place.name, "{} must be a string, but it is {}", place.argument,
                    nb::repr(object).c_str());
  }
  return text;
}

/// A copy, since converting an entry can run Python code that changes the sequence.
nb::tuple items_of(ArgumentName place, nb::handle object, const char* wanted) {
  PyObject* items = PyUnicode_Check(object.ptr()) ? nullptr : PySequence_Tuple(object.ptr());
  if (items == nullptr) {
    PyErr_Clear();
    fail<TypeError>(place.name, "{} must be {}, but it is a {}", place.argument, wanted,
                    nb::inst_name(object).c_str());
  }
  return nb::steal<nb::tuple>(items);
}

bool is_mapping(nb::handle object) {
  return PyDict_Check(object.ptr()) || (!PyList_Check(object.ptr()) && nb::hasattr(object, "keys"));
}

nb::dict dict_of(ArgumentName place, nb::handle object) {
  if (PyDict_Check(object.ptr())) return nb::borrow<nb::dict>(object);
  if (!is_mapping(object)) {
    fail<TypeError>(place.name, "{} must be a mapping, but it is a {}", place.argument,
                    nb::inst_name(object).c_str());
  }
  nb::dict copy;
  copy.update(object);
  return copy;
}

std::vector<int64_t> integer_list_from(ArgumentName place, nb::handle object) {
  if (Framework::of(object) == &Framework::numpy()) {  // far quicker than entry by entry
    const Borrowed array = from_numpy(place, object);
    const DType dtype = array.tensor.dtype();
    if (array.tensor.rank() == 1 && !is_float(dtype) && !array.is_unsigned) {
      return array.tensor.to_vector<int64_t>();
    }
  }
  const nb::tuple items = items_of(place, object, "a list of integers");
  std::vector<int64_t> values;
  values.reserve(items.size());
  for (const nb::handle item : items) values.push_back(integer_from(place, item));
  return values;
}

LoD lod_from(ArgumentName place, nb::handle object) {
  const std::string whole = std::string("the LoD of ") + place.argument;
  const std::string part = "a level of " + whole;
  LoD lod;
  for (const nb::handle level : items_of({place.name, whole.c_str()}, object, "a list of lists")) {
    lod.push_back(integer_list_from({place.name, part.c_str()}, level));
  }
  return lod;
}

Attribute attribute_from(ArgumentName place, nb::handle value) {
  if (PyUnicode_Check(value.ptr())) return {place.argument, text_from(place, value)};
  // Paddle's types convert to integers, but not to the codes that its operators take.
  if (std::string_view(place.argument).ends_with("_dtype") && !PyLong_CheckExact(value.ptr())) {
    const nb::object type = hooks().attr("dtype_or_code")(value);
    if (PyUnicode_Check(type.ptr())) return {place.argument, text_from(place, type)};
    return {place.argument, number_from(place, type)};
  }
  if (PySequence_Check(value.ptr()) != 0) {
    if (PySequence_Size(value.ptr()) >= 0) return {place.argument, integer_list_from(place, value)};
    PyErr_Clear();  // an array of rank 0
  }
  // NumPy's bool is no integer to Python.
  if (is_numpy_bool(value)) return {place.argument, flag_from(value)};
  return {place.argument, number_from(place, value)};
}

/// NumPy's arrays may fill such a slot beside those of any framework.
bool holds_indices(std::string_view slot) {
  return slot == "Index" || slot == "Ids" || slot == "Axis" || slot.contains("Tensor");
}

/// The slots of one call from Python.
class SlotCall {
 public:
  SlotCall(const char* type, nb::handle lod_tensor) : type_(type), lod_tensor_(lod_tensor) {}

  void read_inputs(nb::handle inputs) {
    const nb::dict given = dict_of({type_, "inputs"}, inputs);
    inputs_.reserve(given.size());
    keep_alive_.reserve(2 * given.size() + 2);
    for (const auto [key, value] : given) {
      const char* name = text_from({type_, "a slot's name"}, key);
      if (value.is_none() || !std::string_view(name).ends_with("TensorList")) {
        inputs_.push_back(slot_from(name, value));
        continue;
      }
      inputs_.push_back({name});  // so that the name of an empty list is checked too
      for (const nb::handle entry : items_of({type_, name}, value, "a list of arrays")) {
        if (entry.is_none()) fail<TypeError>(type_, "{} must not hold None", name);
        inputs_.push_back(slot_from(name, entry));
      }
    }
  }

  void read_outputs(nb::handle outputs) {
    if (outputs.is_none()) return;
    Slots wanted;
    const auto want = [&](nb::handle key, nb::handle value) {
      const char* name = text_from({type_, "a slot's name"}, key);
      const nb::handle buffer = array_in(value);
      if (!buffer.is_none() && Framework::of(buffer) == nullptr) {
        fail<TypeError>(type_, "the buffer of {} must be an array, but it is a {}", name,
                        nb::inst_name(buffer).c_str());
      }
      wanted.push_back(slot_from(name, buffer));
      buffers_.push_back(buffer);
    };
    if (is_mapping(outputs)) {
      for (const auto [key, value] : dict_of({type_, "outputs"}, outputs)) want(key, value);
    } else {
      for (const nb::handle key : items_of({type_, "outputs"}, outputs, "a list or a mapping")) {
        want(key, nb::none());
      }
    }
    outputs_ = std::move(wanted);
  }

  nb::dict run(const paddle_ops::Attributes& attributes) const {
    const Framework& framework = framework_ != nullptr ? *framework_ : Framework::numpy();
    Device device;
    for (const Slot& input : inputs_) {
      if (input.tensor.defined() && device.is_cpu()) device = input.tensor.device();
    }
    const Context context = framework.context(device);
    const Slots results = [&] {
      const GilRelease no_gil;
      return paddle_ops::run_op(type_, inputs_, attributes, outputs_, context);
    }();
    if (!device.is_cpu()) framework.synchronize_if_no_stream(device);
    nb::dict named;
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, tensor, lod] = results[i];
      const bool has_buffer = i < buffers_.size() && !buffers_[i].is_none();
      if (has_buffer) framework.adapter.attr("mark_written")(buffers_[i]);
      const nb::object array = has_buffer ? nb::borrow(buffers_[i]) : framework.to_array(tensor);
      named[name.c_str()] = lod.empty() ? array : lod_tensor_(array, lod);
    }
    return named;
  }

 private:
  bool has_lod(nb::handle value) const { return value.type().is(lod_tensor_); }
  nb::handle array_in(nb::handle value) const {
    return has_lod(value) ? PyTuple_GetItem(value.ptr(), 0) : value;
  }

  Slot slot_from(const char* name, nb::handle value) {
    if (value.is_none()) return {name};
    const ArgumentName place{type_, name};
    const nb::handle array = array_in(value);
    const Framework* framework = Framework::of(array);
    if (framework == nullptr) {
      require_constant(place, array);
    } else if (framework != &Framework::numpy() || !holds_indices(name)) {
      check_array(place, *framework, array);
    }
    Borrowed borrowed =
        framework != nullptr ? framework->borrow(place, array) : from_numpy(place, array);
    if (borrowed.is_unsigned) {
      fail<TypeError>(type_, "{} has the unsupported type u{}", name, borrowed.tensor.dtype());
    }
    // Another thread may empty the caller's dictionary while this one runs without the GIL.
    keep_alive_.push_back(nb::borrow(array));
    keep_alive_.push_back(std::move(borrowed.keep_alive));
    return {name, std::move(borrowed.tensor),
            has_lod(value) ? lod_from(place, PyTuple_GetItem(value.ptr(), 1)) : LoD()};
  }

  void check_array(ArgumentName place, const Framework& framework, nb::handle array) {
    if (framework_ != nullptr && framework_ != &framework) {
      fail<TypeError>(
          type_, "the arrays must come from one framework, but {} is a {}, unlike those before it",
          place.argument, nb::inst_name(array).c_str());
    }
    framework_ = &framework;
    PyObject* object = array.ptr();
    Route route = framework.route({&object, 1});
    if (route == Route::delegated) route = framework.plain_route(array);
    if (route == Route::recorded) {
      fail<ValueError>(type_,
                       "{} needs a gradient, but run_op records none: detach it or call under "
                       "no_grad, and run the _grad type",
                       place.argument);
    }
    if (route == Route::delegated) {
      fail<TypeError>(type_, "{} must be a plain tensor, outside any transform", place.argument);
    }
  }

  const char* type_;
  nb::handle lod_tensor_;
  const Framework* framework_ = nullptr;
  std::vector<nb::object> keep_alive_;
  Slots inputs_;
  paddle_ops::Outputs outputs_;
  /// One for each wanted output.
  std::vector<nb::handle> buffers_;
};

/// `lod_tensor` is the class of the pair `(array, lod)`.
nb::dict run_op(nb::handle type, nb::handle inputs, nb::handle attrs, nb::handle outputs,
                nb::handle lod_tensor) {
  const char* name = text_from({"run_op", "type"}, type);
  SlotCall call(name, lod_tensor);
  call.read_inputs(inputs);
  call.read_outputs(outputs);
  paddle_ops::Attributes attributes;
  if (!attrs.is_none()) {
    const nb::dict given = dict_of({name, "attrs"}, attrs);
    attributes.reserve(given.size());
    for (const auto [key, value] : given) {
      const char* attribute = text_from({name, "an attribute's name"}, key);
      // Some of these are lists of strings, which an `Attribute` cannot hold.
      if (paddle_ops::is_ignored_attribute(attribute)) continue;
      attributes.push_back(attribute_from({name, attribute}, value));
    }
  }
  return call.run(attributes);
}

}  // namespace

void bind_paddle_ops(nb::module_& module) {
  module.def("run_op", [](const nb::args& given) {
    return or_by_parts("run_op", given,
                       [&] { return run_op(given[0], given[1], given[2], given[3], given[4]); });
  });
}

}  // namespace oarlock::python
