#pragma once

#include <functional>

#include "core/fail.h"
#include "oarlock/tensor.h"

// One `infer` serves both real tensors and those that a compiler traces, whose sizes are symbols.
//
// A symbol is stored in a `Dims` as a number far too large to be a size, so copying one needs no
// care. Only two things do: compute with `Size`, and report a mismatch with `refuse_sizes`.
namespace oarlock::ops {

/// The number that stands for symbol 0. Stored programs hold these numbers.
inline constexpr int64_t kFirstSymbol = 0x03A5'C96E'1B47'0000;

/// While it lives, this thread's sizes may be symbols.
class SymbolicScope {
 public:
  /// Does "add", "sub", "mul", "floordiv", "lt" or "broadcast" on sizes that are not both numbers.
  using Apply = std::function<int64_t(const char* operation, int64_t a, int64_t b)>;

  explicit SymbolicScope(Apply apply);
  ~SymbolicScope();
  SymbolicScope(const SymbolicScope&) = delete;
  SymbolicScope& operator=(const SymbolicScope&) = delete;

  /// Null if sizes are plain numbers.
  static const SymbolicScope* current();

  const Apply apply;

 private:
  const SymbolicScope* outer_;
};

/// A size or a bound, which may be a symbol. A comparison makes the compiler guard on its outcome.
struct Size {
  Size(int64_t value) : value(value) {}

  bool is_symbol() const { return value >> 16 == kFirstSymbol >> 16 && SymbolicScope::current(); }

  friend Size operator+(Size a, Size b) { return apply("add", a, b, std::plus()); }
  friend Size operator-(Size a, Size b) { return apply("sub", a, b, std::minus()); }
  friend Size operator*(Size a, Size b) { return apply("mul", a, b, std::multiplies()); }
  /// Neither may be negative.
  friend Size operator/(Size a, Size b) { return apply("floordiv", a, b, std::divides()); }
  friend bool operator<(Size a, Size b) { return apply("lt", a, b, std::less()) != 0; }
  friend bool operator>(Size a, Size b) { return b < a; }

  int64_t value;

 private:
  static int64_t apply(const char* name, Size a, Size b, auto operation) {
    if (!a.is_symbol() && !b.is_symbol()) [[likely]]
      return operation(a.value, b.value);
    return SymbolicScope::current()->apply(name, a.value, b.value);
  }
};

/// Throws `ValueError`, but returns while a compiler traces: two symbols may yet turn out equal,
/// and the kernel's call checks again.
template <class... Values>
void refuse_sizes(const char* name, std::format_string<const Values&...> complaint,
                  const Values&... values) {
  if (SymbolicScope::current() == nullptr) fail<ValueError>(name, complaint, values...);
}

/// The product of the sizes from axis `first` on.
Size count_from(const Dims& shape, int first);
Dims broadcast_shapes(const char* name, const Dims& a, const Dims& b);
void require_broadcast(const char* name, const char* argument, const Dims& from, const Dims& to);

/// A tensor that has a shape, a type and a device, but no elements. Nothing may run on it.
Tensor placeholder(const Dims& shape, DType dtype, Device device = {});
bool is_placeholder(const Tensor& x);

}  // namespace oarlock::ops
