#pragma once

#include <optional>

#include "core/storage.h"
#include "oarlock/backend.h"
#include "oarlock/tensor.h"

// Views of a tensor's memory, and queries about its layout. Nothing here is recorded or checked.
namespace oarlock {

struct TensorAccess {
  static Tensor make(std::shared_ptr<Storage>&& storage, Device device, DType dtype,
                     const Dims& shape, const Dims& strides, int64_t numel);
  /// Another view of the memory of `x`, whose first element is `offset` elements further.
  static Tensor restride(const Tensor& x, const Dims& shape, const Dims& strides, int64_t offset);

  static Storage& storage(const Tensor& x) { return *x.storage_; }
  static int64_t byte_offset(const Tensor& x) { return x.byte_offset_; }
  static bool is_sole_owner(const Tensor& x) { return x.storage_.use_count() == 1; }
  /// The tensor's key on a tape. Copies of a `Tensor` share it.
  static uint64_t identity(const Tensor& x) { return x.identity_; }
  static void renew_identity(Tensor& x);
  /// Keeps only the shape, type, device and identity.
  static void drop_storage(Tensor& x) { x.storage_.reset(); }
};

inline Tensor restride(const Tensor& x, const Dims& shape, const Dims& strides,
                       int64_t offset = 0) {
  return TensorAccess::restride(x, shape, strides, offset);
}

/// Throws `ValueError` for a negative extent, or a size in bytes that overflows.
int64_t checked_count(const char* name, const Dims& shape, DType dtype);
Dims dense_strides(const Dims& shape);

/// The shape of `x` must broadcast to `shape`.
Tensor broadcast(const Tensor& x, const Dims& shape);
/// Shrinks each broadcast (stride 0) axis to size 1, unless it is in the mask `kept_axes`.
Tensor without_repeats(const Tensor& x, uint32_t kept_axes = 0);
/// Undefined if the strides of `x` cannot express `shape`, which has as many elements.
Tensor try_reshape(const Tensor& x, const Dims& shape);
/// Adds axes of size 1 where the mask `axes` says: shape [4, 5] and 0b010 give [4, 1, 5].
Tensor insert_axes(const Tensor& x, uint32_t axes);
/// `x[first : first + count]`.
Tensor subrange(const Tensor& x, int64_t first, int64_t count);
/// Permutes the axes in the mask `axes` to be adjacent, where the last of them was: shape [2, 3, 4,
/// 5] and 0b0101 give [3, 2, 4, 5].
Tensor with_axes_together(const Tensor& x, uint32_t axes);
/// The sizes before, along and after those axes: [3, 8, 5] in that example.
Dims outer_length_inner(const Dims& shape, uint32_t axes);

bool is_same_view(const Tensor& a, const Tensor& b);
/// These two are conservative: views that only interleave may count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b);
bool may_overlap_itself(const Tensor& x);

/// Absent for an undefined tensor.
inline OarlockView view_of(const Tensor& x) {
  OarlockView view;
  view.buffer = x.defined() ? TensorAccess::storage(x).buffer : nullptr;
  view.offset = TensorAccess::byte_offset(x);
  view.dtype = static_cast<OarlockDType>(x.dtype());
  view.rank = x.rank();
  std::copy_n(x.shape().begin(), kMaxRank, view.shape);
  std::copy_n(x.strides().begin(), kMaxRank, view.strides);
  return view;
}

/// As `view_of(broadcast(x, shape))`.
inline OarlockView view_of(const Tensor& x, const Dims& shape) {
  OarlockView view = view_of(x);
  view.rank = shape.size();
  for (int i = 0, axis = x.rank() - view.rank; i < view.rank; ++i, ++axis) {
    view.shape[i] = shape[i];
    view.strides[i] = axis >= 0 && x.shape()[axis] != 1 ? x.strides()[axis] : 0;
  }
  return view;
}

}  // namespace oarlock
