#include <cstring>

#include "core/dlpack.h"
#include "core/layout.h"
#include "oarlock/paddle_ops_c.h"
#include "oarlock/runtime.h"
#include "paddle_ops/request.h"

namespace oarlock::paddle_ops {
namespace {

// The layout of DLPack's DLTensor and DLManagedTensor, which no version has changed. Stating it
// here lets the library build with no dlpack.h.

struct DlpackTensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct DlpackManaged {
  DlpackTensor tensor;
  void* owner;
  void (*deleter)(DLManagedTensor*);
};

using enum dlpack::DeviceType;

/// Of fixed size, so that reporting an error cannot fail.
thread_local char last_error[1024];

template <class T>
T* non_null(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail<ValueError>(kRunOp, "{} is null", what);
  return pointer;
}

template <class T>
std::span<T> span_of(T* first, size_t count, std::string_view what) {
  return {count > 0 ? non_null(first, what) : first, count};
}

std::vector<int64_t> vector_of(const OarlockOpIntegers& integers, std::string_view what) {
  const auto values = span_of(integers.values, integers.count, what);
  return {values.begin(), values.end()};
}

Device device_of(const char* name, const DlpackTensor& x) {
  if (x.device_type == kCpu || x.device_type == kCudaHost) return {};
  if (x.device_type == kCuda) return dlpack::cuda_device(x.device_id);
  const std::vector<Device> known = devices();
  if (x.device_type != kExtension || x.device_id < 0 || x.device_id >= std::ssize(known)) {
    fail<ValueError>(kRunOp,
                     "{} is on a device that no loaded back end has (DLPack type {}, id {})", name,
                     x.device_type, x.device_id);
  }
  return known[x.device_id];
}

DType type_of(const char* name, const DlpackTensor& x) {
  if (const auto dtype = dlpack::type_of(x.type_code, x.bits, x.lanes)) return *dtype;
  fail<TypeError>(kRunOp, "{} has an unsupported type (DLPack code {}, {} bits, {} lanes)", name,
                  int{x.type_code}, int{x.bits}, x.lanes);
}

DlpackTensor read_dlpack(const void* dl_tensor) {
  DlpackTensor x;
  std::memcpy(&x, dl_tensor, sizeof x);
  return x;
}

Tensor borrow(const char* name, const void* dl_tensor) {
  if (dl_tensor == nullptr) return {};
  const DlpackTensor x = read_dlpack(dl_tensor);
  if (x.rank < 0 || x.rank > kMaxRank) {
    fail<ValueError>(kRunOp, "{} has {} axes, but the most is {}", name, x.rank, kMaxRank);
  }
  const DType dtype = type_of(name, x);
  const Dims shape = span_of(x.shape, x.rank, "the shape of a tensor");
  WrapOptions options{.device = device_of(name, x)};
  if (x.strides != nullptr) options.strides = std::span(x.strides, x.rank);
  // Only a host address may be moved; a device's handle is opaque.
  if (options.device.is_cpu() && x.data != nullptr) {
    return Tensor::wrap(static_cast<char*>(x.data) + x.byte_offset, dtype, shape, options);
  }
  const auto offset = static_cast<int64_t>(x.byte_offset);
  if (offset % size_of(dtype) != 0) {
    fail<ValueError>(kRunOp, "{} starts at byte {}, in the middle of an element", name, offset);
  }
  const Tensor whole = Tensor::wrap(x.data, dtype, shape, options);
  return restride(whole, shape, whole.strides(), offset / size_of(dtype));
}

Slot slot_of(const OarlockOpInput& input) {
  Slot slot{non_null(input.name, "the name of an input"), borrow(input.name, input.tensor)};
  for (const OarlockOpIntegers& level : span_of(input.lod.levels, input.lod.count, "a LoD")) {
    slot.lod.push_back(vector_of(level, "a level of a LoD"));
  }
  return slot;
}

Attribute attribute_of(const OarlockOpAttribute& given) {
  const char* name = non_null(given.name, "the name of an attribute");
  switch (given.kind) {
    case OARLOCK_OP_INTEGER:
      return {name, given.integer};
    case OARLOCK_OP_REAL:
      return {name, given.real};
    case OARLOCK_OP_INTEGERS:
      return {name, vector_of(given.integers, name)};
    case OARLOCK_OP_TEXT:
      return {name, non_null(given.text, name)};
    default:
      fail<ValueError>(kRunOp, "{} is of the unknown kind {}", name, given.kind);
  }
}

/// A result that belongs to the caller until it calls the deleter.
struct ExportedSlot {
  /// `model` says how the caller names the device.
  ExportedSlot(Slot given, const DlpackTensor& model) : slot(std::move(given)) {
    const Tensor& x = slot.tensor;
    const bool is_cpu = x.device().is_cpu();
    managed = {{.data = is_cpu ? x.data() : TensorAccess::storage(x).buffer,
                .device_type = is_cpu ? kCpu : model.device_type,
                .device_id = is_cpu ? 0 : model.device_id,
                .rank = x.rank(),
                .type_code = dlpack::code_of(x.dtype()),
                .bits = static_cast<uint8_t>(8 * size_of(x.dtype())),
                .lanes = 1,
                .shape = x.shape().begin(),
                .strides = x.strides().begin(),
                .byte_offset = static_cast<uint64_t>(is_cpu ? 0 : TensorAccess::byte_offset(x))},
               this,
               [](DLManagedTensor* self) {
                 delete static_cast<ExportedSlot*>(reinterpret_cast<DlpackManaged*>(self)->owner);
               }};
    for (const auto& offsets : slot.lod) levels.push_back({offsets.data(), offsets.size()});
  }

  Slot slot;
  std::vector<OarlockOpIntegers> levels;
  DlpackManaged managed;
};

void run(const char* type, std::span<const OarlockOpInput> inputs,
         std::span<const OarlockOpAttribute> attrs, std::span<OarlockOpOutput> outputs,
         void* stream) {
  Slots given;
  Device device;
  DlpackTensor model{};
  for (const OarlockOpInput& input : inputs) {
    const Tensor& x = given.emplace_back(slot_of(input)).tensor;
    if (x.device().is_cpu()) continue;  // bounds may be there, wherever the data is
    device = x.device();
    model = read_dlpack(input.tensor);
  }
  Attributes attributes;
  for (const OarlockOpAttribute& attribute : attrs) attributes.push_back(attribute_of(attribute));
  Slots wanted;
  for (const OarlockOpOutput& output : outputs) {
    wanted.push_back(
        {non_null(output.name, "the name of an output"), borrow(output.name, output.buffer)});
  }
  const Context context{.stream = stream != nullptr ? Stream::borrow(device, stream) : Stream()};

  std::vector<std::unique_ptr<ExportedSlot>> exported;
  for (Slot& result : run_op(type, given, attributes, std::move(wanted), context)) {
    exported.push_back(std::make_unique<ExportedSlot>(std::move(result), model));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    ExportedSlot* result = exported[i].release();
    outputs[i].result = reinterpret_cast<DLManagedTensor*>(&result->managed);
    outputs[i].lod = {result->levels.data(), result->levels.size()};
  }
}

OarlockOpStatus report(OarlockOpStatus status, std::string_view message) noexcept {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

}  // namespace
}  // namespace oarlock::paddle_ops

OarlockOpStatus oarlock_run_op(const char* type, const OarlockOpInput* inputs, size_t input_count,
                               const OarlockOpAttribute* attrs, size_t attr_count,
                               OarlockOpOutput* outputs, size_t output_count, void* stream) {
  using namespace oarlock;
  using namespace oarlock::paddle_ops;
  try {
    const auto wanted = span_of(outputs, output_count, "outputs");
    for (OarlockOpOutput& output : wanted) output = {output.name, output.buffer, nullptr, {}};
    run(non_null(type, "type"), span_of(inputs, input_count, "inputs"),
        span_of(attrs, attr_count, "attrs"), wanted, stream);
    return report(OARLOCK_OP_OK, "");
  } catch (const IndexError& error) {
    return report(OARLOCK_OP_INDEX_ERROR, error.what());
  } catch (const ValueError& error) {
    return report(OARLOCK_OP_VALUE_ERROR, error.what());
  } catch (const TypeError& error) {
    return report(OARLOCK_OP_TYPE_ERROR, error.what());
  } catch (const MemoryError& error) {
    return report(OARLOCK_OP_MEMORY_ERROR, error.what());
  } catch (const DeviceError& error) {
    return report(OARLOCK_OP_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return report(OARLOCK_OP_MEMORY_ERROR, "run_op: the host is out of memory");
  } catch (const std::exception& error) {
    return report(OARLOCK_OP_OTHER_ERROR, error.what());
  } catch (...) {
    return report(OARLOCK_OP_OTHER_ERROR, "run_op: an unknown exception was thrown");
  }
}

const char* oarlock_op_error(void) { return oarlock::paddle_ops::last_error; }
