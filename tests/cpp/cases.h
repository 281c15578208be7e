#pragma once

// The one list of cases that every device must pass. It is free of any test framework.

#include <functional>
#include <string>
#include <vector>

#include "draw.h"
#include "oracle.h"

namespace oarlock::test {

using Inputs = std::vector<Input>;
using Tensors = std::vector<Tensor>;

struct Case {
  /// The operator and its options. The checker adds the inputs' types, shapes and strides.
  std::string name;
  Inputs inputs;
  std::function<Tensor(const Tensors& in, const Tensor& out, const Context& context)> run;
  std::function<Expected(const Inputs& in)> oracle;
  bool takes_out = true;
  /// Whether the first input may also be `out`.
  bool works_in_place = false;
  bool is_matrix_product = false;
};

struct Family {
  std::string name;
  Case (*draw)(Random& random, Size size);
  int small_cases;
  int large_cases;
};

std::vector<Family> indexing_families();
std::vector<Family> reduction_families();
std::vector<Family> grouped_families();
std::vector<Family> statistics_families();
std::vector<Family> edge_families();
std::vector<Family> slicing_families();
std::vector<Family> arithmetic_families();
std::vector<Family> all_families();

/// Case `number` of a family. It depends on nothing but these arguments.
Case draw_case(const Family& family, uint64_t seed, int number);
/// How many of a family's cases make up the share `scale` of them.
int case_count(const Family& family, double scale);

struct Verdict {
  enum Kind { passed, failed, unsupported };
  Kind kind = passed;
  /// The case and the first thing that went wrong, unless it passed.
  std::string text;
  /// The type that the result should have.
  DType dtype{};
};

/// Runs `test_case` in every way that the contract allows, and on the CPU with every SIMD target.
/// It changes the SIMD target and the thread count while it runs, so no other call may be running.
Verdict judge_case(const Case& test_case, Device device);

}  // namespace oarlock::test
