#include <utility>

#include "arrays.h"
#include "core/fail.h"
#include "core/layout.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace oarlock::python {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> element_type(PyArrayObject* array) {
  const PyArray_Descr* type = PyArray_DESCR(array);
  const int64_t size = PyArray_ITEMSIZE(array);
  if (PyTypeNum_ISUSERDEF(type->type_num)) {
    const nb::str name = nb::type_name(reinterpret_cast<PyObject*>(type->typeobj));
    if (std::string_view(name.c_str()).ends_with("bfloat16")) return DType::bfloat16;
  } else if (type->kind == 'f' && size <= 8) {
    return size == 4 ? DType::float32 : size == 8 ? DType::float64 : DType::float16;
  } else if (type->kind == 'i' || type->kind == 'u') {
    if (size == 1) return type->kind == 'i' ? DType::int8 : DType::uint8;
    return size == 8 ? DType::int64 : size == 4 ? DType::int32 : DType::int16;
  } else if (type->kind == 'b') {
    return DType::boolean;
  }
  return std::nullopt;
}

bool is_readable(PyArrayObject* array) {
  int64_t steps = 0;
  for (int i = 0; i < PyArray_NDIM(array); ++i) {
    if (PyArray_DIM(array, i) > 1) steps |= PyArray_STRIDE(array, i);
  }
  return PyArray_ISNOTSWAPPED(array) && (steps & (PyArray_ITEMSIZE(array) - 1)) == 0;
}

PyArray_Descr* new_descriptor(DType dtype) {
  constexpr int kNumbers[] = {NPY_BOOL,  NPY_INT8, NPY_UINT8, NPY_INT16,   NPY_INT32,
                              NPY_INT64, NPY_HALF, 0,         NPY_FLOAT32, NPY_FLOAT64};
  if (dtype != DType::bfloat16) return PyArray_DescrFromType(kNumbers[std::to_underlying(dtype)]);
  const nb::object type = nb::module_::import_("ml_dtypes").attr("bfloat16");
  return PyArray_DescrFromTypeObject(type.ptr());
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name) {
  for (int i = 0; i < std::ssize(kDTypeTraits); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Dims shape_of(ArgumentName place, const int64_t* extents, int64_t rank) {
  if (rank > kMaxRank) {
    fail<ValueError>(place.name, "{} has {} axes, but the most is {}", place.argument, rank,
                     kMaxRank);
  }
  return std::span(extents, rank);
}

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy_bool(nb::handle object) { return PyArray_IsScalar(object.ptr(), Bool); }

Borrowed from_numpy(ArgumentName place, nb::handle object) {
  nb::object keep_alive = nb::borrow(object);
  if (!PyArray_Check(object.ptr())) {
    keep_alive = nb::steal(PyArray_FromAny(object.ptr(), nullptr, 0, 0, 0, nullptr));
    if (!keep_alive.is_valid()) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0 ||
          PyErr_ExceptionMatches(PyExc_MemoryError) != 0) {
        throw nb::python_error();  // such as Ctrl-C, which is no fault of the argument
      }
      const nb::python_error cause;
      fail<ValueError>(place.name, "{} is not an array: {}", place.argument,
                       nb::str(cause.value()).c_str());
    }
  }
  const std::optional<DType> dtype = element_type(as_array(keep_alive));
  if (!dtype) {
    const nb::str type = keep_alive.is(object) || PyArray_NDIM(as_array(keep_alive)) > 0
                             ? nb::str(nb::getattr(keep_alive, "dtype"))
                             : nb::inst_name(object);
    fail<TypeError>(place.name, "{} has the unsupported type {}", place.argument, type.c_str());
  }
  const bool is_unsigned =
      PyArray_DESCR(as_array(keep_alive))->kind == 'u' && dtype != DType::uint8;
  if (!is_readable(as_array(keep_alive))) {
    PyArray_Descr* native =
        PyArray_DescrNewByteorder(PyArray_DESCR(as_array(keep_alive)), NPY_NATIVE);
    keep_alive = checked(PyArray_FromArray(as_array(keep_alive), native, NPY_ARRAY_ENSURECOPY));
  }
  PyArrayObject* array = as_array(keep_alive);
  const Dims shape = shape_of(place, PyArray_DIMS(array), PyArray_NDIM(array));
  Dims strides = shape;
  for (int i = 0; i < shape.size(); ++i) strides[i] = PyArray_STRIDE(array, i) / size_of(*dtype);
  Tensor x = Tensor::wrap(PyArray_DATA(array), *dtype, shape, {.strides = strides});
  TensorAccess::storage(x).read_only = !keep_alive.is(object) || !PyArray_ISWRITEABLE(array);
  return {std::move(x), std::move(keep_alive), is_unsigned};
}

nb::object to_numpy(const Tensor& x) {
  Dims strides = x.strides();
  for (int i = 0; i < x.rank(); ++i) strides[i] *= size_of(x.dtype());
  PyArray_Descr* type = new_descriptor(x.dtype());
  if (type == nullptr) throw nb::python_error();
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, type, x.rank(), x.shape().begin(),
                                   strides.begin(), x.data(), NPY_ARRAY_WRITEABLE, nullptr));
  nb::capsule owner(new Tensor(x),
                    [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace oarlock::python
