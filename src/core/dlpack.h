#pragma once

#include <optional>
#include <utility>

#include "oarlock/device.h"
#include "oarlock/dtype.h"

// DLPack's numbers for types and devices, which let the library build with no dlpack.h.
namespace oarlock::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kExtension = 12 };
enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6 };

constexpr TypeCode code_of(DType dtype) {
  constexpr TypeCode kCodes[] = {kBool, kInt,   kUInt,   kInt,   kInt,
                                 kInt,  kFloat, kBFloat, kFloat, kFloat};
  return kCodes[std::to_underlying(dtype)];
}

constexpr std::optional<DType> type_of(uint8_t code, int bits, int lanes) {
  for (int i = static_cast<int>(DType::float64); i >= 0 && lanes == 1; --i) {
    const auto dtype = static_cast<DType>(i);
    if (code == code_of(dtype) && bits == 8 * size_of(dtype)) return dtype;
  }
  return std::nullopt;
}

/// Throws `ValueError` if there is no such device.
Device cuda_device(int32_t id);
bool is_cuda(Device device);

}  // namespace oarlock::dlpack
