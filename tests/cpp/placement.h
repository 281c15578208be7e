#pragma once

// Puts host arrays into guarded memory with chosen strides, and reads tensors back.

#include <memory>
#include <string>

#include "array.h"
#include "oarlock/tensor.h"

namespace oarlock::test {

/// The default is dense, row-major and aligned to a cache line.
struct Layout {
  /// The axes, from the outermost in memory to the innermost.
  Shape order{};
  /// For each axis: negative reverses it, and 0 broadcasts it.
  Shape steps{};
  /// Unused elements after each innermost row.
  int64_t row_gap = 0;
  /// Bytes past a cache line. Off the CPU it is rounded up to whole elements.
  int64_t shift = 0;
};

Shape strides_of(const Shape& shape, const Layout& layout);
std::string text_of(DType dtype, const Shape& shape, const Layout& layout);

enum class Access { read_only, writable };

/// A tensor with poison before, after and between its elements.
class Placed {
 public:
  /// If `array` has no values, the elements are poison too.
  Placed(const Array& array, const Layout& layout, Device device, Access access);

  const Tensor& tensor() const { return tensor_; }
  bool is_unchanged() const;
  bool guards_are_intact() const;
  /// Puts back every byte. `tensor()` may change.
  void restore();

 private:
  Bytes current_bytes() const;
  void place_on_device();
  /// Lets AddressSanitizer see even a read of the bytes before and after the elements.
  void fence_guards(bool is_fenced) const;

  Shape shape_;
  Layout layout_;
  DType dtype_;
  Device device_;
  Places byte_places_;
  Bytes original_;
  std::shared_ptr<uint8_t> host_memory_;
  Tensor device_memory_;
  Tensor tensor_;
};

/// The elements in row-major order.
Bytes bytes_of(const Tensor& tensor);
Array array_of(const Tensor& tensor);
Shape shape_of(const Tensor& tensor);
/// A writable tensor that owns its memory.
Tensor tensor_of(const Array& array, Device device = {}, const Layout& layout = {});

}  // namespace oarlock::test
