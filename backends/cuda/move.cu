// Moving data, by byte width: copies, fills, overlays and gathers.
#include "cuda/elements.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

constexpr int kInFlight = 4;
constexpr int kTile = 32;

/// Turns the innermost loop into wider accesses if it can, and returns their size in bytes.
/// Operands with `data` are moved; the others must be constant along that loop.
template <int N>
int vectorize(LoopNest<N>& nest, int size, const std::array<const char*, size_t{N}>& data,
              uint64_t other_bits = 0) {
  LoopNest<N> outer = nest;
  const Axis<N> inner = outer.take_inner();
  uint64_t bits = other_bits | inner.extent * size;
  for (int k = 0; k < N; ++k) {
    if (inner.stride[k] != (data[k] != nullptr ? size : 0)) return size;
    if (data[k] != nullptr) bits |= address_bits(data[k], outer, k);
  }
  const int word = widest_access(bits);
  outer.push(in_steps_of(word / size, inner));
  nest = outer;
  return word;
}

template <class Word>
struct Move {
  static constexpr int kSteps = kInFlight;
  int64_t count;
  Loops<2> loops;
  char* out;
  const char* in;
  Word value;

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    Offsets<2> at[kSteps];
    loops.locate(steps.number, at);
    Word words[kSteps];
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      words[u] = value;
      if (in != nullptr) words[u] = as<Word>(in + at[u].of[1]);
    }
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (steps.has(u)) as<Word>(out + at[u].of[0]) = words[u];
    }
  }
};

/// Through shared memory, so that both loads and stores coalesce.
template <class Word>
struct Transpose {
  Loops<2> others;
  /// The axes along which `out` and `in` are nearest to dense.
  int64_t extents[2];
  Offsets<2> strides[2];
  FastDivisor tiles[2];
  char* out;
  const char* in;

  OARLOCK_DEVICE void operator()() const {
    __shared__ Word tile[kTile][kTile + 1];
    const DivMod first = tiles[0].divmod(int64_t{blockIdx.x});
    const DivMod second = tiles[1].divmod(first.quotient);
    const Offsets<2> at = others.at(second.quotient);
    const auto visit = [&](int operand, const auto& access) {
      const int fast = threadIdx.x % kTile;
#pragma unroll
      for (int pass = 0; pass < kTile * kTile / kBlockThreads; ++pass) {
        const int slow = threadIdx.x / kTile + pass * (kBlockThreads / kTile);
        const int a = operand == 0 ? fast : slow;
        const int b = operand == 0 ? slow : fast;
        const int64_t i = first.remainder * kTile + a;
        const int64_t j = second.remainder * kTile + b;
        if (i >= extents[0] || j >= extents[1]) continue;
        access(tile[a][b],
               at.of[operand] + i * strides[0].of[operand] + j * strides[1].of[operand]);
      }
    };
    visit(1, [&](Word& word, int64_t offset) { word = as<Word>(in + offset); });
    __syncthreads();
    visit(0, [&](Word& word, int64_t offset) { as<Word>(out + offset) = word; });
  }
};

/// The input's densest loop, if a transpose pays; else -1.
int crossing_loop(const LoopNest<2>& nest) {
  int nearest = nest.rank() - 1;
  for (int i = 0; i < nest.rank(); ++i) {
    if (LoopNest<2>::reach(nest[i], 1) < LoopNest<2>::reach(nest[nearest], 1)) nearest = i;
  }
  const bool pays = nearest != nest.rank() - 1 && nest.inner().stride[1] != 0 &&
                    std::min(nest[nearest].extent, nest.inner().extent) >= kTile / 2;
  return pays ? nearest : -1;
}

template <class Word>
void transpose(const Queue& queue, LoopNest<2> nest, int crossing, char* out, const char* in) {
  const Axis<2> a = nest.take_inner();
  const Axis<2> b = nest.take(crossing);
  const Transpose<Word> kernel{
      Loops(nest),
      {a.extent, b.extent},
      {{a.stride[0], a.stride[1]}, {b.stride[0], b.stride[1]}},
      {FastDivisor(ceil_div(a.extent, kTile)), FastDivisor(ceil_div(b.extent, kTile))},
      out,
      in};
  launch_blocks(queue, nest.count() * kernel.tiles[0].value() * kernel.tiles[1].value(), kernel);
}

/// An axis of an overlay. The value lies at `length` places, `step` apart from `start`.
struct Region {
  FastDivisor extent;
  int64_t start;
  FastDivisor step;
  int64_t length;
  /// Of out, base and value.
  int64_t strides[3];
};

/// Innermost first.
struct Regions {
  int rank;
  Region axes[OARLOCK_MAX_RANK];
};

template <class Word>
struct Overlay {
  static constexpr int kSteps = kInFlight;
  int64_t count;
  Regions regions;
  char* out;
  const char* base;
  const char* value;
  Word fill;
  bool fits_int32;

  OARLOCK_DEVICE void operator()() const { fits_int32 ? run<int32_t>() : run<int64_t>(); }

  template <class Int>
  OARLOCK_DEVICE void run() const {
    const Steps<kSteps> steps(count);
    Int left[kSteps];
    Int at[kSteps][3] = {};
    bool is_outside[kSteps] = {};
#pragma unroll
    for (int u = 0; u < kSteps; ++u) left[u] = static_cast<Int>(steps.number[u]);
#pragma unroll 1
    for (int d = 0; d < regions.rank; ++d) {
      const Region& axis = regions.axes[d];
#pragma unroll
      for (int u = 0; u < kSteps; ++u) {
        const DivModOf<Int> place = axis.extent.divmod(left[u]);
        const Int past = place.remainder - static_cast<Int>(axis.start);
        DivModOf<Int> within{past, 0};
        if (axis.step.value() > 1 && past > 0) within = axis.step.divmod(past);
        left[u] = place.quotient;
        is_outside[u] |=
            past < 0 || within.remainder != 0 || within.quotient >= static_cast<Int>(axis.length);
        at[u][0] += place.remainder * static_cast<Int>(axis.strides[0]);
        at[u][1] += place.remainder * static_cast<Int>(axis.strides[1]);
        if (!is_outside[u]) at[u][2] += within.quotient * static_cast<Int>(axis.strides[2]);
      }
    }
    Word words[kSteps];
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      words[u] = fill;
      if (!is_outside[u] || base != nullptr) {
        words[u] = as<Word>(is_outside[u] ? base + at[u][1] : value + at[u][2]);
      }
    }
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (steps.has(u)) as<Word>(out + at[u][0]) = words[u];
    }
  }
};

/// Merges `axis` into `inner`, if the value covers all of `inner` and the strides allow it.
bool absorb(Region& inner, const Region& axis) {
  const int64_t extent = inner.extent.value();
  bool merges = inner.length == extent && axis.step.value() == 1;
  for (int k = 0; k < 3; ++k) merges &= axis.strides[k] == inner.strides[k] * extent;
  if (!merges) return false;
  inner.extent = FastDivisor(extent * axis.extent.value());
  inner.start = axis.start * extent;
  inner.length = axis.length * extent;
  return true;
}

/// With every step made positive, which moves the start of `value`.
Regions regions_of(const OarlockOverlay& args, Operand& value) {
  Regions regions{};
  for (int i = args.out.rank - 1; i >= 0; --i) {
    const int64_t length = args.value.shape[i];
    const int64_t step = length > 1 ? args.steps[i] : 1;
    Region axis{
        FastDivisor(args.out.shape[i]),
        args.starts[i],
        FastDivisor(std::abs(step)),
        length,
        {byte_stride(args.out, i), byte_stride(args.base.view, i), byte_stride(args.value, i)}};
    if (step < 0) {
      axis.start += (length - 1) * step;
      value.data += (length - 1) * axis.strides[2];
      axis.strides[2] = -axis.strides[2];
    }
    if (args.out.shape[i] == 1) continue;
    if (regions.rank == 0 || !absorb(regions.axes[regions.rank - 1], axis)) {
      regions.axes[regions.rank++] = axis;
    }
  }
  return regions;
}

int vectorize(Regions& regions, int size, const std::array<const char*, 3>& data) {
  Region& inner = regions.axes[0];
  if (regions.rank == 0 || inner.step.value() != 1) return size;
  uint64_t bits = (inner.extent.value() | inner.start | inner.length) * size;
  for (int k = 0; k < 3; ++k) {
    if (data[k] != nullptr && inner.strides[k] != size) return size;
    bits |= reinterpret_cast<uint64_t>(data[k]);
    for (int d = 1; d < regions.rank; ++d) bits |= regions.axes[d].strides[k];
  }
  const int width = widest_access(bits) / size;
  inner.extent = FastDivisor(inner.extent.value() / width);
  inner.start /= width;
  inner.length /= width;
  for (int64_t& stride : inner.strides) stride *= width;
  return width * size;
}

template <class Word>
struct Gather {
  static constexpr int kSteps = kInFlight;
  int64_t count;
  Loops<3> loops;
  char* out;
  const char* table;
  Operand index;
  int64_t extent;
  int64_t axis_stride;
  bool wrap;
  Word absent;

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    Offsets<3> at[kSteps];
    loops.locate(steps.number, at);
    int64_t index_at[kSteps];
    int64_t positions[kSteps];
    pick(index_at, at, 2);
    load_indices(positions, index, index_at);
    Word words[kSteps];
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      const int64_t place = checked_index(positions[u], extent, wrap);
      words[u] = absent;
      if (place >= 0) words[u] = as<Word>(table + at[u].of[1] + place * axis_stride);
    }
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (steps.has(u)) as<Word>(out + at[u].of[0]) = words[u];
    }
  }
};

}  // namespace

void move(const Queue& queue, LoopNest<2> nest, const Operand& out, const Operand& in,
          OarlockElement value) {
  nest.sort_by(0);
  nest.merge();
  with_bytes(vectorize(nest, out.size, {out.data, in.data}), [&](auto word) {
    using Word = decltype(word);
    const int crossing = in.data != nullptr && sizeof word < kPackBytes ? crossing_loop(nest) : -1;
    if (crossing >= 0) return transpose<Word>(queue, nest, crossing, out.data, in.data);
    launch(queue, Move<Word>{nest.count(), Loops(nest), out.data, in.data,
                             repeated<Word>(value, out.size)});
  });
}

void fill(const Queue& queue, const OarlockView* out, OarlockElement value) {
  const OarlockView absent{};
  move(queue, LoopNest<2>({out, &absent}), *out, {}, value);
}

void copy(const Queue& queue, const OarlockView* out, const OarlockView* in) {
  if (out->dtype != in->dtype) return cast(queue, *out, *in);
  move(queue, LoopNest<2>({out, in}), *out, *in);
}

void overlay(const Queue& queue, const OarlockOverlay* args) {
  const Operand out = args->out;
  const Operand base = args->base.view;
  Operand value = args->value;
  if (value.dtype != out.dtype) throw Failure{OARLOCK_UNSUPPORTED};
  const bool all_fit_int32 = fits_int32(LoopNest<2>({&args->out, &args->base.view})) &&
                             fits_int32(LoopNest<1>({&args->value}));
  Regions regions = regions_of(*args, value);
  const int bytes = vectorize(regions, out.size, {out.data, base.data, value.data});
  with_bytes(bytes, [&](auto word) {
    using Word = decltype(word);
    launch(queue,
           Overlay<Word>{count_of(args->out) * out.size / bytes, regions, out.data, base.data,
                         value.data, repeated<Word>(args->base.fill, out.size), all_fit_int32});
  });
}

void gather(const Queue& queue, const OarlockGather* args) {
  const OarlockIndex& index = args->index;
  require_in_range(queue, index);
  const Operand out = args->out;
  const Operand table = args->table;
  const int64_t axis_stride = args->axis_stride * table.size;
  OarlockElement absent{};
  if (index.skip == OARLOCK_SKIP_AS_NAN && is_float(out.dtype)) {
    std::memset(absent.bytes, 0xff, sizeof absent.bytes);  // NaN in every float type
  }
  LoopNest<3> nest({&args->out, &args->table, &index.view});
  with_bytes(vectorize(nest, out.size, {out.data, table.data, nullptr}, axis_stride),
             [&](auto word) {
               using Word = decltype(word);
               launch(queue, Gather<Word>{nest.count(), Loops(nest), out.data, table.data,
                                          index.view, index.extent, axis_stride, index.wrap != 0,
                                          repeated<Word>(absent, out.size)});
             });
}

}  // namespace oarlock::cuda
