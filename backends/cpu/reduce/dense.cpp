// Describes a dense reduction as a job with uniform groups. Summing [100, 50, 8] over axis 1 is 100
// groups of 50 rows of width 8; over axes 1 and 2 it is 100 spans of 400 terms.
#include "cpu/primitives.h"
#include "cpu/reduce/grouped.h"
#include "cpu/runtime/memory.h"

namespace oarlock::cpu {
namespace {

enum Operand { kOut, kBase, kSource };

/// Shorter spans than this are transposed and reduced as rows.
constexpr int64_t kMinSpan = 16;
constexpr int64_t kMinRow = 256;
constexpr int64_t kMinStagedElements = 512;

struct Layout {
  LoopNest<3> kept;
  LoopNest<1> reduced;
};

Layout layout_of(const OarlockView& out, const OarlockView& in, bool keep_order,
                 const OarlockView& base = {}) {
  Layout layout;
  for (int i = 0; i < in.rank; ++i) {
    if (out.shape[i] == 1) {
      layout.reduced.push({in.shape[i], {byte_stride(in, i)}});
    } else {
      layout.kept.push(
          {in.shape[i], {byte_stride(out, i), byte_stride(base, i), byte_stride(in, i)}});
    }
  }
  if (!keep_order) layout.reduced.sort_by(0);
  layout.reduced.merge();
  layout.kept.sort_by(kSource);
  layout.kept.merge();
  return layout;
}

bool inner_axis_is_reduced(const Layout& layout) {
  return layout.kept.rank() == 0 || LoopNest<1>::reach(layout.reduced.inner(), 0) <
                                        LoopNest<3>::reach(layout.kept.inner(), kSource);
}

/// Whether many short spans are contiguous, and fill enough of a vector. If not, or if the
/// reduction has two passes, they are quicker to transpose.
bool has_uniform_spans(const Layout& layout, const Reduction& reduction, DType in, DType out) {
  const Axis<1> span = layout.reduced.inner();
  const Axis<3> groups = layout.kept.inner();
  return groups.extent >= kMinUniformSpans && layout.reduced.rank() == 1 && !reduction.has_aux() &&
         span.extent > (size_of(reduction.accumulator(in, out)) == 8 ? 2 : 4) &&
         span.stride[0] == size_of(in) && groups.stride[kSource] == span.extent * span.stride[0];
}

/// Uses up `layout`. Unless the terms are taken as `spans`, its inner kept loop gives the columns.
ReduceJob job_of(Layout& layout, bool spans, const OarlockView& out, const OarlockView& base,
                 const OarlockView& in) {
  const Axis<3> width = layout.kept.take(spans ? -1 : layout.kept.rank() - 1);
  int groups_loop = layout.kept.rank() - 1;
  for (int i = groups_loop - 1; i >= 0 && layout.kept[groups_loop].extent < 16; --i) {
    if (layout.kept[i].extent > layout.kept[groups_loop].extent) groups_loop = i;
  }
  const Axis<3> groups = layout.kept.take(groups_loop);
  ReduceJob job;
  job.out = {data_of(out), out.dtype, groups.stride[kOut], width.stride[kOut]};
  job.base = {data_of(base), base.dtype, groups.stride[kBase], width.stride[kBase]};
  job.source = {data_of(in), in.dtype, groups.stride[kSource], width.stride[kSource]};
  job.width = width.extent;
  job.slices = layout.kept;
  job.groups = groups.extent;
  job.member_axes = layout.reduced;
  return job;
}

void reduce_into(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
                 const OarlockView* in, bool is_partial);

/// An output whose axes are in another order than the input's keeps short loops from merging, and
/// is slow to write. It is then computed in the input's order, and transposed afterwards. Returns
/// false if that would not help.
bool reduce_then_transpose(const OarlockCall& call, OarlockReduce kind, const OarlockView& out,
                           const OarlockView& in, const Layout& layout, bool is_partial) {
  OarlockView alike = out;
  backends::lay_out_like(alike, in);
  const Axis<3> inner = layout.kept.inner();
  const Axis<3> merged = layout_of(alike, in, false).kept.inner();
  const bool merges = inner.extent < kMinRow && merged.extent > inner.extent;
  const bool is_scattered =
      inner.stride[kOut] != merged.stride[kOut] && layout.reduced.count() < 4 * kMinSpan;
  if (!merges && !is_scattered) return false;
  const ScratchBytes bytes(count_of(out) * size_of(out.dtype));
  alike.buffer = bytes.get();
  reduce_into(call, kind, &alike, &in, is_partial);
  copy(call, &out, &alike);
  return true;
}

/// Reduces the contiguous inner axes and the outer axes in separate stages, starting with whichever
/// shrinks the data more. Returns false if overlapping strides leave nothing for one of them.
bool reduce_in_two_stages(const OarlockCall& call, OarlockReduce kind, const OarlockView& out,
                          const OarlockView& in, const Layout& layout, bool is_partial) {
  const Axis<1> inner = layout.reduced.inner();
  const bool inner_first =
      inner.extent >= std::min(layout.reduced.count() / inner.extent, 8 * kMinSpan);
  OarlockView middle = in;
  for (int i = 0; i < in.rank; ++i) {
    const int64_t stride = std::abs(byte_stride(in, i));
    const bool is_inner = stride != 0 && stride < std::abs(inner.stride[0]) * inner.extent;
    if (out.shape[i] == 1 && is_inner == inner_first) middle.shape[i] = 1;
  }
  middle.dtype = Reduction{kind}.joined(out.dtype);
  backends::lay_out_like(middle, in);
  const int64_t count = count_of(middle);
  if (count == count_of(in) || count == count_of(out)) return false;
  const ScratchBytes bytes(count * size_of(middle.dtype));
  middle.buffer = bytes.get();
  reduce_into(call, kind, &middle, &in, is_partial || out.dtype != OARLOCK_FLOAT64);
  reduce_into(call, kind, &out, &middle, is_partial);
  return true;
}

void reduce_into(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
                 const OarlockView* in, bool is_partial) {
  const Reduction reduction{.kind = kind, .stores = stores_for(*out), .is_partial = is_partial};
  Layout layout = layout_of(*out, *in, reduction.is_arg());
  const bool across = inner_axis_is_reduced(layout);
  if (across && layout.reduced.rank() > 1 && !reduction.is_arg() &&
      count_of(*in) >= kMinStagedElements &&
      reduce_in_two_stages(call, kind, *out, *in, layout, is_partial)) {
    return;
  }
  if (layout.kept.rank() > 1 && count_of(*in) >= kMinStagedElements &&
      (!across || layout.reduced.count() < 4 * kMinSpan) &&
      reduce_then_transpose(call, kind, *out, *in, layout, is_partial)) {
    return;
  }
  const bool spans = across && (layout.reduced.count() >= kMinSpan ||
                                has_uniform_spans(layout, reduction, in->dtype, out->dtype));
  ReduceJob job = job_of(layout, spans, *out, {}, *in);
  job.reduction = reduction;
  reduce_groups(call, job);
}

}  // namespace

ReduceJob job_over_axes(const OarlockView& out, const OarlockView& base, const OarlockView& in) {
  Layout layout = layout_of(out, in, false, base);
  const bool spans = inner_axis_is_reduced(layout) && layout.reduced.count() >= kMinSpan;
  return job_of(layout, spans, out, base, in);
}

void reduce(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
            const OarlockView* in) {
  reduce_into(call, kind, out, in, false);
}

}  // namespace oarlock::cpu
