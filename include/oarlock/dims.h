#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <vector>

#include "oarlock/export.h"

namespace oarlock {

inline constexpr int kMaxRank = 8;

/// Up to `kMaxRank` integers, one for each axis: a shape, strides, or a list of axes or bounds.
class OARLOCK_API Dims {
 public:
  Dims() = default;
  Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<int64_t>& values) : Dims(std::span(values)) {}

  static Dims filled(int count, int64_t value) {
    Dims dims;
    for (int i = 0; i < count; ++i) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t operator[](int i) const { return values_[i]; }
  int64_t& operator[](int i) { return values_[i]; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }

  /// Throws `ValueError` past `kMaxRank`.
  void push_back(int64_t value) {
    if (size_ == kMaxRank) refuse_rank();
    values_[size_++] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<>());
  }

 private:
  [[noreturn]] static void refuse_rank();

  int64_t values_[kMaxRank] = {};
  int size_ = 0;
};

OARLOCK_API std::ostream& operator<<(std::ostream& stream, const Dims& dims);

}  // namespace oarlock
