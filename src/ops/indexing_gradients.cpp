#include "ops/expressions.h"
#include "ops/indexing.h"
#include "plans/grouping.h"

namespace oarlock::ops {
namespace {

void lower_update_counts(const Call& call, const Launch& launch, const Target& out) {
  const Addressing addressing(call, out.tensor.shape());
  if (const Grouping* plan = addressing.fitting_plan()) {
    return plan->write_counts(launch, try_reshape(out.tensor, {plan->size}));
  }
  addressing.scatter(launch, out, kAbsent, {}, launch.full({}, 1, DType::int64), Reduce::sum, true);
}

Dims narrow_table_shape(const Call& call) {
  return Addressing(call, call[kTable].shape()).narrow_table_shape();
}

/// Numbers the updates, scatters the numbers, and sees which updates find their own again.
void lower_is_last_writer(const Call& call, const Launch& launch, const Target& out) {
  if (out.tensor.numel() == 0) return;
  const Dims narrow = narrow_table_shape(call);
  const Addressing addressing(call, narrow);
  const Tensor numbers = launch.iota(addressing.shape(), index_type_for(out.tensor.numel()));
  const Tensor table = launch.empty(narrow, numbers.dtype());
  addressing.scatter(launch, {table}, kAbsent, {}, numbers, Reduce::assign, true);
  const Tensor found = launch.empty(addressing.shape(), numbers.dtype());
  addressing.gather(launch, {found}, table);
  launch.map(OARLOCK_EQUAL, out.tensor, found, numbers);
}

/// For each update, whether no later one goes to its place, in a shape that broadcasts to theirs.
const Operator& kIsLastWriter = define({
    .name = "is_last_writer",
    .inputs = {"like", "index"},
    .attributes = IndexAttributes{},
    .infer = [](const Call& call) -> OutputTypes {
      const Dims narrow = narrow_table_shape(call);
      return {{Addressing(call, narrow).shape(), DType::boolean}};
    },
    .lower = lower_is_last_writer,
});

void lower_last_writers(const Call& call, const Launch& launch, const Target& out) {
  const Tensor index = Addressing(call, call[kTable].shape()).index(launch);
  const Tensor is_last = launch.empty(kIsLastWriter.infer(call)[0].shape, DType::boolean);
  lower_is_last_writer(call, launch, {is_last});
  launch.map(OARLOCK_WHERE, out.tensor, index, launch.full({}, INT64_MIN, DType::int64),
             try_reshape(is_last, index.shape()));
}

/// The index, but out of range for each update that a later one overwrites. Not for tuples.
const Operator& kLastWriters = define({
    .name = "last_writers",
    .inputs = {"like", "index"},
    .attributes = IndexAttributes{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{call.groups != nullptr ? Dims{call.groups->num_positions()} : call[kIndex].shape(),
               DType::int64}};
    },
    .lower = lower_last_writers,
});

/// Gathers and scatters through the index or plan of the call being differentiated.
class SameIndex {
 public:
  explicit SameIndex(Rule& rule) : rule_(rule), how_(rule.get<IndexAttributes>()) {}

  Value emit(const Operator& op, Value table) const {
    return rule_.emit(op, {table, rule_.input(kIndex)}, how_, PlanUse::same);
  }
  Value gather(Value table) const { return emit(kGather, table); }

  Value scatter(Value table, Value updates, Reduce reduce, bool include_self = true) const {
    IndexAttributes how = how_;
    how.reduce = reduce;
    how.include_self = include_self;
    return rule_.emit(kScatter, {table, rule_.input(kIndex), updates}, how, PlanUse::same);
  }

  /// A constant in the shape of the output.
  Value table_of(Scalar value, DType dtype) const {
    return broadcast_like(constant(rule_, value, dtype), rule_.upstream());
  }

 private:
  Rule& rule_;
  const IndexAttributes& how_;
};

/// The gradients of the old values and of the updates. The first counts only with `include_self`.
struct Gradients {
  Value table;
  Value updates;
};

Gradients of_assign(Rule& rule, const SameIndex& index) {
  // A tuple may have no entry to mark as skipped.
  if (rule.get<IndexAttributes>().form == IndexForm::nd) {
    const Value is_last = index.emit(kIsLastWriter, rule.upstream());
    return {{}, where(is_last, index.gather(rule.upstream()), constant(rule, 0))};
  }
  IndexAttributes skipping = rule.get<IndexAttributes>();
  skipping.out_of_range = OutOfRange::skip;
  return {
      {},
      rule.emit(kGather, {rule.upstream(), index.emit(kLastWriters, rule.upstream())}, skipping)};
}

Gradients of_mean(Rule& rule, const SameIndex& index, bool with_self) {
  const Value counts = index.emit(kUpdateCounts, rule.upstream());
  const Value share =
      divide(rule.upstream(), with_self ? counts + constant(rule, 1) : at_least_one(counts),
             rule.kind(kUpdates).dtype);
  return {share, index.gather(share)};
}

Gradients of_winners(Rule& rule, const SameIndex& index, bool with_self) {
  const Value zero = constant(rule, 0);
  const Value wins = same(rule.input(kUpdates), index.gather(rule.output()));
  const Value old_wins = with_self ? same(rule.input(kTable), rule.output()) : zero;
  const Value ties = index.scatter(index.table_of(0, DType::int64), wins, Reduce::sum);
  const Value share = rule.upstream() / at_least_one(with_self ? ties + old_wins : ties);
  return {where(old_wins, share, zero), where(wins, index.gather(share), zero)};
}

Gradients of_logsumexp(Rule& rule, const SameIndex& index) {
  const DType dtype = rule.kind(kUpdates).dtype;
  IndexAttributes wide = rule.get<IndexAttributes>();
  wide.dtype = compute_type(dtype);
  const Value softmax =
      rule.emit(kSegmentSoftmax, {rule.input(kUpdates), rule.input(kIndex)}, wide, PlanUse::same);
  return {{}, multiply(softmax, index.gather(rule.upstream()), dtype)};
}

/// Where no update is zero or infinite, its gradient is the product divided by it.
Gradients of_plain_prod(Rule& rule, const SameIndex& index, bool with_self) {
  const DType dtype = rule.kind(kUpdates).dtype;
  const Value updates = rule.input(kUpdates);
  const Value products = index.scatter(index.table_of(1, DType::float64), updates, Reduce::prod);
  // Those could overflow or vanish where the result, which starts from the old value, does not.
  const Value results =
      with_self ? index.scatter(cast(rule.input(kTable), DType::float64), updates, Reduce::prod)
                : products;
  return {multiply(products, rule.upstream(), dtype),
          divide(index.gather(results * rule.upstream()), updates, dtype)};
}

/// A factor's gradient is the product of the others. Dividing it out fails for zeros, infinities
/// and NaN, so these special factors are counted and multiplied apart.
Gradients of_prod(Rule& rule, const SameIndex& index, bool with_self) {
  struct Factors {
    Value is_special, plain, special;
  };
  const Value one = constant(rule, 1, DType::float64);
  const auto factors_of = [&](Value x) {
    const Value is_plain = equal(x / x, constant(rule, 1));
    return Factors{equal(is_plain, constant(rule, 0)), where(is_plain, x, one),
                   where(is_plain, one, x)};
  };
  const Factors updates = factors_of(rule.input(kUpdates));
  const Factors old =
      factors_of(with_self ? rule.input(kTable) : index.table_of(1, DType::float64));
  const Value plain = index.scatter(old.plain, updates.plain, Reduce::prod);
  const Value special = index.scatter(old.special, updates.special, Reduce::prod);
  // A zero wins even where the plain factors have overflowed.
  const Value whole = where(equal(special, constant(rule, 0)), special, plain * special);
  const Value specials =
      index.scatter(cast(old.is_special, DType::int64), updates.is_special, Reduce::sum);
  const Value for_special = where(equal(specials, constant(rule, 1)), plain, whole);
  const Value to_special = first_order_only(for_special) * rule.upstream();
  const Value to_plain = first_order_only(whole) * rule.upstream();
  const Value to_updates =
      where(updates.is_special, index.gather(to_special), index.gather(to_plain));
  const DType dtype = rule.kind(kUpdates).dtype;
  return {divide(where(old.is_special, to_special, to_plain), old.plain, dtype),
          divide(to_updates, updates.plain, dtype)};
}

Gradients of_sum(Rule& rule, const SameIndex& index) {
  return {rule.upstream(), index.gather(as_type_of_input(rule.upstream(), kUpdates))};
}

/// An index along an axis is split with the rest. One that all rows share is read again for each
/// block, which pays only for the rules with the most steps.
void allow_splits(Rule& rule) {
  const auto& how = rule.get<IndexAttributes>();
  const int rank = rule.output_kind().rank;
  const bool along = how.form == IndexForm::along && rule.kind(kIndex).rank == rank;
  const bool is_shared = how.form == IndexForm::axis && rule.kind(kIndex).rank == 1 &&
                         how.reduce >= Reduce::prod && how.reduce <= Reduce::min;
  if (how.reduce == Reduce::sum || rule.kind(kUpdates).rank != rank) return;
  for (int i = 0; i < (along ? rank : is_shared ? how.axis : 0); ++i) {
    if (i != how.axis)
      rule.allow({rule.kind(kTable).present ? i : kUnsplit, along ? i : kUnsplit, i, i});
  }
}

Gradients of_reduction(Rule& rule, const SameIndex& index, bool with_self) {
  switch (rule.get<IndexAttributes>().reduce) {
    case Reduce::assign:
      return of_assign(rule, index);
    case Reduce::sum:
      return of_sum(rule, index);
    case Reduce::mean:
      return of_mean(rule, index, with_self);
    case Reduce::prod:
      return of_prod(rule, index, with_self);
    case Reduce::logsumexp:
      return of_logsumexp(rule, index);
    default:
      return of_winners(rule, index, with_self);
  }
}

}  // namespace

const Operator& kUpdateCounts = define({
    .name = "update_counts",
    .inputs = {"like", "index"},
    .attributes = IndexAttributes{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{narrow_table_shape(call), DType::int64}};
    },
    .lower = lower_update_counts,
});

void gather_gradient(Rule& rule) {
  rule.set_gradient(kTable,
                    SameIndex(rule).scatter(rule.zeros(kTable), rule.upstream(), Reduce::sum));
}

void scatter_gradient(Rule& rule) {
  const auto& how = rule.get<IndexAttributes>();
  const SameIndex index(rule);
  allow_splits(rule);
  const bool with_self = how.include_self && how.reduce != Reduce::assign;
  const auto set = [&](const Gradients& gradients) {
    if (!rule.kind(kTable).present) return rule.set_gradient(kUpdates, gradients.updates);
    rule.set_gradient(kUpdates, sum_for_input(gradients.updates, kUpdates));
    const Value zero = constant(rule, 0, rule.output_kind().dtype);
    rule.set_gradient(
        kTable, with_self ? gradients.table : index.scatter(rule.upstream(), zero, Reduce::assign));
  };
  if (how.reduce == Reduce::prod && rule.wants_fast_path()) {
    set(of_plain_prod(rule, index, with_self));
    rule.keep_as_fast_path();
  }
  set(of_reduction(rule, index, with_self));
}

}  // namespace oarlock::ops
