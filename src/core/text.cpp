#include "core/text.h"

#include <ostream>

namespace oarlock {

std::string vformatted(std::string_view pattern, std::format_args values) {
  return std::vformat(pattern, values);
}

std::string_view name_of(DType dtype) {
  return is_known(dtype) ? traits_of(dtype).name : "an unknown type";
}

Formatter::Output Formatter::format(DType dtype, std::format_context& context) const {
  return std::format_to(context.out(), "{}", name_of(dtype));
}

Formatter::Output Formatter::format(Scalar value, std::format_context& context) const {
  return value.is_integer() ? std::format_to(context.out(), "{}", value.integer())
                            : std::format_to(context.out(), "{}", value.real());
}

Formatter::Output Formatter::format(const Dims& dims, std::format_context& context) const {
  return std::format_to(context.out(), "{}", std::span(dims.begin(), dims.end()));
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }

std::ostream& operator<<(std::ostream& stream, Scalar value) {
  return value.is_integer() ? stream << value.integer() : stream << value.real();
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  return stream << formatted("{}", dims);
}

}  // namespace oarlock
