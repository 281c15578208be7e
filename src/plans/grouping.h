#pragma once

#include <atomic>
#include <memory>

#include "core/waiting.h"
#include "oarlock/backend_fused.h"
#include "oarlock/plans.h"
#include "plans/index_checks.h"

// What plans hold. Their tensors are dense, and int32 wherever that is wide enough.
namespace oarlock {

/// A value made on first need. Threads that race may each make it, and one copy is kept; no lock
/// means that none can be held across a `fork`.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete newest_.load(); }

  /// `make` gets a launch without an allocator that a plan could outlive.
  template <class Make>
  const T& get(const Launch& launch, const Make& make) const {
    const Made* newest = newest_.load(std::memory_order_acquire);
    for (const Made* made = newest; made != nullptr; made = made->older.get()) {
      if (made->readiness.admit(launch)) return made->value;
    }
    Context context = launch.context();
    if (context.allocator != nullptr && !context.allocator->is_permanent()) {
      context.allocator = nullptr;
    }
    const Launch own(launch.name(), launch.device(), context);
    std::unique_ptr<Made> made(new Made{make(own), Readiness(own)});
    made->older.reset(newest);
    if (newest_.compare_exchange_strong(newest, made.get())) return made.release()->value;
    std::ignore = made->older.release();
    return get(launch, make);
  }

  /// Before any `get`. It cannot be made again, so it serves outside a graph that captured it too.
  void set(T value, const Launch* maker) {
    const bool is_queued = maker != nullptr && maker->queues_checks() && maker->capture() == 0;
    newest_ = new Made{std::move(value), is_queued ? Readiness(*maker) : Readiness()};
  }

 private:
  /// There are several only if a graph has captured the making of one, which then serves it alone.
  struct Made {
    T value;
    Readiness readiness;
    std::unique_ptr<const Made> older{};
  };

  mutable std::atomic<const Made*> newest_{nullptr};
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

  /// Takes over `ids`, which are in range, or -1 if `mode` allows that. `maker` has queued the work
  /// that writes them, if any is pending.
  Grouping(const Tensor& ids, int64_t size, OutOfRange mode, const Launch* maker = nullptr);
  /// Takes over groups that are valid and, unless it `skips`, end at `count`.
  Grouping(const Sorted& sorted, int64_t count, bool skips = false, const Launch* maker = nullptr);
  ~Grouping();

  const Tensor& ids(const Launch& launch) const;
  const Sorted& sorted(const Launch& launch) const;
  /// Its cost is by `count`, not by `size`.
  const Distinct& distinct(const Launch& launch) const;
  OarlockGroups groups(const Launch& launch) const;
  /// For a plan that is given as offsets. Unless it was made of some, the first call waits.
  void require_in_order(const Launch& launch) const;
  /// Into a vector of any type.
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
  /// On their second use, lets the back end look for long groups once, rather than at every call.
  void count_use(const Launch& launch, const Tensor& offsets) const;

  mutable std::atomic<bool> is_known_in_order_ = false;
  mutable std::atomic<int> uses_ = 0;
  mutable const Tensor* surveyed_ = nullptr;
  Lazy<Tensor> ids_;
  Lazy<Sorted> sorted_;
  Lazy<Distinct> distinct_;
};

/// A graph's edges, grouped by one of their ends.
class EdgeSide {
 public:
  explicit EdgeSide(std::shared_ptr<const Grouping> ends) : grouping(std::move(ends)) {}

  /// The other end of the edge in each slot.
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
  /// The source of the edge in each slot of the destinations.
  static const Tensor& neighbours(const Launch& launch, const Graph& graph) {
    return graph.dst_->neighbours(launch, *graph.src_);
  }
};

/// `gather` on the first axis, unrecorded. A position of -1 gives 0.
Tensor take_rows(const Launch& launch, const Tensor& x, const Tensor& positions);

/// Of a checked, flat copy of `ids`. It is sorted only on need.
std::shared_ptr<const Grouping> own_grouping(const Launch& launch, const Tensor& ids,
                                             const ops::IndexRange& range);
/// The runs of `segment_addmm`, whose offsets end at or before `rows`.
Groups runs_of_offsets(const char* name, const Tensor& offsets, int64_t rows,
                       const Context& context);
void require_end_within(const char* name, int64_t end, int64_t rows);
/// The edges from a table's rows to the bags of `embedding_bag`.
Graph graph_of_bags(IndexArg ids, IndexArg offsets, int64_t height,
                    std::optional<int64_t> padding_index, const CsrOptions& options);

}  // namespace oarlock
