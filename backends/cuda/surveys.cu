#include "cuda/surveys.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "cuda/elements.h"

namespace oarlock::cuda {
namespace {

/// Pinning memory is slow, so it is done in bulk and never undone.
constexpr int kAnswersAtOnce = 4096;

/// Holds 0 until the device has written it, and then one more than the number of bits in the
/// longest group's length. It is one byte, so it arrives whole.
using Answer = uint8_t;

int read(Answer* answer) { return std::atomic_ref(*answer).load(); }

struct Surveys {
  std::mutex mutex;
  std::unordered_map<const char*, Answer*> by_offsets;
  /// Oldest first. One is free when it is not 0, since until then the device may yet write it.
  std::deque<Answer*> spare;

  Answer* take_spare() {
    if (spare.empty() || read(spare.front()) == 0) {
      void* memory = nullptr;
      check(cudaHostAlloc(&memory, kAnswersAtOnce, cudaHostAllocPortable), "cudaHostAlloc");
      std::memset(memory, 1, kAnswersAtOnce);
      for (int i = 0; i < kAnswersAtOnce; ++i) spare.push_front(static_cast<Answer*>(memory) + i);
    }
    Answer* answer = spare.front();
    spare.pop_front();
    return answer;
  }
};

/// Never destroyed, since plans may be released after the process has begun to end.
Surveys& surveys() {
  static auto* const kSurveys = new Surveys;
  return *kSurveys;
}

struct MeasureGroups {
  static constexpr int kSteps = 8;
  int64_t count;
  Operand offsets;
  long long* answer;

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    int64_t lengths = 0;
#pragma unroll
    for (const int64_t g : steps.number) lengths |= entry(offsets, g + 1) - entry(offsets, g);
    long long own = 1;
    for (; lengths != 0; lengths >>= 1) ++own;
    if (*static_cast<volatile long long*>(answer) < own) atomicMax(answer, own);
  }
};

}  // namespace

void survey_offsets(const Queue& queue, const OarlockView* offsets) {
  const Scratch found(queue, 1, sizeof(long long));
  set_bytes(queue, found.get(), 0, sizeof(long long));
  launch(queue, MeasureGroups{offsets->shape[0] - 1, *offsets, found.get<long long>()});
  Surveys& all = surveys();
  const std::lock_guard lock(all.mutex);
  if (all.by_offsets.contains(Operand(*offsets).data)) return;
  Answer* answer = all.take_spare();
  *answer = 0;
  check(cudaMemcpyAsync(answer, found.get(), 1, cudaMemcpyDeviceToHost, queue.stream),
        "cudaMemcpyAsync");
  all.by_offsets.emplace(Operand(*offsets).data, answer);
}

void forget_offsets(const Operand& offsets) {
  Surveys& all = surveys();
  const std::lock_guard lock(all.mutex);
  const auto survey = all.by_offsets.extract(offsets.data);
  if (!survey.empty()) all.spare.push_back(survey.mapped());
}

int64_t longest_group(const Operand& offsets, int64_t slots) {
  Surveys& all = surveys();
  const std::lock_guard lock(all.mutex);
  const auto survey = all.by_offsets.find(offsets.data);
  const int answer = survey != all.by_offsets.end() ? read(survey->second) : 0;
  return answer == 0 ? slots : std::min(slots, (int64_t{1} << (answer - 1)) - 1);
}

}  // namespace oarlock::cuda
