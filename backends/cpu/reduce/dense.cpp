// Lays out a dense reduction as a fold over uniform groups.
#include "cpu/primitives.h"
#include "cpu/reduce/grouped.h"
#include "cpu/runtime/memory.h"

namespace oarlock::cpu {
namespace {

enum Operand { kOut, kBase, kSource };

/// Shorter spans than this are transposed and folded as rows.
constexpr int64_t kShortestSpan = 16;
constexpr int64_t kShortestRow = 256;
constexpr int64_t kLeastStagedElements = 512;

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

/// Whether many short spans lie end to end, and fill enough of a vector. If not, they are quicker
/// to transpose, as they are for a fold of two passes.
bool has_even_spans(const Layout& layout, const Reduction& reduction, DType in, DType out) {
  const Axis<1> span = layout.reduced.inner();
  const Axis<3> groups = layout.kept.inner();
  return groups.extent >= kFewestEvenSpans && layout.reduced.rank() == 1 &&
         !reduction.has_extra() &&
         span.extent > (size_of(reduction.accumulator(in, out)) == 8 ? 2 : 4) &&
         span.stride[0] == size_of(in) && groups.stride[kSource] == span.extent * span.stride[0];
}

/// Uses up `layout`. Unless the terms are taken as `spans`, its inner kept loop gives the columns.
FoldJob job_of(Layout& layout, bool spans, const OarlockView& out, const OarlockView& base,
               const OarlockView& in) {
  const Axis<3> width = layout.kept.take(spans ? -1 : layout.kept.rank() - 1);
  int groups_loop = layout.kept.rank() - 1;
  for (int i = groups_loop - 1; i >= 0 && layout.kept[groups_loop].extent < 16; --i) {
    if (layout.kept[i].extent > layout.kept[groups_loop].extent) groups_loop = i;
  }
  const Axis<3> groups = layout.kept.take(groups_loop);
  FoldJob job;
  job.out = {data_of(out), out.dtype, groups.stride[kOut], width.stride[kOut]};
  job.base = {data_of(base), base.dtype, groups.stride[kBase], width.stride[kBase]};
  job.source = {data_of(in), in.dtype, groups.stride[kSource], width.stride[kSource]};
  job.width = width.extent;
  job.lanes = layout.kept;
  job.groups = groups.extent;
  job.member_axes = layout.reduced;
  return job;
}

void reduce_into(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
                 const OarlockView* in, bool is_partial);

/// An output that lies in another order than the input keeps short loops from merging, and is slow
/// to write. It is then made in the input's order, and turned over afterwards. Returns false if
/// that would not help.
bool reduce_then_transpose(const OarlockCall& call, OarlockReduce kind, const OarlockView& out,
                           const OarlockView& in, const Layout& layout, bool is_partial) {
  OarlockView alike = out;
  backends::lay_out_like(alike, in);
  const Axis<3> inner = layout.kept.inner();
  const Axis<3> merged = layout_of(alike, in, false).kept.inner();
  const bool merges = inner.extent < kShortestRow && merged.extent > inner.extent;
  const bool is_scattered =
      inner.stride[kOut] != merged.stride[kOut] && layout.reduced.count() < 4 * kShortestSpan;
  if (!merges && !is_scattered) return false;
  const ScratchBytes bytes(count_of(out) * size_of(out.dtype));
  alike.buffer = bytes.get();
  reduce_into(call, kind, &alike, &in, is_partial);
  copy(call, &out, &alike);
  return true;
}

/// Reduces the inner run of adjacent axes and the outer axes apart, whichever shrinks the data more
/// going first. Returns false if overlapping strides leave nothing for one of the stages.
bool reduce_in_two_stages(const OarlockCall& call, OarlockReduce kind, const OarlockView& out,
                          const OarlockView& in, const Layout& layout, bool is_partial) {
  const Axis<1> inner = layout.reduced.inner();
  const bool inner_first =
      inner.extent >= std::min(layout.reduced.count() / inner.extent, 8 * kShortestSpan);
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
      count_of(*in) >= kLeastStagedElements &&
      reduce_in_two_stages(call, kind, *out, *in, layout, is_partial)) {
    return;
  }
  if (layout.kept.rank() > 1 && count_of(*in) >= kLeastStagedElements &&
      (!across || layout.reduced.count() < 4 * kShortestSpan) &&
      reduce_then_transpose(call, kind, *out, *in, layout, is_partial)) {
    return;
  }
  const bool spans = across && (layout.reduced.count() >= kShortestSpan ||
                                has_even_spans(layout, reduction, in->dtype, out->dtype));
  FoldJob job = job_of(layout, spans, *out, {}, *in);
  job.reduction = reduction;
  fold_groups(call, job);
}

}  // namespace

FoldJob job_over_axes(const OarlockView& out, const OarlockView& base, const OarlockView& in) {
  Layout layout = layout_of(out, in, false, base);
  const bool spans = inner_axis_is_reduced(layout) && layout.reduced.count() >= kShortestSpan;
  return job_of(layout, spans, out, base, in);
}

void reduce(const OarlockCall& call, OarlockReduce kind, const OarlockView* out,
            const OarlockView* in) {
  reduce_into(call, kind, out, in, false);
}

}  // namespace oarlock::cpu
