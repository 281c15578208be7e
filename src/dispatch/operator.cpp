#include "dispatch/operator.h"

namespace oarlock::ops {
namespace {

/// Never destroyed, since other threads may still be calling operators as the process ends.
std::deque<Operator>& registry() {
  static auto* const operators = new std::deque<Operator>;
  return *operators;
}

}  // namespace

const Operator& define(Operator record) {
  if (record.infer == nullptr || (record.lower == nullptr && record.view == nullptr)) {
    refuse_record(record, "it needs .infer, and .lower or .view");
  }
  if (const Function& function = record.function; function.call != nullptr) {
    const auto& parameters = function.parameters;
    const auto first_option = std::ranges::find_if(parameters, &Parameter::assign);
    if (first_option - parameters.begin() != function.leading_count ||
        !std::all_of(first_option, parameters.end(), std::mem_fn(&Parameter::assign))) {
      refuse_record(record,
                    ".function must list the C++ function's parameters, and then each option<>");
    }
    if (std::ranges::count(parameters, Takes::data, &Parameter::takes) != 1) {
      refuse_record(record, "exactly one parameter must be Takes::data; others are Takes::operand");
    }
    if (function.result_count != record.outputs)
      refuse_record(record, ".outputs is not the number of the function's results");
  }
  return registry().emplace_back(std::move(record));
}

void refuse_record(const Operator& op, const char* mistake) {
  throw std::logic_error(std::string("the record of ") + op.name + " is wrong: " + mistake);
}

const std::deque<Operator>& all_operators() { return registry(); }

}  // namespace oarlock::ops
