#include "core/layout.h"

#include <bit>
#include <utility>

#include "core/backends.h"
#include "core/fail.h"

namespace oarlock {
namespace {

/// The first byte of `x` and the one past its last, counted from its buffer.
std::pair<int64_t, int64_t> byte_range(const Tensor& x) {
  int64_t low = 0;
  int64_t high = 1;
  for (int i = 0; i < x.rank(); ++i) {
    (x.strides()[i] < 0 ? low : high) += (x.shape()[i] - 1) * x.strides()[i];
  }
  const int64_t offset = TensorAccess::byte_offset(x);
  return {offset + low * size_of(x.dtype()), offset + high * size_of(x.dtype())};
}

/// How far the buffer of `b` lies from that of `a`; nothing if they are opaque and differ.
std::optional<int64_t> buffer_distance(const Tensor& a, const Tensor& b) {
  const int64_t distance = reinterpret_cast<intptr_t>(TensorAccess::storage(b).buffer) -
                           reinterpret_cast<intptr_t>(TensorAccess::storage(a).buffer);
  if (distance != 0 && !a.device().is_cpu() && backend_of(a.device()).buffers_are_addresses == 0) {
    return std::nullopt;
  }
  return distance;
}

/// 0 for an axis that goes before those in the mask `axes`, 1 for one of them, 2 for one after.
int side_of(int axis, uint32_t axes) {
  return (axes >> axis & 1U) != 0 ? 1 : (axes >> axis) != 0 ? 0 : 2;
}

}  // namespace

Tensor TensorAccess::make(std::shared_ptr<Storage>&& storage, Device device, DType dtype,
                          const Dims& shape, const Dims& strides, int64_t numel) {
  Tensor x(std::move(storage), 0, numel, shape, strides, device, dtype);
  renew_identity(x);
  return x;
}

Tensor TensorAccess::restride(const Tensor& x, const Dims& shape, const Dims& strides,
                              int64_t offset) {
  int64_t numel = 1;
  for (const int64_t extent : shape) numel *= extent;
  return {x.storage_, x.byte_offset_ + offset * size_of(x.dtype_), numel, shape, strides, x.device_,
          x.dtype_};
}

void TensorAccess::renew_identity(Tensor& x) {
  // Threads take numbers in blocks, so that they do not contend for the counter.
  static std::atomic<uint64_t> blocks{1};
  thread_local uint64_t next = 0;
  if (static_cast<uint32_t>(next) == 0) next = blocks++ << 32;
  x.identity_ = next++;
}

int64_t checked_count(const char* name, const Dims& shape, DType dtype) {
  if (!is_known(dtype)) {
    fail<TypeError>(name, "there is no type number {}", std::to_underlying(dtype));
  }
  int64_t count = 1;
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0) fail<ValueError>(name, "shape {} has a negative extent", shape);
    // An empty shape is checked too, since its strides must fit.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) {
      fail<ValueError>(name, "shape {} is too large: its size in bytes overflows", shape);
    }
    count *= extent;
  }
  return count;
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; stride *= std::max<int64_t>(shape[i--], 1)) {
    strides[i] = stride;
  }
  return strides;
}

Tensor broadcast(const Tensor& x, const Dims& shape) {
  const OarlockView view = view_of(x, shape);
  return restride(x, shape, std::span(view.strides, view.rank));
}

Tensor without_repeats(const Tensor& x, uint32_t kept_axes) {
  Dims shape = x.shape();
  for (int i = 0; i < x.rank(); ++i) {
    if (x.strides()[i] == 0 && (kept_axes >> i & 1U) == 0 && shape[i] > 1) shape[i] = 1;
  }
  return restride(x, shape, x.strides());
}

Tensor try_reshape(const Tensor& x, const Dims& shape) {
  Dims strides = dense_strides(shape);
  if (x.numel() == 0) return restride(x, shape, strides);
  // From the innermost axis out, each new axis is cut from a run of old axes that are contiguous
  // with each other. `left` is the part of that run not yet used.
  int old_axis = x.rank() - 1;
  int64_t left = 1;
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    for (; left % shape[i] != 0; left *= x.shape()[old_axis--]) {
      if (x.shape()[old_axis] == 1) continue;
      if (left == 1) stride = x.strides()[old_axis];
      if (x.strides()[old_axis] != stride * left) return {};
    }
    strides[i] = stride;
    stride *= shape[i];
    left /= shape[i];
  }
  return restride(x, shape, strides);
}

Tensor insert_axes(const Tensor& x, uint32_t axes) {
  Dims shape;
  Dims strides;
  for (int i = 0, old_axis = 0; i < x.rank() + std::popcount(axes); ++i) {
    const bool inserted = (axes >> i & 1U) != 0;
    shape.push_back(inserted ? 1 : x.shape()[old_axis]);
    strides.push_back(inserted ? 0 : x.strides()[old_axis++]);
  }
  return restride(x, shape, strides);
}

Tensor subrange(const Tensor& x, int64_t first, int64_t count) {
  Dims shape = x.shape();
  shape[0] = count;
  return restride(x, shape, x.strides(), first * x.strides()[0]);
}

Tensor with_axes_together(const Tensor& x, uint32_t axes) {
  Dims shape;
  Dims strides;
  for (const int side : {0, 1, 2}) {
    for (int i = 0; i < x.rank(); ++i) {
      if (side_of(i, axes) != side) continue;
      shape.push_back(x.shape()[i]);
      strides.push_back(x.strides()[i]);
    }
  }
  return restride(x, shape, strides);
}

Dims outer_length_inner(const Dims& shape, uint32_t axes) {
  Dims sizes{1, 1, 1};
  for (int i = 0; i < shape.size(); ++i) sizes[side_of(i, axes)] *= shape[i];
  return sizes;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() ||
      buffer_distance(a, b) != TensorAccess::byte_offset(a) - TensorAccess::byte_offset(b)) {
    return false;
  }
  for (int i = 0; i < a.rank(); ++i) {
    if (a.shape()[i] > 1 && a.strides()[i] != b.strides()[i]) return false;
  }
  return true;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const std::optional<int64_t> distance = buffer_distance(a, b);
  if (!distance) return false;
  const auto [a_low, a_high] = byte_range(a);
  const auto [b_low, b_high] = byte_range(b);
  return a_low < b_high + *distance && b_low + *distance < a_high;
}

bool may_overlap_itself(const Tensor& x) {
  if (x.is_dense()) return false;
  // There is no overlap if each stride exceeds the span of all the smaller strides.
  for (int i = 0; i < x.rank(); ++i) {
    const int64_t step = std::abs(x.strides()[i]);
    int64_t reach = 0;
    for (int j = 0; j < x.rank(); ++j) {
      const int64_t other = std::abs(x.strides()[j]);
      if (j != i && other <= step) reach += other * (x.shape()[j] - 1);
    }
    if (x.shape()[i] > 1 && step <= reach) return true;
  }
  return false;
}

}  // namespace oarlock
