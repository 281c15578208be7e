#pragma once

// Seeded draws of indices, ids and offsets, and what they mean.

#include <optional>

#include "draw.h"

namespace oarlock::test {

enum class IndexForm { raw, plan, offsets };

/// How an index tensor is to be understood.
struct IndexUse {
  IndexForm form = IndexForm::raw;
  OutOfRange range = OutOfRange::raise;
  /// The extent that each column of the index addresses. Only `gather_nd` has several.
  Shape sizes{};

  /// For each position, the row-major number of the row that it names, or -1 if it is skipped.
  Places resolve(const Array& index) const;
  /// Absent for a raw index.
  std::optional<Groups> plan(const Tensor& index, const Context& context) const;
  /// A plan carries its own rule, so a call that is given one keeps the default.
  OutOfRange call_range() const { return form == IndexForm::raw ? range : OutOfRange::raise; }
};

inline IndexArg either(const std::optional<Groups>& plan, const Tensor& index) {
  return plan ? IndexArg(*plan) : IndexArg(index);
}

IndexForm draw_form(Random& random);
/// `skip` if there is nothing that an index could name.
OutOfRange draw_range(Random& random, const Shape& sizes);
/// Its name tells its pattern and its use. Offsets stand for ids of `shape`.
Input draw_index(Random& random, const std::string& name, const Shape& shape, const IndexUse& use,
                 bool may_be_negative);

}  // namespace oarlock::test
