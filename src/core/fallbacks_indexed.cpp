#include "core/fail.h"
#include "core/staging.h"

namespace oarlock::fallbacks {
namespace {

/// Brings any gather or scatter to one form: a table [batches, extent, width], an index
/// [batches, count], and values [batches, count, width].
class RowForm {
 public:
  RowForm(const Launch& launch, const OarlockIndex& index, uint32_t position_axes)
      : launch_(launch), index_(index) {
    const OarlockView& view = index.view;
    for (int i = 0; i < view.rank; ++i) {
      const bool is_position = (position_axes >> i & 1U) != 0;
      roles_[i] = is_position ? kCount : view.strides[i] != 0 ? kBatches : kWidth;
      shape_[roles_[i]] *= view.shape[i];
    }
  }

  Tensor values(const OarlockView& view) const { return ordered(view, {kBatches, kCount, kWidth}); }
  Tensor table(const OarlockView& view, int64_t axis_stride) const {
    return ordered(view, {kBatches, kExtent, kWidth}, axis_stride);
  }

  OarlockView as_values(const OarlockView& dense) const { return reshaped(dense, shape_); }
  OarlockView as_table(const OarlockView& dense) const {
    return with_strides(dense, {index_.extent * axis_stride(), 0, 1});
  }
  int64_t axis_stride() const { return shape_[kWidth]; }

  OarlockIndex index(Staging& staging) const {
    OarlockIndex staged = index_;
    staged.view =
        with_strides(staging.in(ordered(index_.view, {kBatches, kCount})), {shape_[kCount], 1, 0});
    return staged;
  }

 private:
  enum Role { kBatches, kCount, kWidth, kExtent };

  Tensor ordered(const OarlockView& view, std::initializer_list<Role> roles,
                 int64_t axis_stride = 0) const {
    Dims shape;
    Dims strides;
    const auto add = [&](int64_t extent, int64_t stride) {
      if (extent != 1) shape.push_back(extent), strides.push_back(stride);
    };
    for (const Role role : roles) {
      if (role == kExtent) add(index_.extent, axis_stride);
      for (int i = 0; i < view.rank; ++i) {
        if (roles_[i] == role) add(view.shape[i], view.strides[i]);
      }
    }
    return restride(tensor_of(launch_, view), shape, strides);
  }

  OarlockView with_strides(const OarlockView& dense, const Dims& strides) const {
    OarlockView view = as_values(dense);
    std::ranges::copy(strides, view.strides);
    return view;
  }

  const Launch& launch_;
  const OarlockIndex index_;
  Role roles_[kMaxRank];
  Dims shape_{1, 1, 1};
};

/// The whole address range of a table, as a vector. An index of tuples addresses several axes as
/// one, and in a strided table that one may interleave with the others. Such a table has no dense
/// form, so its range is copied to the CPU as it is.
struct AddressRange {
  explicit AddressRange(const Tensor& table) {
    int64_t length = 1;
    for (int i = 0; i < table.rank(); ++i) {
      const int64_t reach = (table.shape()[i] - 1) * table.strides()[i];
      origin -= std::min<int64_t>(reach, 0);
      length += std::abs(reach);
    }
    memory = restride(table, {length}, {1}, -origin);
  }

  /// The table's view, in a copy of the memory.
  OarlockView rebased(OarlockView view, const OarlockView& copy) const {
    view.buffer = copy.buffer;
    view.offset = copy.offset + origin * size_of(memory.dtype());
    return view;
  }

  Tensor memory;
  int64_t origin = 0;
};

/// `ids`, repeated along all but the position axis.
OarlockView along_positions(const Tensor& ids, const OarlockScatter& args) {
  OarlockView view = view_of(ids);
  view.rank = args.out.rank;
  for (int i = 0; i < view.rank; ++i) {
    view.shape[i] = args.out.shape[i];
    view.strides[i] = args.position_axes >> i & 1U;
  }
  return view;
}

/// -1 for the positions past the last group.
Tensor ids_of_groups(const Launch& launch, const OarlockScatter& args) {
  int64_t count = 1;
  for (int i = 0; i < args.out.rank; ++i)
    count *= (args.position_axes >> i & 1U) != 0 ? args.out.shape[i] : 1;
  const Tensor offsets = tensor_of(launch, args.groups.offsets);
  const int64_t end = launch.download_integers(restride(offsets, {}, {}, offsets.numel() - 1))[0];
  Tensor ids = launch.full({count}, -1, offsets.dtype());
  const OarlockView reached = view_of(restride(ids, {end}, {1}));
  if (end > 0) launch.run(&OarlockBackend::expand_offsets, &reached, &args.groups.offsets);
  return ids;
}

}  // namespace

OarlockStatus resolve(OarlockCall* call, const OarlockResolve* args) {
  const Launch& launch = launch_of(call);
  const Tensor index = tensor_of(launch, args->index.view);
  Dims shape = index.shape();
  Dims strides = index.strides();
  if (args->components > 1) {
    shape.push_back(args->components);
    strides.push_back(args->component_stride);
  }
  Staging staging(launch, StagingMode::host);
  OarlockResolve staged = *args;
  staged.out = staging.out(args->out);
  staged.index.view = staging.in(restride(index, shape, strides));
  staged.index.view.rank = index.rank();
  staged.component_stride = 1;
  return staging.run(&OarlockBackend::resolve, &staged);
}

OarlockStatus gather(OarlockCall* call, const OarlockGather* args) {
  const Launch& launch = launch_of(call);
  uint32_t position_axes = 0;
  for (int i = 0; i < args->table.rank; ++i)
    position_axes |= args->table.strides[i] == 0 ? 1U << i : 0;
  const RowForm rows(launch, args->index, position_axes);
  const Tensor table = rows.table(args->table, args->axis_stride);
  if (may_overlap_itself(without_repeats(table))) {
    const AddressRange range(table);
    Staging staging = fall_back_to_host(launch);
    OarlockGather staged = *args;
    staged.out = staging.out(args->out);
    staged.table = range.rebased(args->table, staging.in(range.memory));
    staged.index.view = staging.in(args->index.view);
    return staging.run(&OarlockBackend::gather, &staged);
  }
  const StagingMode last = last_resort(is_float32_or_half(args->out.dtype));
  return retry(launch, last, formatted("gather of {}", table.dtype()), [&](Staging& staging) {
    const OarlockGather staged{rows.as_values(staging.out(rows.values(args->out))),
                               rows.as_table(staging.in(table)), rows.axis_stride(),
                               rows.index(staging)};
    return staging.run(&OarlockBackend::gather, &staged);
  });
}

OarlockStatus scatter(OarlockCall* call, const OarlockScatter* args) {
  const Launch& launch = launch_of(call);
  // The retry takes ids rather than groups, and works in place.
  OarlockScatter staged = *args;
  const Tensor ids = args->index.view.buffer == nullptr ? ids_of_groups(launch, *args) : Tensor();
  if (ids.defined()) staged.index = {along_positions(ids, *args), args->index.extent, 0, 1};
  staged.groups = {};
  staged.in_place = 1;
  const RowForm rows(launch, staged.index, args->position_axes);
  const Tensor table = rows.table(args->out, args->out_axis_stride);
  if (args->in_place == 0 && args->base.view.buffer != nullptr) {
    launch.copy(table, rows.table(args->base.view, args->base_axis_stride));
  } else if (args->in_place == 0) {
    launch.fill(table, args->base.fill);
  }

  if (may_overlap_itself(table)) {
    const AddressRange range(table);
    Staging staging = fall_back_to_host(launch);
    staged.out = staged.base.view = range.rebased(args->out, staging.in_and_out(range.memory));
    staged.base_axis_stride = staged.out_axis_stride;
    staged.updates = staging.in(args->updates);
    staged.index.view = staging.in(staged.index.view);
    return staging.run(&OarlockBackend::scatter, &staged);
  }
  const StagingMode last =
      last_resort(is_float32_or_half(args->updates.dtype) && args->out.dtype != OARLOCK_FLOAT64);
  const std::string what = describe("scatter", args->reduce, args->updates.dtype);
  return retry(launch, last, what, [&](Staging& staging) {
    staged.position_axes = 1U << 1;
    staged.out = staged.base.view = rows.as_table(staging.in_and_out(table));
    staged.out_axis_stride = staged.base_axis_stride = rows.axis_stride();
    staged.updates = rows.as_values(staging.in(rows.values(args->updates)));
    staged.index = rows.index(staging);
    return staging.run(&OarlockBackend::scatter, &staged);
  });
}

OarlockStatus group_by(OarlockCall* call, const OarlockGroups* out, int32_t* in_order,
                       const OarlockIndex* ids) {
  Staging staging(launch_of(call), StagingMode::host);
  const OarlockGroups groups{staging.out(out->offsets), staging.out(out->order)};
  OarlockIndex staged = *ids;
  staged.view = staging.in(ids->view);
  return staging.run(&OarlockBackend::group_by, &groups, in_order, &staged);
}

OarlockStatus expand_offsets(OarlockCall* call, const OarlockView* ids,
                             const OarlockView* offsets) {
  Staging staging(launch_of(call), StagingMode::host);
  const OarlockView out = staging.out(*ids);
  const OarlockView in = staging.in(*offsets);
  return staging.run(&OarlockBackend::expand_offsets, &out, &in);
}

}  // namespace oarlock::fallbacks
