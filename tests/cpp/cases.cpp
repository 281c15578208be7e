#include "cases.h"

#include <cmath>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "oarlock/error.h"
#include "oarlock/runtime.h"

namespace oarlock::test {
namespace {

constexpr int kMostThreads = 5;

uint64_t hash_of(const std::string& text) {
  uint64_t hash = 0;
  for (const char letter : text) hash = Random(hash + static_cast<uint8_t>(letter)).bits();
  return hash;
}

std::string describe(const Case& test_case) {
  std::string text = test_case.name;
  for (const Input& input : test_case.inputs) {
    text +=
        "\n  " + input.name + ": " + text_of(input.array.dtype, input.array.shape, input.layout);
  }
  return text;
}

void require(bool condition, const char* failure) {
  if (!condition) throw std::runtime_error(failure);
}

Tensors tensors_of(const std::vector<Placed>& inputs) {
  Tensors tensors;
  for (const Placed& input : inputs) tensors.push_back(input.tensor());
  return tensors;
}

// Runs one case on one device, and throws at the first fault.
class Checker {
 public:
  Checker(const Case& test_case, Expected expected, Device device);
  void check_target(const std::string& target);
  /// The run in progress.
  std::string step() const { return target_ + ", " + step_; }

 private:
  struct Out {
    std::string name;
    Placed placed;
    bool is_first_input = false;
  };

  void add_outs(Random& random);
  Bytes run(const std::vector<Placed>& inputs, int threads, const Out* out = nullptr);
  void require_right(const Bytes& bytes);
  void require_same_bits(const Bytes& bytes, const Bytes& earlier) const;

  const Case& case_;
  const Device device_;
  const Expected expected_;
  std::vector<Placed> inputs_;
  std::vector<Placed> moved_inputs_;
  int64_t moved_by_ = 0;
  std::vector<Out> outs_;
  std::optional<Bytes> known_right_;
  std::optional<Bytes> other_avx_result_;
  std::string target_;
  std::string step_;
};

Checker::Checker(const Case& test_case, Expected expected, Device device)
    : case_(test_case), device_(device), expected_(std::move(expected)) {
  Random random(hash_of(describe(test_case)));
  moved_by_ = random.pick({8, 24, 40, 3});
  for (const Input& input : case_.inputs) {
    Layout moved = input.layout;
    moved.shift += moved_by_;
    inputs_.emplace_back(input.array, input.layout, device, Access::read_only);
    moved_inputs_.emplace_back(input.array, moved, device, Access::read_only);
  }
  if (case_.takes_out) add_outs(random);
}

void Checker::add_outs(Random& random) {
  const Array poison{expected_.array.dtype, expected_.array.shape, {}};
  for (const Layout& layout :
       {Layout{}, draw_strided_layout(random, poison.shape), Layout{.shift = 1}}) {
    outs_.push_back({"out: " + text_of(poison.dtype, poison.shape, layout),
                     Placed(poison, layout, device_, Access::writable)});
  }
  if (case_.works_in_place) {
    const Array& x = case_.inputs[0].array;
    Layout layout = case_.inputs[0].layout;
    std::replace(layout.steps.begin(), layout.steps.end(), 0, 1);
    outs_.push_back({"in place: " + text_of(x.dtype, x.shape, layout),
                     Placed(x, layout, device_, Access::writable), true});
  }
}

Bytes Checker::run(const std::vector<Placed>& inputs, int threads, const Out* out) {
  Tensors tensors = tensors_of(inputs);
  const Tensor out_tensor = out ? out->placed.tensor() : Tensor();
  if (out && out->is_first_input) tensors[0] = out_tensor;
  const Tensor result = case_.run(tensors, out_tensor, {.max_threads = threads});
  check_errors();

  require(result.defined() && result.device() == device_, "the result is not on the device");
  const Array& truth = expected_.array;
  if (result.dtype() != truth.dtype || shape_of(result) != truth.shape) {
    throw std::runtime_error("the result is " + text_of(result.dtype()) +
                             text_of(shape_of(result)) + ", but should be " + text_of(truth.dtype) +
                             text_of(truth.shape));
  }
  if (!out) return bytes_of(result);
  require(out->placed.guards_are_intact(), "bytes outside the elements of out were written");
  require(!device_.is_cpu() || result.numel() == 0 ||
              (result.data() == out_tensor.data() && result.strides() == out_tensor.strides()),
          "the tensor returned is not out");
  return bytes_of(out_tensor);
}

void Checker::require_right(const Bytes& bytes) {
  if (bytes == known_right_) return;
  const std::string mismatch = find_mismatch(bytes, expected_);
  require(mismatch.empty(), mismatch.c_str());
  known_right_ = bytes;
}

void Checker::require_same_bits(const Bytes& bytes, const Bytes& earlier) const {
  if (bytes == earlier) return;
  const Array& truth = expected_.array;
  const int64_t size = size_of(truth.dtype);
  for (size_t i = 0; i < bytes.size(); i += size) {
    if (std::memcmp(&bytes[i], &earlier[i], size) == 0) continue;
    const Value now = load(&bytes[i], truth.dtype);
    const Value before = load(&earlier[i], truth.dtype);
    if (std::isnan(now) && std::isnan(before)) continue;  // Payloads are unspecified.
    throw std::runtime_error("the bits changed: element " +
                             coordinates_text(i / size, truth.shape) + " is " + text_of(now) +
                             ", but was " + text_of(before));
  }
}

void Checker::check_target(const std::string& target) {
  target_ = target;
  step_ = "1 thread";
  const Bytes first = run(inputs_, 1);
  require_right(first);
  for (const int threads : {2, kMostThreads}) {
    if (threads > 2 && !device_.is_cpu())
      break;  // a device ignores the count, so one repeat will do
    step_ = std::to_string(threads) + " threads against 1";
    require_same_bits(run(inputs_, threads), first);
  }
  step_ = "inputs moved by " + std::to_string(moved_by_) + " bytes";
  require_same_bits(run(moved_inputs_, 1), first);

  if (!case_.is_matrix_product && (target == "AVX2" || target == "AVX3")) {
    step_ = "AVX2 against AVX3";
    if (other_avx_result_) require_same_bits(first, *other_avx_result_);
    other_avx_result_ = first;
  }

  for (Out& out : outs_) {
    step_ = out.name;
    out.placed.restore();
    require_right(run(inputs_, 2, &out));
  }

  for (size_t i = 0; i < inputs_.size(); ++i) {
    step_ = case_.inputs[i].name;
    require(inputs_[i].is_unchanged() && moved_inputs_[i].is_unchanged(), "this input was changed");
  }
}

}  // namespace

std::vector<Family> all_families() {
  std::vector<Family> families;
  for (const auto list :
       {indexing_families, reduction_families, grouped_families, statistics_families, edge_families,
        slicing_families, arithmetic_families}) {
    for (const Family& family : list()) families.push_back(family);
  }
  return families;
}

Case draw_case(const Family& family, uint64_t seed, int number) {
  Random random(hash_of(family.name + " " + std::to_string(seed) + " " + std::to_string(number)));
  // Large cases are spread evenly, so that a case keeps its number at every scale.
  const int64_t total = family.small_cases + family.large_cases;
  const bool is_large = (number + int64_t{1}) * family.large_cases % total < family.large_cases;
  return family.draw(random, is_large ? Size::large : Size::small);
}

int case_count(const Family& family, double scale) {
  return static_cast<int>(std::ceil(scale * (family.small_cases + family.large_cases)));
}

Verdict judge_case(const Case& test_case, Device device) {
  const int threads_before = num_threads();
  const std::vector<std::string> targets = simd_targets();
  set_num_threads(kMostThreads);
  std::optional<Checker> checker;
  Verdict verdict;
  try {
    Expected expected = test_case.oracle(test_case.inputs);
    verdict.dtype = expected.array.dtype;
    checker.emplace(test_case, std::move(expected), device);
    if (device.is_cpu()) {
      for (const std::string& target : targets) {
        set_simd_target(target);
        checker->check_target(target);
      }
    } else {
      checker->check_target("default");
    }
  } catch (const std::exception& error) {
    const bool was_refused = dynamic_cast<const UnsupportedError*>(&error) != nullptr;
    verdict.kind = was_refused ? Verdict::unsupported : Verdict::failed;
    verdict.text = describe(test_case) + "\n  on " + device.name() + ", " +
                   (checker ? checker->step() : "setting up") + "\n  " + error.what();
  }
  set_simd_target(targets.front());
  set_num_threads(threads_before);
  return verdict;
}

}  // namespace oarlock::test
