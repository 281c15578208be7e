#pragma once

#include <locale>
#include <sstream>
#include <string_view>

#include "oarlock/dims.h"
#include "oarlock/dtype.h"
#include "oarlock/error.h"

namespace oarlock {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// Throws `E` with the message "name: parts".
template <class E, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view name, const Parts&... parts) {
  throw E(concat(name, ": ", parts...));
}

}  // namespace oarlock
