#pragma once

#include "cases.h"

namespace oarlock::test {

struct Verdict {
  enum Kind { passed, failed, unsupported };
  Kind kind = passed;
  /// The case and what went wrong, unless it passed.
  std::string text;
  /// The type that the result should have.
  DType dtype{};
};

/// As `check_case`, but tells a device's refusal from a wrong answer.
Verdict judge_case(const Case& test_case, Device device);

/// How many of a family's cases make up the share `scale` of them.
int case_count(const Family& family, double scale);

}  // namespace oarlock::test
