#pragma once

#include <string_view>

#include "core/text.h"
#include "oarlock/error.h"

namespace oarlock {

/// Throws `E` with the message "name: complaint".
template <class E, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view name,
                                                 std::format_string<const Values&...> complaint,
                                                 const Values&... values) {
  throw E(formatted("{}: {}", name, formatted(complaint, values...)));
}

}  // namespace oarlock
