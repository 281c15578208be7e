#pragma once

#include <format>
#include <string>

#include "oarlock/dims.h"
#include "oarlock/dtype.h"

namespace oarlock {

std::string vformatted(std::string_view pattern, std::format_args values);

/// `std::format`, with its engine compiled once. Each file that calls `std::format` itself takes
/// about three seconds longer to build.
template <class... Values>
std::string formatted(std::format_string<const Values&...> pattern, const Values&... values) {
  return vformatted(pattern.get(), std::make_format_args(values...));
}

/// Formats Oarlock's own types, which take no format options.
struct Formatter {
  using Output = std::format_context::iterator;

  constexpr auto parse(std::format_parse_context& context) { return context.begin(); }
  Output format(DType dtype, std::format_context& context) const;
  Output format(Scalar value, std::format_context& context) const;
  Output format(const Dims& dims, std::format_context& context) const;
};

}  // namespace oarlock

// These are not in the public headers, because nvcc's host compiler may have no <format>.
template <>
struct std::formatter<oarlock::DType> : oarlock::Formatter {};
template <>
struct std::formatter<oarlock::Scalar> : oarlock::Formatter {};
template <>
struct std::formatter<oarlock::Dims> : oarlock::Formatter {};
