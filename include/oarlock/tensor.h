#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "oarlock/device.h"
#include "oarlock/dims.h"
#include "oarlock/dtype.h"

namespace oarlock {

class Storage;

struct TensorOptions {
  Device device{};
  Context context{};
};

struct WrapOptions {
  /// In elements; they may be zero or negative. The default is dense and row-major.
  std::optional<Dims> strides{};
  Device device{};
  /// Called with the pointer when the last tensor that uses it is gone; not if `wrap` throws.
  std::function<void(void*)> deleter{};
};

/// A strided view of shared memory. Copying a `Tensor` copies the view, never the elements.
class OARLOCK_API Tensor {
 public:
  /// An undefined tensor, which stands for an absent argument.
  Tensor() = default;

  static Tensor empty(const Dims& shape, DType dtype, const TensorOptions& options = {});
  static Tensor full(const Dims& shape, Scalar value, DType dtype,
                     const TensorOptions& options = {});
  static Tensor zeros(const Dims& shape, DType dtype, const TensorOptions& options = {}) {
    return full(shape, 0, dtype, options);
  }

  /// Copies `values`, in row-major order. The default shape is `{values.size()}`.
  template <class T>
  static Tensor from(const std::vector<T>& values, const std::optional<Dims>& shape = {},
                     const TensorOptions& options = {}) {
    const auto count = static_cast<int64_t>(values.size());
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<uint8_t> bytes(values.begin(), values.end());
      return from_host(bytes.data(), count, DType::boolean, shape, options);
    } else {
      return from_host(values.data(), count, dtype_of<T>(), shape, options);
    }
  }

  /// Adopts the caller's buffer with no copy. `pointer` is the first element, at any alignment.
  static Tensor wrap(void* pointer, DType dtype, const Dims& shape, WrapOptions options = {});
  /// As above, but the tensor is refused as an `out`.
  static Tensor wrap(const void* pointer, DType dtype, const Dims& shape, WrapOptions options = {});

  bool defined() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  /// In elements.
  const Dims& strides() const { return strides_; }
  /// The extent of `axis`, which may count from the end.
  int64_t size(int axis) const;
  int64_t numel() const { return numel_; }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;

  /// The address of the first element of a CPU tensor.
  void* data() const;

  /// The elements in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(
        static_cast<size_t>(numel_));
    to_host("to_vector", values.data(), numel_, dtype_of<T>());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The only element, converted to `T`.
  template <class T = double>
  T item() const {
    T value{};
    to_host("item", &value, 1, dtype_of<T>());
    return value;
  }

 private:
  friend struct TensorAccess;

  Tensor(std::shared_ptr<Storage> storage, int64_t byte_offset, int64_t numel, const Dims& shape,
         const Dims& strides, Device device, DType dtype)
      : storage_(std::move(storage)),
        byte_offset_(byte_offset),
        numel_(numel),
        shape_(shape),
        strides_(strides),
        device_(device),
        dtype_(dtype) {}

  static Tensor from_host(const void* values, int64_t count, DType dtype,
                          const std::optional<Dims>& shape, const TensorOptions& options);
  void to_host(const char* name, void* values, int64_t count, DType dtype) const;

  std::shared_ptr<Storage> storage_;
  int64_t byte_offset_ = 0;
  int64_t numel_ = 0;
  uint64_t identity_ = 0;
  Dims shape_;
  Dims strides_;
  Device device_;
  DType dtype_ = DType::float32;
};

/// The options of operators that have no others.
struct CallOptions {
  /// If defined, receives the result and is returned. It needs the result's shape and type.
  Tensor out{};
  Context context{};
};

}  // namespace oarlock
