// The cost of one tiny call from C++, with its result allocated and freed. Prints
// "name,microseconds".

#include <oarlock/oarlock.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <random>

using namespace oarlock;

namespace {

template <class Call>
void report(const char* name, const Call& call) {
  constexpr int kCalls = 20000;
  std::array<double, 15> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    const std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    time = elapsed.count() / kCalls;
  }
  std::ranges::sort(times);
  std::printf("%s,%.3f\n", name, times[times.size() / 2]);
}

Tensor random_matrix(int64_t rows, int64_t columns) {
  std::mt19937 engine(rows);
  std::vector<float> values(rows * columns);
  for (float& value : values) value = std::normal_distribution<float>()(engine);
  return Tensor::from(values, Dims{rows, columns});
}

}  // namespace

int main() {
  const Tensor x = random_matrix(8, 8);
  const Tensor rows = random_matrix(4, 8);
  const Tensor index = Tensor::from<int64_t>({5, 0, 5, 2});
  const Groups groups(index, {.size = 8});
  const Graph graph(index, Tensor::from<int64_t>({1, 7, 3, 3}), 8);
  report("gather", [&] { gather(x, index); });
  report("scatter", [&] { scatter(x, index, rows, {.reduce = Reduce::sum}); });
  report("segment_reduce", [&] { segment_reduce(rows, groups); });
  report("aggregate", [&] { aggregate(x, graph); });
  report("slice", [&] { slice(x, {1}, {2}, {6}); });
  report("sum", [&] { sum(x, {.axis = 0}); });
  report("addmm", [&] { addmm(rows, rows, x); });
}
