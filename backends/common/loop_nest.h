#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "common/types.h"

namespace oarlock::backends {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline int64_t count_of(const OarlockView& view) {
  int64_t count = 1;
  for (int i = 0; i < view.rank; ++i) count *= view.shape[i];
  return count;
}

inline int64_t byte_stride(const OarlockView& view, int axis) {
  return view.buffer != nullptr ? view.strides[axis] * size_of(view.dtype) : 0;
}

/// Gives `view` dense strides, with its axes in the same memory order as those of `model`.
inline void lay_out_like(OarlockView& view, const OarlockView& model) {
  const auto depth = [&](int axis) { return std::pair(std::abs(model.strides[axis]), -axis); };
  for (int a = 0; a < view.rank; ++a) {
    view.strides[a] = 1;
    for (int b = 0; b < view.rank; ++b) view.strides[a] *= depth(b) < depth(a) ? view.shape[b] : 1;
  }
  view.offset = 0;
}

/// One loop over N operands, with the stride of each in bytes.
template <int N>
struct Axis {
  int64_t extent;
  std::array<int64_t, N> stride;
};

/// Nested loops over N operands, outermost first. Loops of one step are left out.
template <int N>
class LoopNest {
 public:
  using Offsets = std::array<int64_t, N>;

  // The loops past `rank_` are neither cleared nor copied: that shows in the cost of a tiny call.
  LoopNest() {}
  LoopNest(const LoopNest& other) { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): harmless
  LoopNest& operator=(const LoopNest& other) {
    rank_ = other.rank_;
    for (int i = 0; i < rank_; ++i) axes_[i] = other.axes_[i];
    return *this;
  }

  /// Over the shape of the first view, in the memory order of the first, with loops merged.
  explicit LoopNest(const std::array<const OarlockView*, N>& views) {
    for (int i = 0; i < views[0]->rank; ++i) push(axis_of(views, views[0]->shape[i], i));
    sort_by(0);
    merge();
  }

  static Axis<N> axis_of(const std::array<const OarlockView*, N>& views, int64_t extent, int i) {
    Axis<N> axis{extent, {}};
    for (int k = 0; k < N; ++k) axis.stride[k] = byte_stride(*views[k], i);
    return axis;
  }

  int rank() const { return rank_; }
  const Axis<N>& operator[](int i) const { return axes_[i]; }
  const Axis<N>* begin() const { return axes_; }
  const Axis<N>* end() const { return axes_ + rank_; }
  Axis<N> inner() const { return rank_ > 0 ? axes_[rank_ - 1] : Axis<N>{1, {}}; }

  int64_t count() const {
    int64_t count = 1;
    for (const Axis<N>& axis : *this) count *= axis.extent;
    return count;
  }

  void push(const Axis<N>& axis) {
    if (axis.extent != 1) axes_[rank_++] = axis;
  }

  /// Removes loop `i`. A negative `i` gives a loop of one step.
  Axis<N> take(int i) {
    if (i < 0) return {1, {}};
    const Axis<N> axis = axes_[i];
    for (--rank_; i < rank_; ++i) axes_[i] = axes_[i + 1];
    return axis;
  }
  Axis<N> take_inner() { return take(rank_ - 1); }

  /// Puts the smallest stride of `operand` innermost, and its broadcast axes outermost.
  void sort_by(int operand) {
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && reach(axes_[j - 1], operand) < reach(axes_[j], operand); --j) {
        std::swap(axes_[j - 1], axes_[j]);
      }
    }
  }

  /// Merges neighbouring loops that step through every operand as one loop would.
  void merge() {
    for (int i = rank_ - 1; i > 0; --i) {
      bool merges = true;
      for (int k = 0; k < N; ++k) {
        merges &= axes_[i - 1].stride[k] == axes_[i].stride[k] * axes_[i].extent;
      }
      if (merges) {
        axes_[i].extent *= axes_[i - 1].extent;
        take(i - 1);
      }
    }
  }

  /// The byte offsets at step `i` of the whole nest.
  Offsets at(int64_t i) const {
    Offsets offsets{};
    for (int d = rank_ - 1; d >= 0; --d) {
      int64_t step = i;
      if (d > 0) {
        step = i % axes_[d].extent;
        i /= axes_[d].extent;
      }
      for (int k = 0; k < N; ++k) offsets[k] += step * axes_[d].stride[k];
    }
    return offsets;
  }

  /// The sort key of an axis: its absolute stride, where a broadcast (0) wraps to the largest.
  static uint64_t reach(const Axis<N>& axis, int operand) {
    return static_cast<uint64_t>(std::abs(axis.stride[operand])) - 1;
  }

 private:
  Axis<N> axes_[OARLOCK_MAX_RANK + 1];
  int rank_ = 0;
};

}  // namespace oarlock::backends
