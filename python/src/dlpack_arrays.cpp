#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "core/fail.h"
#include "core/layout.h"

namespace oarlock::python {
namespace {

constexpr const char* kVersionedName = "dltensor_versioned";
constexpr const char* kLegacyName = "dltensor";

/// In the order of `DType`.
constexpr uint8_t kTypeCodes[] = {kDLBool, kDLInt,   kDLUInt,   kDLInt,   kDLInt,
                                  kDLInt,  kDLFloat, kDLBfloat, kDLFloat, kDLFloat};

DLDataType dlpack_type(DType dtype) {
  return {kTypeCodes[static_cast<int>(dtype)], static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

Borrowed borrow(Place place, nb::handle object, const DLTensor& source, bool read_only,
                nb::object keeper) {
  if (source.device.device_type != kDLCPU && source.device.device_type != kDLCUDAHost) {
    fail<ValueError>(place.name, place.argument,
                     " is on a device that no loaded back end has (DLPack ", "device type ",
                     static_cast<int>(source.device.device_type), ')');
  }
  const bool is_unsigned = source.dtype.code == kDLUInt && source.dtype.bits > 8;
  const uint8_t code = is_unsigned ? uint8_t{kDLInt} : source.dtype.code;
  for (int i = static_cast<int>(DType::float64); i >= 0; --i) {
    const auto dtype = static_cast<DType>(i);
    if (code != kTypeCodes[i] || source.dtype.bits != 8 * size_of(dtype) ||
        source.dtype.lanes != 1) {
      continue;
    }
    WrapOptions options;
    const Dims shape = shape_of(place, source.shape, source.ndim);
    if (source.data == nullptr && std::ranges::count(shape, 0) == 0) {
      fail<TypeError>(place.name, place.argument, " is not a strided array in memory");
    }
    if (source.strides != nullptr) options.strides = shape_of(place, source.strides, source.ndim);
    Tensor x = Tensor::wrap(static_cast<char*>(source.data) + source.byte_offset, dtype, shape,
                            std::move(options));
    TensorAccess::storage(x).read_only = read_only;
    return {std::move(x), std::move(keeper), is_unsigned};
  }
  fail<TypeError>(place.name, place.argument, " has the unsupported type ",
                  nb::str(nb::getattr(object, "dtype", nb::none())).c_str());
}

nb::object request_capsule(nb::handle object) {
  try {
    return object.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")();  // the protocol's way to find a producer older than 1.0
  }
}

template <class Managed>
Managed* manage(const Tensor& x) {
  struct Owner {
    Managed managed;
    Tensor tensor;
  };
  void* data = x.data();
  auto* owner = new Owner{{}, x};
  Managed& managed = owner->managed;
  managed.dl_tensor = {data,
                       {kDLCPU, 0},
                       x.rank(),
                       dlpack_type(x.dtype()),
                       const_cast<int64_t*>(owner->tensor.shape().begin()),
                       const_cast<int64_t*>(owner->tensor.strides().begin()),
                       0};
  managed.manager_ctx = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Owner*>(self->manager_ctx); };
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  }
  return &managed;
}

template <class Managed, const char* const& kName>
nb::object to_capsule(const Tensor& x) {
  // A consumer renames the capsule when it takes the tensor over.
  return nb::steal(PyCapsule_New(manage<Managed>(x), kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    managed->deleter(managed);
  }));
}

/// Also what a `DeviceArray` holds. DLPack cannot name the context that a device's buffer is of.
struct DLPackSource {
  Tensor tensor;
};

}  // namespace

const void* exchange_table_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* header =
      static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return table != nullptr && table->dltensor_from_py_object_no_sync != nullptr ? table : nullptr;
}

Borrowed from_dlpack(Place place, nb::handle object, const void* exchange_table) {
  if (const auto* table = static_cast<const DLPackExchangeAPI*>(exchange_table)) {
    DLTensor source;
    if (table->dltensor_from_py_object_no_sync(object.ptr(), &source) != 0) {
      const nb::python_error cause;
      const std::string text = nb::str(cause.value()).c_str();
      fail<TypeError>(place.name, place.argument,
                      " is not a strided array in memory: ", text.substr(0, text.find('\n')));
    }
    return borrow(place, object, source, false, {});
  }
  if (nb::isinstance<DLPackSource>(object)) return {nb::inst_ptr<DLPackSource>(object)->tensor, {}};
  // Left unconsumed, the capsule frees its tensor when the keeper dies.
  const nb::object capsule = request_capsule(object);
  if (PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0) {
    const auto* managed =
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kVersionedName));
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      fail<TypeError>(place.name, place.argument, " speaks DLPack ", managed->version.major);
    }
    const bool read_only =
        (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
    return borrow(place, object, managed->dl_tensor, read_only, capsule);
  }
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kLegacyName));
  if (managed == nullptr) throw nb::python_error();
  // An old capsule cannot say whether its memory may be written.
  return borrow(place, object, managed->dl_tensor, true, capsule);
}

nb::object to_exchanged(const Tensor& x, const void* exchange_table) {
  void* object = nullptr;
  const auto* table = static_cast<const DLPackExchangeAPI*>(exchange_table);
  if (table->managed_tensor_to_py_object_no_sync(manage<DLManagedTensorVersioned>(x), &object) !=
      0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object to_dlpack_source(const Tensor& x) { return nb::cast(DLPackSource{x}); }

void bind_dlpack_source(nb::module_& module) {
  nb::class_<DLPackSource>(module, "DLPackSource")
      .def_prop_ro("device",
                   [](const DLPackSource& source) { return source.tensor.device().name(); })
      .def_prop_ro("dtype",
                   [](const DLPackSource& source) { return name_of(source.tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const DLPackSource& source) {
                     return std::vector(source.tensor.shape().begin(), source.tensor.shape().end());
                   })
      .def("__dlpack_device__", [](const DLPackSource&) { return nb::make_tuple(int{kDLCPU}, 0); })
      .def("__dlpack__", [](const DLPackSource& source, const nb::kwargs& options) {
        const bool versioned = options.contains("max_version") && !options["max_version"].is_none();
        return versioned ? to_capsule<DLManagedTensorVersioned, kVersionedName>(source.tensor)
                         : to_capsule<DLManagedTensor, kLegacyName>(source.tensor);
      });
}

}  // namespace oarlock::python
