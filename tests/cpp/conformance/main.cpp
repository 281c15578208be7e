// oarlock-conformance: runs the shared case list on a back end, and prints a table of the verdicts.

#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <stdexcept>

#include "cases.h"
#include "oarlock/runtime.h"

namespace oarlock::test {
namespace {

constexpr int kMostFailuresShown = 10;
constexpr const char* kUsage =
    "usage: oarlock-conformance PLUGIN [--scale X] [--seed N] [--only FAMILY] [--case N]\n"
    "       oarlock-conformance --families\n"
    "PLUGIN is the path of a plug-in, such as ./libnpu.so, or a device, such as opencl:0.";

struct Settings {
  std::string plugin;
  double scale = 1;
  uint64_t seed = 1;
  std::string family;
  int only_case = -1;
};

template <class Number>
Number parse_number(const std::string& option, const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || text[0] == '-') {
    throw std::runtime_error(option + " cannot be \"" + text + '"');
  }
  return value;
}

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const bool has_value = i + 1 < argc;
    if (word == "--scale" && has_value) {
      settings.scale = parse_number<double>(word, argv[++i]);
    } else if (word == "--seed" && has_value) {
      settings.seed = parse_number<uint64_t>(word, argv[++i]);
    } else if (word == "--only" && has_value) {
      settings.family = argv[++i];
    } else if (word == "--case" && has_value) {
      settings.only_case = parse_number<int>(word, argv[++i]);
    } else if (!word.starts_with('-') && settings.plugin.empty()) {
      settings.plugin = word;
    } else {
      throw std::runtime_error("cannot use \"" + word + "\"\n" + kUsage);
    }
  }
  if (settings.plugin.empty())
    throw std::runtime_error(std::string("no plug-in is named\n") + kUsage);
  if (!(settings.scale > 0 && settings.scale <= 1e5)) {
    throw std::runtime_error("--scale must be above 0, and at most 100000");
  }
  return settings;
}

Device device_of(const std::string& plugin) {
  if (plugin.find_first_of("/.") == std::string::npos) return Device(plugin);
  const std::vector<Device> found = load_backend(plugin);
  if (found.empty()) throw std::runtime_error('"' + plugin + "\" loaded, but has no devices");
  return found.front();
}

std::vector<Family> chosen_families(const std::string& name) {
  if (name.empty()) return all_families();
  std::string known;
  for (const Family& family : all_families()) {
    if (family.name == name) return {family};
    known += ' ' + family.name;
  }
  throw std::runtime_error("there is no family \"" + name + "\", only" + known);
}

/// The words of a case's name that come before its options.
std::string operator_of(const Case& test_case) {
  const std::string& name = test_case.name;
  const size_t option = name.find('=');
  if (option == std::string::npos) return name;
  return name.substr(0, name.rfind(' ', option));
}

/// That of the first input, and that of the result if it is another float type.
std::string types_of(const Case& test_case, DType result) {
  const DType first = test_case.inputs.front().array.dtype;
  return text_of(first) + (is_float(result) && result != first ? "->" + text_of(result) : "");
}

class Table {
 public:
  void add(const Case& test_case, const Verdict& verdict, bool used_host) {
    const Verdict::Kind kind = verdict.kind;
    Row& row = rows_[{operator_of(test_case), types_of(test_case, verdict.dtype)}];
    ++row.counts[kind];
    ++totals_[kind];
    row.used_host += static_cast<int>(used_host && kind == Verdict::passed);
  }

  int total(Verdict::Kind kind) const { return totals_[kind]; }

  void print() const {
    std::printf("%-36s %-18s %-12s %6s %6s %11s %9s\n", "operator", "type", "verdict", "passed",
                "failed", "unsupported", "used host");
    for (const auto& [key, row] : rows_) {
      const auto [passed, failed, unsupported] = row.counts;
      const char* verdict = failed > 0 ? "failed" : unsupported > 0 ? "unsupported" : "passed";
      std::printf("%-36s %-18s %-12s %6d %6d %11d %9d\n", key.first.c_str(), key.second.c_str(),
                  verdict, passed, failed, unsupported, row.used_host);
    }
    std::printf("%d passed, %d failed, %d unsupported", totals_[0], totals_[1], totals_[2]);
    if (blas_fallbacks() > 0) {
      std::printf("; %" PRId64 " products ran without the vendor's library", blas_fallbacks());
    }
    std::puts("");
  }

 private:
  struct Row {
    int counts[3] = {};
    int used_host = 0;
  };
  std::map<std::pair<std::string, std::string>, Row> rows_;
  int totals_[3] = {};
};

/// Returns whether some cases passed and none failed.
bool run(const Settings& settings) {
  const std::vector<Family> families = chosen_families(settings.family);
  const Device device = device_of(settings.plugin);
  Table table;
  for (const Family& family : families) {
    const bool is_one = settings.only_case >= 0;
    const int64_t end =
        is_one ? settings.only_case + int64_t{1} : case_count(family, settings.scale);
    for (int64_t number = is_one ? settings.only_case : 0; number < end; ++number) {
      const Case test_case = draw_case(family, settings.seed, static_cast<int>(number));
      const int64_t fallbacks_before = host_fallbacks();
      const Verdict verdict = judge_case(test_case, device);
      table.add(test_case, verdict, host_fallbacks() != fallbacks_before);
      const bool is_shown = verdict.kind == Verdict::failed
                                ? table.total(Verdict::failed) <= kMostFailuresShown
                                : is_one && verdict.kind == Verdict::unsupported;
      if (!is_shown) continue;
      std::fprintf(stderr, "--seed %s --only %s --case %s\n%s\n",
                   std::to_string(settings.seed).c_str(), family.name.c_str(),
                   std::to_string(number).c_str(), verdict.text.c_str());
    }
  }
  table.print();
  return table.total(Verdict::failed) == 0 && table.total(Verdict::passed) > 0;
}

}  // namespace
}  // namespace oarlock::test

int main(int argc, char** argv) {
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--families") {
      for (const auto& family : oarlock::test::all_families()) std::puts(family.name.c_str());
      return 0;
    }
    return oarlock::test::run(oarlock::test::parse_settings(argc, argv)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "oarlock-conformance: %s\n", error.what());
    return 2;
  }
}
