#pragma once

#include <atomic>
#include <memory>

#include "core/waiting.h"
#include "oarlock/backend_fused.h"
#include "oarlock/plans.h"
#include "plans/index_checks.h"

// What plans hold. Their tensors are dense, and int32 wherever that is wide enough.
namespace oarlock {

/// A value that is computed on first use. Racing threads may each compute it, and one copy is kept.
/// It is lock-free, so that no lock can be held across a `fork`.
template <class T>
class Lazy {
 public:
  ~Lazy() { delete newest_.load(); }

  /// `make` gets a launch without an allocator that a plan could outlive.
  template <class Make>
  const T& get(const Launch& launch, const Make& make) const {
    const Entry* newest = newest_.load(std::memory_order_acquire);
    for (const Entry* entry = newest; entry != nullptr; entry = entry->older.get()) {
      if (entry->ready.enqueue_wait(launch)) return entry->value;
    }
    Context context = launch.context();
    if (context.allocator != nullptr && !context.allocator->is_permanent()) {
      context.allocator = nullptr;
    }
    const Launch own(launch.name(), launch.device(), context);
    std::unique_ptr<Entry> entry(new Entry{make(own), ReadyEvent(own)});
    entry->older.reset(newest);
    if (newest_.compare_exchange_strong(newest, entry.get())) return entry.release()->value;
    std::ignore = entry->older.release();
    return get(launch, make);
  }

  /// Call it before any `get`. The value cannot be recomputed, so even if it was produced during
  /// stream capture, every reader gets it.
  void set(T value, const Launch* producer) {
    const bool is_queued =
        producer != nullptr && producer->queues_checks() && producer->capture() == 0;
    newest_ = new Entry{std::move(value), is_queued ? ReadyEvent(*producer) : ReadyEvent()};
  }

 private:
  /// A value computed during stream capture is valid only in that graph, so there may be several.
  struct Entry {
    T value;
    ReadyEvent ready;
    std::unique_ptr<const Entry> older{};
  };

  mutable std::atomic<const Entry*> newest_{nullptr};
};

/// Positions grouped by id, as ids or in CSR form. Whichever form is missing is built on first
/// need. The ids `[1, 0, 1]` have the offsets `[0, 1, 3]` and the order `[1, 0, 2]`.
class Grouping {
 public:
  struct Sorted {
    Tensor offsets;
    /// Undefined if the ids are in order.
    Tensor order;
  };

  /// The ids that occur, in order, and the positions grouped by their place among those.
  struct Distinct {
    Tensor rows;
    std::shared_ptr<const Grouping> groups;
  };

  /// Takes ownership of `ids`, which are in range, or -1 if `mode` allows that. `producer` has
  /// queued the work that writes them, if any is pending.
  Grouping(const Tensor& ids, int64_t size, OutOfRange mode, const Launch* producer = nullptr);
  /// Takes over groups that are valid and, unless it `skips`, end at `count`.
  Grouping(const Sorted& sorted, int64_t count, bool skips = false,
           const Launch* producer = nullptr);
  ~Grouping();

  const Tensor& ids(const Launch& launch) const;
  const Sorted& sorted(const Launch& launch) const;
  /// Takes time in proportion to `count`, however large `size` is.
  const Distinct& distinct(const Launch& launch) const;
  OarlockGroups groups(const Launch& launch) const;
  /// Throws unless the ids are sorted, as a plan that is passed as `offsets` must be. Unless it was
  /// built from offsets, the first call waits for the device.
  void require_in_order(const Launch& launch) const;
  /// Writes the size of each group into a vector of any type.
  void write_counts(const Launch& launch, const Tensor& out) const;

  /// Whether an id may be -1.
  bool has_gaps() const { return mode != OutOfRange::raise; }

  /// The number of groups, and of positions.
  const int64_t size;
  const int64_t count;
  const Device device;
  const DType dtype;
  const OutOfRange mode;
  const bool from_offsets;

 private:
  /// On the second use, calls `survey_offsets`, so that the back end can cache its long groups.
  void count_use(const Launch& launch, const Tensor& offsets) const;

  mutable std::atomic<bool> is_known_in_order_ = false;
  mutable std::atomic<int> uses_ = 0;
  mutable const Tensor* cached_offsets_ = nullptr;
  Lazy<Tensor> ids_;
  Lazy<Sorted> sorted_;
  Lazy<Distinct> distinct_;
};

/// A graph's edges, grouped by one of their ends.
class EdgeSide {
 public:
  explicit EdgeSide(std::shared_ptr<const Grouping> ends) : grouping(std::move(ends)) {}

  /// The other end of each edge, in CSR order: the column indices.
  const Tensor& neighbours(const Launch& launch, const EdgeSide& other) const;

  const std::shared_ptr<const Grouping> grouping;

 private:
  Lazy<Tensor> neighbours_;
};

inline constexpr const char* kNotInOrder =
    "offsets is a Groups whose ids are not in order; gather the rows by groups.order, and pass "
    "groups.offsets";

/// Reaches the private parts of `Groups` and `Graph`.
struct PlanAccess {
  static const Grouping& of(const Groups& groups) { return *groups.grouping_; }
  static Groups groups_of(std::shared_ptr<const Grouping> grouping) {
    return Groups(std::move(grouping));
  }
  static const std::shared_ptr<const Grouping>& shared(const Groups& groups) {
    return groups.grouping_;
  }
  static Graph between(std::shared_ptr<const Grouping> src, std::shared_ptr<const Grouping> dst) {
    return {std::make_shared<EdgeSide>(std::move(src)), std::make_shared<EdgeSide>(std::move(dst))};
  }
  static const Grouping& sources(const Graph& graph) { return *graph.src_->grouping; }
  static const Grouping& destinations(const Graph& graph) { return *graph.dst_->grouping; }
  /// The source of each edge, with the edges sorted by destination.
  static const Tensor& neighbours(const Launch& launch, const Graph& graph) {
    return graph.dst_->neighbours(launch, *graph.src_);
  }
};

/// `gather` on the first axis, unrecorded. A position of -1 gives 0.
Tensor take_rows(const Launch& launch, const Tensor& x, const Tensor& positions);

/// Holds a checked, flat copy of `ids`, which is sorted on first use.
std::shared_ptr<const Grouping> grouping_from_ids(const Launch& launch, const Tensor& ids,
                                                  const ops::IndexRange& range);
/// The runs of `segment_addmm`, whose offsets end at or before `rows`.
Groups runs_of_offsets(const char* name, const Tensor& offsets, int64_t rows,
                       const Context& context);
void require_end_within(const char* name, int64_t end, int64_t rows);
/// The edges from a table's rows to the bags of `embedding_bag`.
Graph graph_of_bags(IndexArg ids, IndexArg offsets, int64_t height,
                    std::optional<int64_t> padding_index, const CsrOptions& options);

}  // namespace oarlock
