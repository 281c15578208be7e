#include "plans/index_checks.h"

#include <bit>
#include <utility>

#include "core/fail.h"
#include "core/waiting.h"

namespace oarlock::ops {
namespace {

std::string subscript(const Dims& shape, int64_t flat) {
  Dims place = shape;
  for (int i = shape.size() - 1; i >= 0; flat /= shape[i--]) place[i] = flat % shape[i];
  return shape.empty() ? "" : formatted("{}", place);
}

FaultSource source_of(const Launch& launch, const IndexRange& range) {
  return {launch.name(), range.argument, range.bound, range.first_axis};
}

void check_on_host(const Launch& launch, const Tensor& index, const IndexRange& range) {
  // A broadcast index may be far larger than its memory, so only its first repeat is read.
  const Tensor distinct = without_repeats(index, range.tuples ? 1U << (index.rank() - 1) : 0);
  const Dims& shape = distinct.shape();
  const Tensor flat = launch.reshaped(distinct, {distinct.numel()});
  constexpr int64_t kChunk = 1 << 14;
  std::vector<int64_t> chunk;
  for (int64_t i = 0; i < flat.numel(); ++i) {
    if (i % kChunk == 0) {
      chunk = launch.download_integers(subrange(flat, i, std::min(kChunk, flat.numel() - i)));
    }
    const int64_t value = chunk[i % kChunk];
    const auto component = static_cast<int>(i % range.extents.size());
    const int64_t extent = range.extents[component];
    if (value < extent && value >= (range.wrap ? -extent : 0)) continue;
    fail<IndexError>(launch.name(), "{}{} is {}, but {}{}", range.argument, subscript(shape, i),
                     value, source_of(launch, range).describe_bound(component), extent);
  }
}

void queue_check(const Launch& launch, const OarlockResolve& args, const Tensor& index,
                 const IndexRange& range) {
  const auto note = std::bit_cast<OarlockNote>(source_of(launch, range));
  const bool defers = on_device(launch, range.mode) == OutOfRange::defer;
  launch.run(&OarlockBackend::queue_resolve, &args, defers ? &note : nullptr);
  if (defers) return;
  QueuedChecks::add(launch, [=, name = launch.name(), context = launch.context()] {
    check_on_host(Launch(name, index.device(), context), index, range);
  });
}

}  // namespace

OutOfRange checked_mode(const char* name, OutOfRange mode) {
  if (static_cast<size_t>(mode) >= std::size(kOutOfRangeNames)) {
    fail<ValueError>(name, "out_of_range must be raise, skip or defer, but it is {}",
                     std::to_underlying(mode));
  }
  return mode;
}

void refuse_index(const Launch& launch, const Tensor& index, const IndexRange& range) {
  check_on_host(launch, index, range);
  fail<IndexError>(launch.name(), "{} changed during the call", range.argument);
}

void resolve(const Launch& launch, const Tensor& keys, const Tensor& index, const IndexRange& range,
             const Dims& multipliers, int64_t origin) {
  if (index.numel() == 0) {
    if (keys.defined()) launch.fill(keys, {});
    return;
  }
  const bool skips = range.mode == OutOfRange::skip;
  OarlockResolve args{
      view_of(keys),
      {view_of(index), 0, static_cast<int32_t>(range.wrap), static_cast<int32_t>(skips)},
      range.extents.size(),
      range.tuples ? index.strides()[index.rank() - 1] : 0,
      {},
      {},
      origin};
  if (range.tuples) --args.index.view.rank;
  std::ranges::copy(range.extents, args.extents);
  std::ranges::copy(multipliers, args.multipliers);
  if (!skips && launch.queues_checks()) return queue_check(launch, args, index, range);
  if (!launch.run_indexed(&OarlockBackend::resolve, &args)) refuse_index(launch, index, range);
}

int64_t checked_size(const char* name, const char* argument, int64_t size) {
  if (size < 0 || size > int64_t{1} << 59) {
    fail<ValueError>(name, "{} must be from 0 to 2^59, but it is {}", argument, size);
  }
  return size;
}

int64_t group_count(const Launch& launch, const Tensor& ids, std::optional<int64_t> size) {
  if (size || ids.numel() == 0) return checked_size(launch.name(), "size", size.value_or(0));
  const Tensor largest = launch.empty({1}, DType::int64);
  launch.reduce(OARLOCK_MAX, largest, without_repeats(ids));
  const int64_t id = launch.download_integers(largest)[0];
  return id < 0 ? 0 : checked_size(launch.name(), "the largest id", id) + 1;
}

}  // namespace oarlock::ops
