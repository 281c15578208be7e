#include "oarlock/tensor.h"

#include "core/fail.h"
#include "core/launch.h"

namespace oarlock {
namespace {

void check_strides(const Dims& shape, const Dims& strides, DType dtype) {
  if (strides.size() != shape.size()) {
    fail<ValueError>("wrap", "strides {} do not match shape {}", strides, shape);
  }
  double reach = 0;
  for (int i = 0; i < shape.size(); ++i) {
    reach += std::abs(static_cast<double>(strides[i])) * static_cast<double>(shape[i] - 1);
  }
  if (reach * static_cast<double>(size_of(dtype)) >= 0x1p62) {
    fail<ValueError>("wrap", "strides {} with shape {} reach past all memory", strides, shape);
  }
}

}  // namespace

void Dims::refuse_rank() { fail<ValueError>("Dims", "there can be at most {} axes", kMaxRank); }

Tensor Tensor::empty(const Dims& shape, DType dtype, const TensorOptions& options) {
  return Launch("empty", options.device, options.context).empty(shape, dtype);
}

Tensor Tensor::full(const Dims& shape, Scalar value, DType dtype, const TensorOptions& options) {
  return Launch("full", options.device, options.context).full(shape, value, dtype);
}

Tensor Tensor::wrap(void* pointer, DType dtype, const Dims& shape, WrapOptions options) {
  const int64_t count = checked_count("wrap", shape, dtype);
  if (pointer == nullptr && count > 0) fail<ValueError>("wrap", "the pointer is null");
  if (options.strides) check_strides(shape, *options.strides, dtype);
  return TensorAccess::make(adopt_storage(pointer, std::move(options.deleter)), options.device,
                            dtype, shape, options.strides ? *options.strides : dense_strides(shape),
                            count);
}

Tensor Tensor::wrap(const void* pointer, DType dtype, const Dims& shape, WrapOptions options) {
  Tensor x = wrap(const_cast<void*>(pointer), dtype, shape, std::move(options));
  x.storage_->read_only = true;
  return x;
}

int64_t Tensor::size(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail<ValueError>("size", "axis {} is out of range for shape {}", axis, shape_);
  }
  return shape_[axis < 0 ? axis + rank() : axis];
}

bool Tensor::is_dense() const {
  int64_t stride = 1;
  for (int i = rank() - 1; i >= 0; stride *= shape_[i--]) {
    if (shape_[i] != 1 && strides_[i] != stride) return numel_ == 0;
  }
  return true;
}

void* Tensor::data() const {
  if (!defined()) fail<ValueError>("data", "the tensor is undefined");
  if (!device_.is_cpu()) fail<ValueError>("data", "the tensor is on {}", device_.name());
  return static_cast<char*>(storage_->buffer) + byte_offset_;
}

Tensor Tensor::from_host(const void* values, int64_t count, DType dtype,
                         const std::optional<Dims>& shape, const TensorOptions& options) {
  if (shape && checked_count("from", *shape, dtype) != count) {
    fail<ValueError>("from", "{} values do not fill shape {}", count, *shape);
  }
  const Launch launch("from", options.device, options.context);
  Tensor x = launch.empty(shape.value_or(Dims{count}), dtype);
  launch.upload(x, values);
  return x;
}

void Tensor::to_host(const char* name, void* values, int64_t count, DType dtype) const {
  if (!defined()) fail<ValueError>(name, "the tensor is undefined");
  if (count != numel_) fail<ValueError>(name, "it needs one element, but the shape is {}", shape_);
  Launch(name, device_).download(values, dtype, *this);
}

}  // namespace oarlock
