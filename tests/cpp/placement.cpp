#include "placement.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "oarlock/elementwise.h"
#include "oarlock/slicing.h"
#include "oarlock/views.h"

// These are null unless AddressSanitizer is linked in.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, size_t);

namespace oarlock::test {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kGuardBytes = 4 * kCacheLine;

// All ones is NaN in every float type, so a stray read spoils the result. In integers it would be
// -1, which is too often the right answer.
uint8_t poison_of(DType dtype) { return is_float(dtype) ? 0xff : 0xa5; }

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

Layout completed(Layout layout, size_t rank) {
  while (layout.order.size() < rank) layout.order.push_back(std::ssize(layout.order));
  layout.steps.resize(rank, 1);
  return layout;
}

// The dense block that the tensor is a view of.
Shape block_shape(const Shape& shape, const Layout& layout) {
  Shape block;
  for (const int64_t axis : layout.order) {
    block.push_back(std::max<int64_t>(1, shape[axis] * std::abs(layout.steps[axis])));
  }
  if (!block.empty()) block.back() += layout.row_gap;
  return block;
}

void copy_element(uint8_t* to, const uint8_t* from, int64_t size) {
  // Constant sizes compile to single moves, and the suite spends much of its time here.
  if (size == 8) {
    std::memcpy(to, from, 8);
  } else if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 2) {
    std::memcpy(to, from, 2);
  } else {
    *to = *from;
  }
}

}  // namespace

Shape strides_of(const Shape& shape, const Layout& partial) {
  const Layout layout = completed(partial, shape.size());
  const Shape block_strides = dense_strides(block_shape(shape, layout));
  Shape strides = layout.steps;
  for (size_t i = 0; i < shape.size(); ++i) strides[layout.order[i]] *= block_strides[i];
  return strides;
}

std::string text_of(DType dtype, const Shape& shape, const Layout& layout) {
  return text_of(dtype) + text_of(shape) + " strides=" + text_of(strides_of(shape, layout)) +
         text_of("byte_shift", layout.shift);
}

Placed::Placed(const Array& array, const Layout& layout, Device device, Access access)
    : shape_(array.shape),
      layout_(completed(layout, array.shape.size())),
      dtype_(array.dtype),
      device_(device) {
  const int64_t size = size_of(dtype_);
  if (!device.is_cpu()) layout_.shift = round_up(layout_.shift, size);
  const Shape strides = strides_of(shape_, layout_);
  Shape byte_strides = strides;
  int64_t first = kGuardBytes + layout_.shift;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    byte_strides[axis] *= size;
    if (strides[axis] < 0 && shape_[axis] > 0) first -= byte_strides[axis] * (shape_[axis] - 1);
  }
  byte_places_ = strided_places(shape_, byte_strides, first);

  const int64_t block_bytes = count_of(block_shape(shape_, layout_)) * size;
  original_.assign(round_up(2 * kGuardBytes + layout_.shift + block_bytes, kCacheLine),
                   poison_of(dtype_));
  for (size_t i = 0; i < array.values.size(); ++i) {
    store(array.values[i], dtype_, &original_[byte_places_[i]]);
  }

  if (device.is_cpu()) {
    host_memory_.reset(static_cast<uint8_t*>(std::aligned_alloc(kCacheLine, original_.size())),
                       [](uint8_t* memory) { std::free(memory); });
    const WrapOptions options{.strides = Dims(strides), .deleter = [keep = host_memory_](void*) {}};
    void* pointer = host_memory_.get() + first;
    tensor_ = access == Access::writable
                  ? Tensor::wrap(pointer, dtype_, shape_, options)
                  : Tensor::wrap(static_cast<const void*>(pointer), dtype_, shape_, options);
  }
  restore();
}

// Device memory has no address to wrap, so the same layout is reached through views.
void Placed::place_on_device() {
  const int64_t size = size_of(dtype_);
  device_memory_ =
      to_device(Tensor::wrap(original_.data(), dtype_, {std::ssize(original_) / size}), device_);
  const Shape block = block_shape(shape_, layout_);
  const int64_t first = (kGuardBytes + layout_.shift) / size;
  Tensor view = reshape(slice_view(device_memory_, {0}, {first}, {first + count_of(block)}), block);
  Shape axes(shape_.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) axes[layout_.order[i]] = i;
  view = permute(view, axes);
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const int64_t step = layout_.steps[axis];
    const int64_t extent = shape_[axis];
    if (step == 0 || extent == 0) {
      view = slice_view(view, {axis}, {0}, {std::min<int64_t>(extent, 1)});
    } else if (step > 0) {
      view = slice_view(view, {axis}, {0}, {extent * step}, {step});
    } else {
      view = slice_view(view, {axis}, {(1 - extent) * step}, {INT64_MIN}, {step});
    }
  }
  tensor_ = shape_of(view) == shape_ ? view : broadcast_to(view, shape_);
}

void Placed::restore() {
  if (!device_.is_cpu()) return place_on_device();
  fence_guards(false);
  std::memcpy(host_memory_.get(), original_.data(), original_.size());
  fence_guards(true);
}

void Placed::fence_guards(bool is_fenced) const {
  if (__asan_poison_memory_region == nullptr) return;
  const uint8_t* memory = host_memory_.get();
  (is_fenced ? __asan_poison_memory_region : __asan_unpoison_memory_region)(memory,
                                                                            original_.size());
  if (!is_fenced || byte_places_.empty()) return;
  const auto [first, last] = std::ranges::minmax(byte_places_);
  __asan_unpoison_memory_region(memory + first, last + size_of(dtype_) - first);
}

Bytes Placed::current_bytes() const {
  if (!device_.is_cpu()) return bytes_of(device_memory_);
  fence_guards(false);
  Bytes bytes(host_memory_.get(), host_memory_.get() + original_.size());
  fence_guards(true);
  return bytes;
}

bool Placed::is_unchanged() const { return current_bytes() == original_; }

bool Placed::guards_are_intact() const {
  Bytes bytes = current_bytes();
  const int64_t size = size_of(dtype_);
  for (const int64_t place : byte_places_) copy_element(&bytes[place], &original_[place], size);
  return bytes == original_;
}

Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

Bytes bytes_of(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const Tensor host = tensor.device().is_cpu() ? tensor : to_device(tensor, Device());
  const Shape shape = shape_of(host);
  const Shape strides(host.strides().begin(), host.strides().end());
  const int64_t size = size_of(host.dtype());
  const auto* first = static_cast<const uint8_t*>(host.data());
  if (strides == dense_strides(shape)) return Bytes(first, first + count_of(shape) * size);

  Bytes bytes(count_of(shape) * size);
  uint8_t* next = bytes.data();
  for (const int64_t place : strided_places(shape, strides)) {
    copy_element(next, first + place * size, size);
    next += size;
  }
  return bytes;
}

Array array_of(const Tensor& tensor) {
  Array array{tensor.dtype(), shape_of(tensor), {}};
  const Bytes bytes = bytes_of(tensor);
  for (size_t i = 0; i < bytes.size(); i += size_of(array.dtype)) {
    array.values.push_back(load(&bytes[i], array.dtype));
  }
  return array;
}

Tensor tensor_of(const Array& array, Device device, const Layout& layout) {
  return Placed(array, layout, device, Access::writable).tensor();
}

}  // namespace oarlock::test
