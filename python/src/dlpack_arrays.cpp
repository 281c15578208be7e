#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "core/dlpack.h"
#include "core/fail.h"
#include "core/layout.h"

namespace oarlock::python {
namespace {

constexpr const char* kVersionedName = "dltensor_versioned";
constexpr const char* kLegacyName = "dltensor";

Device device_of(ArgumentName place, DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  std::string reason;
  try {
    if (device.device_type == kDLCUDA) return dlpack::cuda_device(device.device_id);
  } catch (const ValueError& error) {
    reason = formatted("; {}", error.what());
  }
  fail<ValueError>(place.name,
                   "{} is on a device that no loaded back end has (DLPack device type {}){}",
                   place.argument, static_cast<int>(device.device_type), reason);
}

DLDevice dlpack_device(Device device) {
  if (!device.is_cpu() && !dlpack::is_cuda(device)) {
    fail<ValueError>("DLPack", "an array on {} cannot be exchanged", device.name());
  }
  return {device.is_cpu() ? kDLCPU : kDLCUDA, device.ordinal()};
}

Borrowed borrow(ArgumentName place, nb::handle object, const DLTensor& source, bool read_only,
                nb::object keep_alive) {
  WrapOptions options{.device = device_of(place, source.device)};
  const bool is_unsigned = source.dtype.code == kDLUInt && source.dtype.bits > 8;
  const std::optional<DType> dtype = dlpack::type_of(
      is_unsigned ? uint8_t{kDLInt} : source.dtype.code, source.dtype.bits, source.dtype.lanes);
  if (!dtype) {
    fail<TypeError>(place.name, "{} has the unsupported type {}", place.argument,
                    nb::str(nb::getattr(object, "dtype", nb::none())).c_str());
  }
  const Dims shape = shape_of(place, source.shape, source.ndim);
  if (source.data == nullptr && std::ranges::count(shape, 0) == 0) {
    fail<TypeError>(place.name, "{} is not a strided array in memory", place.argument);
  }
  char* first = static_cast<char*>(source.data) + source.byte_offset;
  if (!options.device.is_cpu() && reinterpret_cast<intptr_t>(first) % size_of(*dtype) != 0) {
    fail<ValueError>(place.name, "{} is not aligned to its elements, as it must be on {}",
                     place.argument, options.device.name());
  }
  if (source.strides != nullptr) options.strides = shape_of(place, source.strides, source.ndim);
  Tensor x = Tensor::wrap(first, *dtype, shape, std::move(options));
  TensorAccess::storage(x).read_only = read_only;
  return {std::move(x), std::move(keep_alive), is_unsigned};
}

nb::object request_capsule(nb::handle object, bool shares_stream) {
  nb::dict options;
  // Otherwise a producer on a GPU makes the default stream wait for its own.
  if (shares_stream) options["stream"] = -1;
  try {
    return object.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
        **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    // The protocol's way to find a producer older than 1.0.
    return object.attr("__dlpack__")(**options);
  }
}

template <class Managed>
Managed* manage(const Tensor& x) {
  struct Owner {
    Managed managed;
    Tensor tensor;
  };
  const DLDevice device = dlpack_device(x.device());
  // The storage of an empty tensor is on the host, wherever the tensor is.
  const bool has_address = x.numel() > 0 || x.device().is_cpu();
  char* buffer = static_cast<char*>(TensorAccess::storage(x).buffer);
  void* data = has_address ? buffer + TensorAccess::byte_offset(x) : nullptr;
  auto* owner = new Owner{{}, x};
  Managed& managed = owner->managed;
  managed.dl_tensor = {
      data,
      device,
      x.rank(),
      {dlpack::code_of(x.dtype()), static_cast<uint8_t>(8 * size_of(x.dtype())), 1},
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

/// The type of the tensor in a capsule that no one has consumed.
DLDataType& type_in(const nb::capsule& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0) {
    return static_cast<DLManagedTensorVersioned*>(capsule.data())->dl_tensor.dtype;
  }
  return static_cast<DLManagedTensor*>(capsule.data(kLegacyName))->dl_tensor.dtype;
}

/// A tensor for Python to export, or for a `DeviceArray` to hold. The latter bypasses DLPack, which
/// cannot name an OpenCL buffer's context.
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

Borrowed from_dlpack(ArgumentName place, nb::handle object, const void* exchange_table,
                     bool shares_stream) {
  if (const auto* table = static_cast<const DLPackExchangeAPI*>(exchange_table)) {
    DLTensor source;
    if (table->dltensor_from_py_object_no_sync(object.ptr(), &source) != 0) {
      const nb::python_error cause;
      const std::string text = nb::str(cause.value()).c_str();
      fail<TypeError>(place.name, "{} is not a strided array in memory: {}", place.argument,
                      text.substr(0, text.find('\n')));
    }
    return borrow(place, object, source, false, {});
  }
  if (nb::isinstance<DLPackSource>(object)) return {nb::inst_ptr<DLPackSource>(object)->tensor, {}};
  // Left unconsumed, the capsule frees its tensor when the keep_alive dies.
  const nb::object capsule = request_capsule(object, shares_stream);
  if (PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0) {
    const auto* managed =
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kVersionedName));
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      fail<TypeError>(place.name, "{} speaks DLPack {}", place.argument, managed->version.major);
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

nb::object to_framework_array(const Tensor& x, const void* exchange_table) {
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
  module.def("capsule_type", [](const nb::capsule& capsule) {
    const DLDataType type = type_in(capsule);
    return nb::make_tuple(type.code, type.bits * type.lanes);
  });
  module.def("set_capsule_type_code",
             [](const nb::capsule& capsule, uint8_t code) { type_in(capsule).code = code; });
  nb::class_<DLPackSource>(module, "DLPackSource")
      .def_prop_ro("device",
                   [](const DLPackSource& source) { return source.tensor.device().name(); })
      .def_prop_ro("dtype",
                   [](const DLPackSource& source) { return name_of(source.tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const DLPackSource& source) {
                     return std::vector(source.tensor.shape().begin(), source.tensor.shape().end());
                   })
      .def("__dlpack_device__",
           [](const DLPackSource& source) {
             const DLDevice device = dlpack_device(source.tensor.device());
             return nb::make_tuple(static_cast<int>(device.device_type), device.device_id);
           })
      .def("__dlpack__", [](const DLPackSource& source, const nb::kwargs& options) {
        const bool versioned = options.contains("max_version") && !options["max_version"].is_none();
        return versioned ? to_capsule<DLManagedTensorVersioned, kVersionedName>(source.tensor)
                         : to_capsule<DLManagedTensor, kLegacyName>(source.tensor);
      });
}

}  // namespace oarlock::python
