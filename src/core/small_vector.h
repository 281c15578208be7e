#pragma once

#include <array>
#include <initializer_list>
#include <iterator>
#include <vector>

namespace oarlock {

/// A vector that allocates nothing for up to `kInline` elements. Every call makes several lists of
/// its tensors, and an allocation for each would double the time of a tiny one.
template <class T, int kInline = 4>
class SmallVector {
 public:
  SmallVector() = default;
  SmallVector(std::initializer_list<T> values) {
    for (const T& value : values) push_back(value);
  }

  /// With `size` elements that are `T{}`.
  static SmallVector of_size(int size) {
    SmallVector values;
    values.size_ = size;
    if (size > kInline) values.heap_.resize(size);
    return values;
  }

  int size() const { return size_; }
  T* begin() { return size_ > kInline ? heap_.data() : inline_.data(); }
  const T* begin() const { return size_ > kInline ? heap_.data() : inline_.data(); }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }
  T& operator[](int i) { return begin()[i]; }
  const T& operator[](int i) const { return begin()[i]; }

  void push_back(T value) {
    if (size_ < kInline) {
      inline_[size_] = std::move(value);
    } else {
      if (size_ == kInline) heap_.assign(std::move_iterator(begin()), std::move_iterator(end()));
      heap_.push_back(std::move(value));
    }
    ++size_;
  }

 private:
  std::array<T, kInline> inline_{};
  std::vector<T> heap_;
  int size_ = 0;
};

}  // namespace oarlock
