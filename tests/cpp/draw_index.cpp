#include "draw_index.h"

#include <cmath>
#include <utility>

namespace oarlock::test {
namespace {

struct Ids {
  std::string pattern;
  Places values;
};

Places draw_runs(Random& random, int64_t count, int64_t size) {
  Places ids;
  for (int64_t id = 0; std::ssize(ids) < count; id += random.between(1, 2)) {
    ids.resize(ids.size() + draw_length(random, count - std::ssize(ids)), std::min(id, size - 1));
  }
  return ids;
}

Ids draw_ids(Random& random, int64_t count, int64_t size) {
  Places ids(count);
  if (size == 0) return {"nothing to name", ids};
  for (int64_t& id : ids) id = random.between(0, size - 1);
  switch (random.between(0, 7)) {
    case 0:
      for (int64_t& id : ids) {
        id = std::min(size, static_cast<int64_t>(std::pow(size + 1.0, random.real(0, 1)))) - 1;
      }
      return {"Zipf", ids};
    case 1:
      std::ranges::sort(ids);
      return {"sorted", ids};
    case 2:
      return {"all equal", Places(count, random.between(0, size - 1))};
    case 3:
      ids = random.permutation(std::max(count, size));
      ids.resize(count);
      for (int64_t& id : ids) id %= size;
      return {"permutation", ids};
    case 4:
      return {"runs", draw_runs(random, count, size)};
    case 5:
      ids = draw_runs(random, count, size);
      random.shuffle(ids);
      return {"shuffled runs", ids};
    default:
      return {"uniform", ids};
  }
}

DType draw_index_type(Random& random, int64_t largest) {
  if (random.chance(0.15) && largest < 32'000) {
    return largest < 120 ? random.pick<DType>({DType::int8, DType::uint8, DType::int16})
                         : DType::int16;
  }
  return random.pick<DType>({DType::int32, DType::int64});
}

int64_t draw_bad_id(Random& random, int64_t size, DType dtype) {
  if (dtype == DType::uint8) return random.pick({size, 255});
  const int64_t highest = INT64_MAX >> (64 - 8 * size_of(dtype));
  // 2^32 would pass for 0 if it were narrowed before the check.
  const int64_t narrows_to_zero = dtype == DType::int64 ? int64_t{1} << 32 : -1;
  return random.pick({-1, -1, -size - 1, size, size + 1, highest, -highest - 1, narrows_to_zero});
}

Input draw_offsets(Random& random, const std::string& name, int64_t count, int64_t size) {
  const Ids ids = draw_ids(random, count, size);
  Array offsets{draw_index_type(random, count), {size + 1}, std::vector<Value>(size + 1)};
  for (const int64_t id : ids.values) ++offsets.values[id + 1];
  for (int64_t id = 0; id < size; ++id) offsets.values[id + 1] += offsets.values[id];
  return draw_input(random, name + " (offsets, " + ids.pattern + ")", std::move(offsets), false);
}

}  // namespace

Places IndexUse::resolve(const Array& index) const {
  Places rows;
  if (form == IndexForm::offsets) {
    for (int64_t id = 0; id < sizes[0]; ++id) {
      rows.resize(static_cast<size_t>(index.values[id + 1]), id);
    }
    return rows;
  }
  for (size_t i = 0; i < index.values.size(); i += sizes.size()) {
    int64_t row = 0;
    for (size_t column = 0; column < sizes.size() && row >= 0; ++column) {
      auto id = static_cast<int64_t>(index.values[i + column]);
      if (id < 0 && range != OutOfRange::skip) id += sizes[column];
      row = id >= 0 && id < sizes[column] ? row * sizes[column] + id : -1;
    }
    rows.push_back(row);
  }
  return rows;
}

std::optional<Groups> IndexUse::plan(const Tensor& index, const Context& context) const {
  if (form == IndexForm::raw) return std::nullopt;
  if (form == IndexForm::offsets) return Groups::from_offsets(index, context);
  return Groups(index, {.size = sizes[0], .out_of_range = range, .context = context});
}

IndexForm draw_form(Random& random) {
  return random.pick<IndexForm>({IndexForm::raw, IndexForm::raw, IndexForm::raw, IndexForm::plan,
                                 IndexForm::plan, IndexForm::offsets});
}

OutOfRange draw_range(Random& random, const Shape& sizes) {
  if (count_of(sizes) == 0 || random.chance(0.25)) return OutOfRange::skip;
  return random.chance(0.1) ? OutOfRange::defer : OutOfRange::raise;
}

Input draw_index(Random& random, const std::string& name, const Shape& shape, const IndexUse& use,
                 bool may_be_negative) {
  if (use.form == IndexForm::offsets) return draw_offsets(random, name, shape[0], use.sizes[0]);
  const DType dtype = draw_index_type(random, std::ranges::max(use.sizes));
  const bool skips = use.range == OutOfRange::skip;
  const bool wraps = may_be_negative && use.form == IndexForm::raw && !skips &&
                     dtype != DType::uint8 && random.chance(0.35);
  const double bad_share = skips ? random.pick<double>({0, 0.01, 0.2, 0.2, 0.9}) : 0;
  const int64_t columns = std::ssize(use.sizes);

  Array index{dtype, shape, std::vector<Value>(count_of(shape))};
  std::string text = name + (use.form == IndexForm::plan ? " (plan" : " (raw");
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t size = use.sizes[column];
    const Ids ids = draw_ids(random, count_of(shape) / columns, size);
    for (size_t i = 0; i < ids.values.size(); ++i) {
      int64_t id = ids.values[i];
      if (wraps && random.chance(0.5)) id -= size;
      if (random.chance(bad_share)) id = draw_bad_id(random, size, dtype);
      index.values[i * columns + column] = id;
    }
    text += ", " + ids.pattern + text_of("size", size);
  }
  text += skips ? ", skip" : use.range == OutOfRange::defer ? ", defer" : "";
  text += wraps ? ", negative)" : ")";
  // Repeating one column over the others could put it out of range.
  return draw_input(random, text, std::move(index), columns == 1 || skips);
}

}  // namespace oarlock::test
