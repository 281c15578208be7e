#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "oarlock/tensor.h"

namespace oarlock {

enum class Reduce : int32_t {
  assign,
  sum,
  mean,
  prod,
  max,
  min,
  logsumexp,
  argmax,
  argmin,
  var,
  std,
  count
};
inline constexpr const char* kReduceNames[] = {"assign", "sum", "mean",      "prod",
                                               "max",    "min", "logsumexp", "argmax",
                                               "argmin", "var", "std",       "count"};

/// What an index outside its range does. Only CUDA can `defer`; other devices raise at once.
enum class OutOfRange : int32_t { raise, skip, defer };

class Grouping;
class EdgeSide;

struct GroupsOptions {
  /// The number of groups. The default is one more than the largest id.
  std::optional<int64_t> size{};
  OutOfRange out_of_range = OutOfRange::raise;
  Context context{};
};

/// Positions grouped by id, checked and built once. It is immutable, owns a copy of its ids, and
/// may be shared between threads. The tensors that it gives out are int64 copies.
class OARLOCK_API Groups {
 public:
  /// `ids` is 1-d, in any order, with values in `[0, size)`.
  explicit Groups(const Tensor& ids, const GroupsOptions& options = {});
  /// Group `g` has the positions from `offsets[g]` up to `offsets[g + 1]`.
  static Groups from_offsets(const Tensor& offsets, const Context& context = {});

  /// The number of groups.
  int64_t size() const;
  /// The number of positions, skipped ones included.
  int64_t num_positions() const;
  Device device() const;

  /// The group of each position; -1 where it was skipped.
  Tensor ids(const Context& context = {}) const;
  /// The positions, stably sorted by group; skipped ones come last.
  Tensor order(const Context& context = {}) const;
  /// The inverse of `order()`.
  Tensor position(const Context& context = {}) const;
  /// Where each group starts in `order()`, and where the last one ends.
  Tensor offsets(const Context& context = {}) const;
  Tensor counts(const Context& context = {}) const;

  Groups to(Device device) const;
  /// Builds now what a backward pass would build on first need.
  void prepare_backward(const Context& context = {}) const;

 private:
  friend struct PlanAccess;
  explicit Groups(std::shared_ptr<const Grouping> grouping) : grouping_(std::move(grouping)) {}

  std::shared_ptr<const Grouping> grouping_;
};

struct GraphOptions {
  /// The default is `num_src`.
  std::optional<int64_t> num_dst{};
  /// With `skip`, an edge with either end out of range is absent.
  OutOfRange out_of_range = OutOfRange::raise;
  Context context{};
};

struct CsrOptions {
  OutOfRange out_of_range = OutOfRange::raise;
  Context context{};
};

/// A plan for the edges `src[e] -> dst[e]`. Like `Groups`, it is immutable and may be shared.
class OARLOCK_API Graph {
 public:
  Graph(const Tensor& src, const Tensor& dst, int64_t num_src, const GraphOptions& options = {});
  /// Destination `d` has the edges from `offsets[d]` up to `offsets[d + 1]`.
  static Graph from_csr(const Tensor& offsets, const Tensor& src, int64_t num_src,
                        const CsrOptions& options = {});

  int64_t num_src() const;
  int64_t num_dst() const;
  int64_t num_edges() const;
  Device device() const;

  /// The edges grouped by source, and by destination.
  Groups src() const;
  Groups dst() const;

  /// Every edge turned around. It shares this plan's work.
  Graph reversed() const;
  /// The graph in destination order, and for each of its edges the number that it has here.
  std::pair<Graph, Tensor> sorted(const Context& context = {}) const;

  Graph to(Device device) const;
  /// Builds now what a backward pass would build on first need.
  void prepare_backward(const Context& context = {}) const;

 private:
  friend struct PlanAccess;
  Graph(std::shared_ptr<const EdgeSide> src, std::shared_ptr<const EdgeSide> dst)
      : src_(std::move(src)), dst_(std::move(dst)) {}

  std::shared_ptr<const EdgeSide> src_;
  std::shared_ptr<const EdgeSide> dst_;
};

/// A parameter that takes either an integer tensor or a `Groups`. It does not own it.
class IndexArg {
 public:
  IndexArg(const Tensor& tensor) : tensor_(&tensor) {}
  IndexArg(const Groups& groups) : groups_(&groups) {}

  const Tensor* tensor() const { return tensor_; }
  const Groups* groups() const { return groups_; }

 private:
  const Tensor* tensor_ = nullptr;
  const Groups* groups_ = nullptr;
};

}  // namespace oarlock
