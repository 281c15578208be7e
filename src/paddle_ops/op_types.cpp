// Each of Paddle's types in terms of the operators.
#include <cmath>

#include "dispatch/checks.h"
#include "oarlock/addmm.h"
#include "oarlock/elementwise.h"
#include "oarlock/indexing.h"
#include "oarlock/reductions.h"
#include "oarlock/segments.h"
#include "oarlock/slicing.h"
#include "oarlock/views.h"
#include "paddle_ops/gradient.h"

namespace oarlock::paddle_ops {
namespace {

bool names_axis(const Dims& axes, int64_t axis, const Tensor& x) {
  const auto from_front = [&](int64_t any) { return any < 0 ? any + x.rank() : any; };
  return std::ranges::count(axes, from_front(axis), from_front) > 0;
}

LoDView lod_if(bool keeps_rows, const Slot& slot) { return keeps_rows ? slot.lod : LoDView(); }

// Gathers and scatters

Tensor flat_index(const Tensor& index) {
  return index.rank() == 2 && index.size(1) == 1 ? reshape(index, {-1}) : index;
}

Result run_gather(const Request& op, const Tensor& out) {
  const Slot& x = op["X"];
  const Slot& index = op["Index"];
  const auto given = op.integers_in("Axis");
  if (given && given->size() != 1) {
    fail<ValueError>(kRunOp, "Axis must have one element, but it has {}", given->size());
  }
  const int axis =
      ops::checked_axis(kRunOp, "X", x.tensor, given ? given->front() : op.integer("axis", 0));
  return {gather(x.tensor, flat_index(index.tensor),
                 {.axis = axis, .out = out, .context = op.context()}),
          axis == 0 ? index.lod : x.lod};
}

Result run_gather_nd(const Request& op, const Tensor& out) {
  const Slot& index = op["Index"];
  return {gather_nd(op["X"].tensor, index.tensor, {.out = out, .context = op.context()}),
          lod_if(index.tensor.rank() > 1, index)};
}

Result run_scatter(const Request& op, const Tensor& out) {
  const Slot& x = op["X"];
  const bool overwrite = op.flag("overwrite", true);
  return {scatter(x.tensor, flat_index(op["Ids"].tensor), op["Updates"].tensor,
                  {.reduce = overwrite ? Reduce::assign : Reduce::sum,
                   .include_self = overwrite,
                   .out = out,
                   .context = op.context()}),
          x.lod};
}

Result run_scatter_nd_add(const Request& op, const Tensor& out) {
  const Slot& x = op["X"];
  return {scatter_nd(x.tensor, op["Index"].tensor, op["Updates"].tensor,
                     {.reduce = Reduce::sum, .out = out, .context = op.context()}),
          x.lod};
}

std::optional<Dims> absent_from_scatter(const Request& op, std::string_view slot,
                                        const Dims& out_shape, bool) {
  if (slot == "X") return out_shape;
  const Tensor& table = op[kOutGradient].tensor;
  if (op.type().name == "scatter") {
    return shape_of_result(table, [&] { return gather(table, flat_index(op["Ids"].tensor)); });
  }
  return shape_of_result(table, [&] { return gather_nd(table, op["Index"].tensor); });
}

// Slices and padding

Dims bounds(const Request& op, const char* attribute, const char* tensor, const char* list) {
  const auto given = op.integers_in(tensor, list);
  return given ? *given : op.integers(attribute);
}

Result run_slice(const Request& op, const Tensor& out) {
  const Slot& x = op["Input"];
  const Dims axes = op.integers("axes");
  const Dims decreased = op.integers("decrease_axis");
  const Dims flags = op.integers("infer_flags");
  const Dims starts = bounds(op, "starts", "StartsTensor", "StartsTensorList");
  const Dims steps = bounds(op, "strides", "StridesTensor", "StridesTensorList");
  Dims ends = bounds(op, "ends", "EndsTensor", "EndsTensorList");
  bool reverses_rows = false;
  for (int i = 0; i < std::min({axes.size(), starts.size(), ends.size()}); ++i) {
    const bool backwards = i < steps.size() && steps[i] < 0;
    reverses_rows |= backwards && names_axis({axes[i]}, 0, x.tensor);
    // Paddle writes x[i] as i:i+1, and flags an i that is known only at run time. It may be -1.
    if (starts[i] == -1 && ends[i] == 0 && i < flags.size() && flags[i] == -1 &&
        names_axis(decreased, axes[i], x.tensor)) {
      ends[i] = backwards ? -2 : INT64_MAX;
    }
  }
  Tensor result =
      slice(x.tensor, axes, starts, ends,
            {.steps = steps, .decrease_axes = decreased, .out = out, .context = op.context()});
  const bool keeps_rows = !x.lod.empty() && !reverses_rows && !names_axis(decreased, 0, x.tensor) &&
                          result.size(0) == x.tensor.size(0);
  return {std::move(result), lod_if(keeps_rows, x)};
}

std::vector<std::pair<int64_t, int64_t>> paddings(const Request& op, int rank) {
  const std::vector<int64_t> flat = op.integers("paddings");
  if (std::ssize(flat) != 2 * rank) {
    fail<ValueError>(kRunOp, "paddings has {} entries, but X needs {}: two for each axis",
                     flat.size(), 2 * rank);
  }
  std::vector<std::pair<int64_t, int64_t>> pairs(rank);
  for (int i = 0; i < rank; ++i) pairs[i] = {flat[2 * i], flat[2 * i + 1]};
  return pairs;
}

Result run_pad(const Request& op, const Tensor& out) {
  const Slot& x = op["X"];
  Tensor result = pad(x.tensor, paddings(op, x.tensor.rank()),
                      {.value = op.number("pad_value", 0), .out = out, .context = op.context()});
  const bool keeps_rows = !x.lod.empty() && result.size(0) == x.tensor.size(0);
  return {std::move(result), lod_if(keeps_rows, x)};
}

/// Paddings that are too large are clamped here, and fail later in the shape check of `Out@GRAD`.
std::optional<Dims> absent_from_pad(const Request& op, std::string_view, const Dims& out_shape,
                                    bool) {
  Dims shape = out_shape;
  for (int i = 0; const auto& [before, after] : paddings(op, shape.size())) {
    shape[i] -= std::clamp<int64_t>(before, 0, shape[i]);
    shape[i] -= std::clamp<int64_t>(after, 0, shape[i]);
    ++i;
  }
  return shape;
}

// Reductions

std::optional<DType> out_dtype(const Request& op) {
  // Paddle's `VarType`, in the order of `DType`.
  constexpr int64_t kCodes[] = {0, 21, 20, 1, 2, 3, 4, 22, 5, 6};
  const bool is_name = op.is_text("out_dtype");
  const std::string_view name = is_name ? op.text("out_dtype", {}) : "";
  const int64_t code = is_name ? -1 : op.integer("out_dtype", -1);
  if (!is_name && code == -1) return std::nullopt;
  for (int i = 0; const int64_t known : kCodes) {
    const auto dtype = static_cast<DType>(i++);
    if (code == known || name == name_of(dtype)) return dtype;
  }
  std::vector<std::string> valid = {"-1 (unset)"};
  for (int i = 0; const int64_t known : kCodes) {
    valid.push_back(formatted("{} ({})", known, static_cast<DType>(i++)));
  }
  refuse_name("out_dtype", is_name ? std::string(name) : std::to_string(code), valid);
}

/// Counted from the front, in order and without repeats.
Dims reduced_axes(const Request& op, const Tensor& x) {
  const auto given = op.integers_in("AxisTensor", "AxisTensorList");
  const std::vector<int64_t> dim = given ? *given : op.integers("dim", {0});
  uint32_t mask = ~0U;
  if (!op.flag("reduce_all", false) && !dim.empty()) {
    mask = 0;
    for (const int64_t axis : dim) {
      const bool names_scalar = x.rank() == 0 && (axis == 0 || axis == -1);
      if (!names_scalar) mask |= 1U << ops::checked_axis(kRunOp, "X", x, axis);
    }
  }
  Dims axes;
  for (int i = 0; i < x.rank(); ++i) {
    if ((mask >> i & 1U) != 0) axes.push_back(i);
  }
  return axes;
}

template <class Options, Tensor (*kReduce)(const Tensor&, const Options&)>
Result run_reduce(const Request& op, const Tensor& out) {
  const Slot& x = op["X"];
  const Dims axes = reduced_axes(op, x.tensor);
  const LoDView lod = lod_if(!names_axis(axes, 0, x.tensor), x);
  const std::optional<DType> dtype = out_dtype(op);
  Options options{.axis = axes, .keepdims = op.flag("keep_dim", false), .context = op.context()};
  constexpr bool kAccumulates = std::is_same_v<Options, SumOptions>;
  if (!dtype || (kAccumulates && is_float(*dtype))) {
    if constexpr (kAccumulates) options.dtype = dtype;
    options.out = out;
    return {kReduce(x.tensor, options), lod};
  }
  // As in Paddle, it is the terms of a sum that are truncated to integers, not the sum.
  const Tensor result = kAccumulates
                            ? kReduce(cast(x.tensor, *dtype, {.context = op.context()}), options)
                            : kReduce(x.tensor, options);
  return {cast(result, *dtype, {.out = out, .context = op.context()}), lod};
}

OpType reduction(std::string_view name, Result (*forward)(const Request&, const Tensor&),
                 Role role = Role::data) {
  return {name,
          {{"X", role}, {"AxisTensor", Role::optional}, {"AxisTensorList", Role::list}},
          {"dim", "keep_dim", "reduce_all", "in_dtype", "out_dtype"},
          forward};
}

// Matrix products

Result run_addmm(const Request& op, const Tensor& out) {
  const Slot& input = op["Input"];
  const Slot& x = op["X"];
  for (const char* slot : {"X", "Y"}) ops::require_rank("addmm", slot, op[slot].tensor, 2);
  Tensor result = addmm(input.tensor, x.tensor, op["Y"].tensor,
                        {.beta = op.number("Beta", 1).real(),
                         .alpha = op.number("Alpha", 1).real(),
                         .out = out,
                         .context = op.context()});
  const bool has_rows = input.tensor.rank() == 2 && input.tensor.size(0) == result.size(0);
  return {std::move(result), x.lod.empty() ? lod_if(has_rows, input) : x.lod};
}

std::optional<Dims> absent_from_addmm(const Request& op, std::string_view slot,
                                      const Dims& out_shape, bool wanted) {
  if (slot == "Input") return wanted ? std::nullopt : std::optional(Dims());
  const Slot* other = op.find(slot == "X" ? "Y" : "X");
  if (out_shape.size() != 2 || (other != nullptr ? other->tensor.rank() != 2 : wanted)) return {};
  const int64_t inner = other != nullptr ? other->tensor.size(slot == "X" ? 0 : 1) : 0;
  return slot == "X" ? Dims{out_shape[0], inner} : Dims{inner, out_shape[1]};
}

// Sequences

/// The innermost sequences of `X`.
class Sequences {
 public:
  explicit Sequences(const Request& op) : op_(op), x_(op["X"]) {
    if (x_.lod.empty()) fail<ValueError>(kRunOp, "X must have LoD, but it has none");
  }

  LoDView outer_lod() const { return LoDView(x_.lod).first(x_.lod.size() - 1); }

  Tensor reduce(Reduce kind, const Tensor& out, std::optional<DType> dtype = {}) const {
    const Groups groups = Groups::from_offsets(upload(x_.lod.back()), op_.context());
    return segment_reduce(
        x_.tensor, groups,
        {.reduce = kind,
         .fill = kind == Reduce::argmax ? -1 : pad_value(),
         .dtype = kind == Reduce::argmax ? dtype : dtype.value_or(x_.tensor.dtype()),
         .out = out,
         .context = op_.context()});
  }

  Tensor sum_over_root_of_length(const Tensor& out) const {
    ops::require_float(kRunOp, "X", x_.tensor);
    const DType dtype = x_.tensor.dtype();
    const DType wide = compute_type(dtype);
    const auto root = [](int64_t first, int64_t end) {
      return std::sqrt(std::max<int64_t>(end - first, 1));
    };
    const Tensor roots = wide == DType::float64 ? column(each<double>(root))  //
                                                : column(each<float>(root));
    const Tensor sums = reduce(Reduce::sum, {}, wide);
    if (wide == dtype) return div(sums, roots, into(out));
    return cast(div(sums, roots, into({})), dtype, into(out));
  }

  Tensor first_or_last(bool last, const Tensor& out) const {
    const std::vector<int64_t> rows = each<int64_t>([&](int64_t first, int64_t end) {
      return first == end ? -1 : last ? end - 1 : first;
    });
    const bool pads = pad_value().real() != 0 && std::ranges::count(rows, -1) > 0;
    Tensor picked = gather(
        x_.tensor, upload(rows),
        {.out_of_range = OutOfRange::skip, .out = pads ? Tensor() : out, .context = op_.context()});
    if (!pads) return picked;
    const Tensor padding = Tensor::full({}, pad_value(), picked.dtype(), placement());
    return where(column(each<bool>(std::less<>())), picked, padding, into(out));
  }

 private:
  Scalar pad_value() const { return op_.number("pad_value", 0); }
  TensorOptions placement() const { return {x_.tensor.device(), op_.context()}; }
  CallOptions into(const Tensor& out) const { return {out, op_.context()}; }
  Tensor upload(const std::vector<int64_t>& values) const {
    return Tensor::from(values, {}, placement());
  }

  /// `function(first row, end)` of each sequence.
  template <class T, class Function>
  std::vector<T> each(const Function& function) const {
    const std::vector<int64_t>& offsets = x_.lod.back();
    std::vector<T> values(offsets.size() - 1);
    for (size_t i = 0; i < values.size(); ++i) values[i] = function(offsets[i], offsets[i + 1]);
    return values;
  }

  /// Shaped to broadcast along the rows of the result.
  template <class T>
  Tensor column(const std::vector<T>& values) const {
    Dims shape = Dims::filled(x_.tensor.rank(), 1);
    shape[0] = std::ssize(values);
    return Tensor::from(values, shape, placement());
  }

  const Request& op_;
  const Slot& x_;
};

std::string_view pool_type(const Request& op) { return op.text("pooltype", "AVERAGE"); }

Tensor pool(const Sequences& sequences, std::string_view kind, const Tensor& out) {
  if (kind == "SUM") return sequences.reduce(Reduce::sum, out);
  if (kind == "AVERAGE") return sequences.reduce(Reduce::mean, out);
  if (kind == "SQRT") return sequences.sum_over_root_of_length(out);
  if (kind == "MAX") return sequences.reduce(Reduce::max, out);
  if (kind == "FIRST" || kind == "LAST") return sequences.first_or_last(kind == "LAST", out);
  refuse_name("pooltype", kind, {"SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"});
}

Result run_sequence_pool(const Request& op, const Tensor& out) {
  const Sequences sequences(op);
  return {pool(sequences, pool_type(op), out), sequences.outer_lod()};
}

Result find_max_index(const Request& op) {
  if (pool_type(op) != "MAX") {
    fail<ValueError>(kRunOp, "MaxIndex is for pooltype MAX, but that is {}", pool_type(op));
  }
  const Sequences sequences(op);
  return {cast(sequences.reduce(Reduce::argmax, {}), DType::int32, {.context = op.context()}),
          sequences.outer_lod()};
}

}  // namespace

std::span<const OpType> op_types() {
  using enum Role;
  // Never destroyed, because another thread may be in a call while the process ends.
  static const auto& kTypes = *new std::vector<OpType>{
      {"gather",
       {{"X"}, {"Index", required}, {"Axis", optional}},
       {"axis", "overwrite"},
       run_gather},
      {"gather_nd", {{"X"}, {"Index", required}}, {}, run_gather_nd},
      {"scatter",
       {{"X", data, "Ref"}, {"Ids", required, "Index"}, {"Updates"}},
       {"overwrite"},
       run_scatter,
       absent_from_scatter},
      {"scatter_nd_add",
       {{"X"}, {"Index", required}, {"Updates"}},
       {},
       run_scatter_nd_add,
       absent_from_scatter},
      {"slice",
       {{"Input"},
        {"StartsTensor", optional},
        {"EndsTensor", optional},
        {"StartsTensorList", list},
        {"EndsTensorList", list}},
       {"axes", "starts", "ends", "decrease_axis", "infer_flags"},
       run_slice},
      {"strided_slice",
       {{"Input"},
        {"StartsTensor", optional},
        {"EndsTensor", optional},
        {"StridesTensor", optional},
        {"StartsTensorList", list},
        {"EndsTensorList", list},
        {"StridesTensorList", list}},
       {"axes", "starts", "ends", "strides", "decrease_axis", "infer_flags"},
       run_slice},
      {"pad", {{"X"}}, {"paddings", "pad_value"}, run_pad, absent_from_pad},
      reduction("reduce_sum", run_reduce<SumOptions, sum>),
      reduction("reduce_mean", run_reduce<SumOptions, mean>),
      reduction("reduce_max", run_reduce<ReduceOptions, max>),
      reduction("reduce_min", run_reduce<ReduceOptions, min>),
      reduction("reduce_prod", run_reduce<SumOptions, prod>),
      reduction("reduce_all", run_reduce<ReduceOptions, all>, required),
      reduction("reduce_any", run_reduce<ReduceOptions, any>, required),
      {"addmm", {{"Input"}, {"X"}, {"Y"}}, {"Alpha", "Beta"}, run_addmm, absent_from_addmm},
      {.name = "sequence_pool",
       .inputs = {{"X"}},
       .attributes = {"pooltype", "pad_value"},
       .forward = run_sequence_pool,
       .side_output = "MaxIndex",
       .compute_side_output = find_max_index}};
  return kTypes;
}

}  // namespace oarlock::paddle_ops
