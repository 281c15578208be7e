#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <variant>

#include "oarlock/plans.h"

// The arguments of a call that are not tensors, once they have been checked and normalised.
namespace oarlock::ops {

/// A set of axes is a mask, with bit i for axis i.
constexpr bool has_axis(uint32_t axes, int axis) { return (axes >> axis & 1U) != 0; }

using FieldPointer = std::variant<bool*, int*, uint32_t*, int64_t*, double*, Scalar*, Dims*, DType*,
                                  std::optional<DType>*, Device*, Reduce*, OutOfRange*>;
using FieldVisitor = std::function<void(const char* name, FieldPointer field)>;

/// Holds any plain struct that lists all its fields, so that an operator can define its own:
///
///     struct GemmAttributes {
///       double beta, alpha;
///       void fields(auto visit) { visit("beta", beta), visit("alpha", alpha); }
///     };
///
/// Traced programs store the fields under those names, so a name must keep its meaning.
class Attributes {
 public:
  Attributes() = default;
  template <class T>
    requires std::is_trivially_copyable_v<T> && (!std::is_same_v<T, Attributes>)
  Attributes(const T& value) : visit_(visit_fields<T>) {
    static_assert(sizeof(T) <= sizeof(bytes_) && alignof(T) <= alignof(int64_t));
    new (bytes_) T(value);
  }

  bool empty() const { return visit_ == nullptr; }

  template <class T>
  const T& get() const {
    if (visit_ != visit_fields<T>)
      throw std::logic_error("attributes were read as another type; is .attributes set?");
    return *std::launder(reinterpret_cast<const T*>(bytes_));
  }

  /// The visitor may change the fields.
  void for_each_field(const FieldVisitor& visitor) {
    if (!empty()) visit_(bytes_, visitor);
  }

 private:
  template <class T>
  static void visit_fields(std::byte* bytes, const FieldVisitor& visitor) {
    std::launder(reinterpret_cast<T*>(bytes))->fields([&]<class F>(const char* name, F& field) {
      if constexpr (std::is_constructible_v<FieldPointer, F*>) {
        visitor(name, &field);
      } else {
        static_assert(std::is_enum_v<F>, "a field must be an enum, or have a type of FieldPointer");
        auto number = static_cast<int>(field);
        visitor(name, &number);
        field = static_cast<F>(number);
      }
    });
  }

  void (*visit_)(std::byte*, const FieldVisitor&) = nullptr;
  alignas(int64_t) std::byte bytes_[232];
};

}  // namespace oarlock::ops
