// A libFuzzer target for `run_op`. A call must either give results, the same with buffers as
// without, or throw an `Error` and leave every buffer as it was. Its inputs never change.

#include <cstdio>
#include <cstdlib>
#include <deque>

#include "draw.h"
#include "oarlock/oarlock.h"
#include "oarlock/paddle_ops.h"

namespace oarlock::test {
namespace {

using namespace paddle_ops;

/// Bounds the time of a call: larger results meet a `MemoryError`.
class SmallAllocator : public Allocator {
 public:
  void* allocate(size_t bytes, Device, const Stream&) override {
    return bytes <= size_t{1} << 16 ? std::malloc(bytes) : nullptr;
  }
  void deallocate(void* buffer, size_t, Device) noexcept override { std::free(buffer); }
};

struct Type {
  const char* name;
  std::vector<const char*> data;
  std::vector<std::string> integers;
  std::vector<std::string> attributes;
};

const Type& type_at(size_t number) {
  const auto reduction = [](const char* name) {
    return Type{name,
                {"X"},
                {"AxisTensor", "AxisTensorList"},
                {"dim", "keep_dim", "reduce_all", "out_dtype"}};
  };
  static const Type kTypes[] = {
      {"gather", {"X"}, {"Index", "Axis"}, {"axis"}},
      {"gather_nd", {"X"}, {"Index"}, {}},
      {"scatter", {"X", "Updates"}, {"Ids"}, {"overwrite"}},
      {"scatter_nd_add", {"X", "Updates"}, {"Index"}, {}},
      {"slice",
       {"Input"},
       {"StartsTensor", "EndsTensorList"},
       {"axes", "starts", "ends", "decrease_axis", "infer_flags"}},
      {"strided_slice",
       {"Input"},
       {"StartsTensorList", "EndsTensor", "StridesTensor"},
       {"axes", "starts", "ends", "strides", "decrease_axis", "infer_flags"}},
      {"pad", {"X"}, {}, {"paddings", "pad_value"}},
      reduction("reduce_sum"),
      reduction("reduce_mean"),
      reduction("reduce_max"),
      reduction("reduce_min"),
      reduction("reduce_prod"),
      reduction("reduce_all"),
      reduction("reduce_any"),
      {"addmm", {"Input", "X", "Y"}, {}, {"Alpha", "Beta"}},
      {"sequence_pool", {"X"}, {}, {"pooltype", "pad_value"}}};
  return kTypes[number % std::size(kTypes)];
}

void require(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "It is not true that %s\n", claim);
  std::abort();
}

/// `Placed` takes room for an empty axis too.
int64_t room_for(Shape shape) {
  std::ranges::replace(shape, 0, 1);
  return count_of(shape);
}

/// Turns the fuzzer's bytes into calls. Zeros, which also follow the end, make the tamest choices.
class Trial {
 public:
  explicit Trial(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  void run() {
    const Type& type = type_at(next());
    const DType dtype = any_type();
    const Shape shape = any_shape();
    list_length_ = next() % 7;
    Slots inputs;
    for (const char* name : type.data) {
      const Shape own = sometimes() ? any_shape() : shape;
      inputs.push_back({name, input(rarely() ? any_type() : dtype, own), any_lod(own)});
    }
    for (const std::string& name : type.integers) {
      const bool is_required = name.starts_with('I');
      for (int count = 0; (is_required && count == 0) ? !rarely() : count < 3 && sometimes();
           ++count) {
        const Shape own = any_shape();
        const DType index_type = rarely() ? any_type() : sometimes() ? DType::int32 : DType::int64;
        inputs.push_back({name, input(index_type, own), any_lod(own)});
      }
    }
    Attributes attributes;
    for (const std::string& name : type.attributes) {
      if (!sometimes()) attributes.push_back(any_attribute(name));
    }

    Slots wanted{{"Out"}};
    if (sometimes()) wanted.push_back({"MaxIndex"});
    const Slots results = check_call(type.name, inputs, attributes, wanted);
    if (results.empty()) return;

    wanted.clear();
    for (size_t i = 0; i < type.data.size(); ++i) {
      if (!sometimes()) wanted.push_back({inputs[i].name + "@GRAD"});
      if (rarely()) inputs[i].tensor = {};
    }
    inputs.push_back({"Out@GRAD", input(results[0].tensor.dtype(), near(results[0].tensor))});
    if (sometimes()) inputs.push_back(results[0]);
    check_call(type.name + std::string("_grad"), inputs, attributes, wanted);
  }

 private:
  uint8_t next() { return at_ < bytes_.size() ? bytes_[at_++] : 0; }
  bool sometimes() { return next() >= 160; }
  bool rarely() { return next() >= 240; }

  int64_t any_integer() {
    constexpr int64_t kExtremes[] = {INT64_MIN, INT64_MAX, INT32_MIN,        INT32_MAX,
                                     1LL << 31, 1LL << 32, int64_t{1} << 40, int64_t{1} << 62};
    const int byte = next();
    if (byte >= 240) return kExtremes[byte % 8];
    return byte >= 208 ? byte - 208 : byte >= 160 ? -1 - byte % 4 : byte % 4;
  }

  DType any_type() { return static_cast<DType>((next() + static_cast<int>(DType::float32)) % 10); }

  Shape any_shape() {
    constexpr int64_t kExtents[] = {3, 1, 2, 4, 0, 5, 17, 33};
    Shape shape(rarely() ? next() % (kMaxRank + 1) : (next() + 1) % 4, 1);
    for (int64_t& extent : shape) extent = room_for(shape) > 60 ? 1 : kExtents[next() % 8];
    return shape;
  }

  Shape near(const Tensor& x) {
    return rarely() || room_for(shape_of(x)) > 4096 ? any_shape() : shape_of(x);
  }

  const Placed& place(const Array& array, Access access) {
    Random random(next());
    const Layout layout = sometimes() ? draw_strided_layout(random, array.shape) : Layout{};
    return placed_.emplace_back(array, layout, Device(), access);
  }

  Tensor input(DType dtype, const Shape& shape) {
    Random random(next());
    Array array = draw_values(random, dtype, shape, Flavour::ties);
    for (size_t i = 0; !is_float(dtype) && i < array.values.size(); ++i) {
      array.values[i] = round_to(i < 12 ? any_integer() : 0, dtype);
    }
    inputs_.push_back(&place(array, Access::read_only));
    return inputs_.back()->tensor();
  }

  LoD any_lod(const Shape& shape) {
    LoD lod;
    for (int64_t end = shape.empty() ? 0 : shape[0]; lod.size() < 3 && sometimes();) {
      std::vector<int64_t> offsets{0};
      for (int cuts = next() % 4; cuts > 0; --cuts) {
        offsets.push_back(std::min(end, offsets.back() + next() % 4));
      }
      if (end > 0) offsets.push_back(end);
      end = std::ssize(offsets) - 1;
      if (rarely()) offsets[next() % offsets.size()] = any_integer();
      if (rarely()) offsets.pop_back();
      lod.insert(lod.begin(), offsets);
    }
    return lod;
  }

  Attribute any_attribute(const std::string& name) {
    constexpr const char* kTexts[] = {"SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST", ""};
    constexpr double kReals[] = {1, 0, -0.5, 3, 300, 1e300, -kInf, kNan};
    enum Kind { text, real, list, integer };
    const bool is_real = name == "Alpha" || name == "Beta" || name == "pad_value";
    const bool is_list =
        name == "dim" || name == "decrease_axis" || (name.ends_with('s') && name != "axis");
    const Kind usual = name == "pooltype" ? text : is_real ? real : is_list ? list : integer;
    const int kind = rarely() ? next() % 4 : usual;
    if (kind == text) return {name, std::string(kTexts[next() % std::size(kTexts)])};
    if (kind == real) return {name, kReals[next() % std::size(kReals)]};
    if (kind == integer) return {name, any_integer()};
    std::vector<int64_t> values(sometimes() ? next() % 18 : list_length_);
    for (int64_t& value : values) value = any_integer();
    return {name, values};
  }

  /// Returns the results, or nothing if the call was refused.
  Slots check_call(const std::string& type, const Slots& inputs, const Attributes& attributes,
                   Slots wanted) {
    bool ran_out = false;
    const auto attempt = [&]() -> Slots {
      try {
        return run_op(type, inputs, attributes, wanted, {.allocator = &allocator_});
      } catch (const Error& error) {
        ran_out = dynamic_cast<const MemoryError*>(&error) != nullptr;
        const std::string_view text = error.what();
        require(text.starts_with(type + ": ") || text.starts_with("run_op: there is no type"),
                "the message names the operator");
        return {};
      }
    };
    Slots results = attempt();
    std::vector<const Placed*> buffers;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const bool fits = !results.empty();
      const DType dtype = fits && !rarely() ? results[i].tensor.dtype() : any_type();
      const Shape shape = fits ? near(results[i].tensor) : any_shape();
      buffers.push_back(&place({dtype, shape, {}}, Access::writable));
      wanted[i].tensor = buffers[i]->tensor();
      if (rarely() && !shape.empty() && shape[0] > 1) {
        wanted[i].tensor = broadcast_to(slice_view(wanted[i].tensor, {0}, {0}, {1}), shape);
      }
    }
    const bool was_refused = attempt().empty();
    for (size_t i = 0; i < wanted.size(); ++i) {
      require(buffers[i]->guards_are_intact(), "only a buffer's elements are written");
      require(!was_refused || ran_out || buffers[i]->is_unchanged(),
              "a refused call writes nothing");
      if (was_refused || results.empty()) continue;
      const auto same = [](Value a, Value b) { return a == b || (a != a && b != b); };
      require(std::ranges::equal(array_of(wanted[i].tensor).values,
                                 array_of(results[i].tensor).values, same),
              "a buffer gets the same values");
    }
    for (const Placed* input : inputs_) require(input->is_unchanged(), "inputs do not change");
    return results;
  }

  const std::span<const uint8_t> bytes_;
  size_t at_ = 0;
  /// Lists that belong together, such as starts and ends, are of this length unless chosen.
  int list_length_ = 0;
  SmallAllocator allocator_;
  std::deque<Placed> placed_;
  std::vector<const Placed*> inputs_;
};

}  // namespace
}  // namespace oarlock::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  oarlock::test::Trial({bytes, count}).run();
  return 0;
}
