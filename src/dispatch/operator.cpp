#include "dispatch/operator.h"

namespace oarlock::ops {
namespace {

/// Never destroyed, since other threads may still be calling operators as the process ends.
std::deque<Operator>& registry() {
  static auto* const operators = new std::deque<Operator>;
  return *operators;
}

}  // namespace

const Operator& define(Operator record) { return registry().emplace_back(std::move(record)); }

const std::deque<Operator>& all_operators() { return registry(); }

}  // namespace oarlock::ops
