// Runs each family of cases as one test for each device, beside the tests of the other files.
//
//   OARLOCK_TEST_SEED=7    draws other cases
//   OARLOCK_TEST_SCALE=10  draws ten times as many (0.1: a tenth)
//   OARLOCK_TEST_CASE=42   runs only that case of each family; choose one with --gtest_filter
//   OARLOCK_TEST_PLUGIN=./a.so  loads that back end first, in place of any shipped one of its name

#include <gtest/gtest.h>

#include <cstdlib>
#include <utility>

#include "cases.h"
#include "oarlock/runtime.h"

namespace oarlock::test {
namespace {

constexpr int kMostFailuresShown = 3;
/// Keeps the suite short. oarlock-conformance runs them all.
constexpr double kShareOffTheCpu = 0.25;

const char* setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

class FamilyTest : public testing::Test {
 public:
  FamilyTest(Family family, Device device) : family_(std::move(family)), device_(device) {}

  void TestBody() override {
    const uint64_t seed = std::stoull(setting("OARLOCK_TEST_SEED", "1"));
    const double scale = std::stod(setting("OARLOCK_TEST_SCALE", "1"));
    const int only = std::stoi(setting("OARLOCK_TEST_CASE", "-1"));
    const int count = case_count(family_, device_.is_cpu() ? scale : scale * kShareOffTheCpu);
    ASSERT_GE(count, 1) << "OARLOCK_TEST_SCALE must be positive";

    const int end = only >= 0 ? only + 1 : count;
    int failures = 0;
    for (int number = std::max(only, 0); number < end && failures < kMostFailuresShown; ++number) {
      const Verdict verdict = judge_case(draw_case(family_, seed, number), device_);
      if (verdict.kind == Verdict::passed) continue;
      ++failures;
      ADD_FAILURE() << "OARLOCK_TEST_SEED=" << seed << " OARLOCK_TEST_CASE=" << number << "\n"
                    << verdict.text;
    }
  }

 private:
  Family family_;
  Device device_;
};

void register_families() {
  for (const Device device : devices()) {
    std::string label = device.name();
    std::replace(label.begin(), label.end(), ':', '_');
    for (const Family& family : all_families()) {
      testing::RegisterTest("Cases", (family.name + "/" + label).c_str(), nullptr, nullptr,
                            __FILE__, __LINE__, [=] { return new FamilyTest(family, device); });
    }
  }
}

}  // namespace
}  // namespace oarlock::test

int main(int argc, char** argv) {
  const std::string plugin = oarlock::test::setting("OARLOCK_TEST_PLUGIN", "");
  if (!plugin.empty()) oarlock::load_backend(plugin);
  oarlock::test::register_families();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
