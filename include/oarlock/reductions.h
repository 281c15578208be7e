#pragma once

#include <optional>
#include <utility>

#include "oarlock/tensor.h"

namespace oarlock {

/// The axes to reduce: all by default, or `1`, or `{0, -1}`, or `Axes::none()`.
class Axes {
 public:
  Axes() = default;
  Axes(int64_t axis) : list_(Dims{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list_(Dims(axes)) {}
  Axes(const Dims& axes) : list_(axes) {}
  static Axes none() { return Dims(); }

  /// Absent for all axes.
  const std::optional<Dims>& list() const { return list_; }

 private:
  std::optional<Dims> list_;
};

struct SumOptions {
  Axes axis{};
  bool keepdims = false;
  /// The result's type. By default floats keep theirs; bool and integers give int64, or float64
  /// from `mean`.
  std::optional<DType> dtype{};
  Tensor out{};
  Context context{};
};

OARLOCK_API Tensor sum(const Tensor& x, const SumOptions& options = {});
OARLOCK_API Tensor mean(const Tensor& x, const SumOptions& options = {});
OARLOCK_API Tensor prod(const Tensor& x, const SumOptions& options = {});

struct ReduceOptions {
  Axes axis{};
  bool keepdims = false;
  Tensor out{};
  Context context{};
};

/// NaN propagates, and tied winners share the gradient equally.
OARLOCK_API Tensor max(const Tensor& x, const ReduceOptions& options = {});
OARLOCK_API Tensor min(const Tensor& x, const ReduceOptions& options = {});
OARLOCK_API Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});
OARLOCK_API Tensor all(const Tensor& x, const ReduceOptions& options = {});
OARLOCK_API Tensor any(const Tensor& x, const ReduceOptions& options = {});

struct VarOptions {
  Axes axis{};
  bool keepdims = false;
  /// The divisor is the number of terms less this: 1 gives the sample variance.
  double correction = 0;
  Tensor out{};
  Context context{};
};

/// These keep their accuracy however large the mean is. bool and integers give float64.
OARLOCK_API Tensor var(const Tensor& x, const VarOptions& options = {});
OARLOCK_API Tensor std(const Tensor& x, const VarOptions& options = {});
/// The variance and the mean, from one call. It takes no `out`.
OARLOCK_API std::pair<Tensor, Tensor> var_mean(const Tensor& x, const VarOptions& options = {});

struct ArgOptions {
  /// By default, the position in the flattened tensor.
  std::optional<int> axis{};
  bool keepdims = false;
  Tensor out{};
  Context context{};
};

/// The first winner, as int64. NaN beats every number.
OARLOCK_API Tensor argmax(const Tensor& x, const ArgOptions& options = {});
OARLOCK_API Tensor argmin(const Tensor& x, const ArgOptions& options = {});

}  // namespace oarlock
