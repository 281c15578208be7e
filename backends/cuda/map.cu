// Elementwise operators and casts.
#include "cuda/elements.h"
#include "cuda/primitives.h"

namespace oarlock::cuda {
namespace {

/// A cast is a map that gives its first operand.
constexpr int kIdentity = -1;

template <class T, int V>
struct Map {
  static constexpr int kSteps = V > 1 ? 2 : 4;
  int64_t count;
  Loops<4> loops;
  /// The output, the two values and the condition.
  Operand operands[4];
  bool repeats[4];
  int op;

  using Values = T[kSteps][V];

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    Offsets<4> at[kSteps];
    loops.locate(steps.number, at);
    Values a;
    Values b = {};
    read(a, at, 1);
    if (operands[2].data != nullptr) read(b, at, 2);
    op == OARLOCK_WHERE ? choose(a, b, at) : apply(a, b);
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (!steps.has(u)) return;
      if (operands[0].dtype == OARLOCK_BOOL) {
        store_as<Bool>(operands[0].data + at[u].of[0], a[u]);
      } else {
        store(operands[0], at[u].of[0], a[u]);
      }
    }
  }

  OARLOCK_DEVICE void read(Values& values, const Offsets<4> (&at)[kSteps], int k) const {
    int64_t own[kSteps];
    pick(own, at, k);
    load_or_repeat(values, operands[k], own, repeats[k]);
  }

  OARLOCK_DEVICE void choose(Values& a, const Values& b, const Offsets<4> (&at)[kSteps]) const {
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      const char* from = operands[3].data + at[u].of[3];
      Pack<uint8_t, V> holds{};
      if (repeats[3]) {
        holds.items[0] = as<uint8_t>(from);
      } else {
        holds = as<Pack<uint8_t, V>>(from);
      }
#pragma unroll
      for (int v = 0; v < V; ++v) {
        if ((repeats[3] ? holds.items[0] : holds.items[v]) == 0) a[u][v] = b[u][v];
      }
    }
  }

  OARLOCK_DEVICE void apply(Values& a, const Values& b) const {
    const auto each = [&](const auto& function) {
#pragma unroll
      for (int u = 0; u < kSteps; ++u) {
#pragma unroll
        for (int v = 0; v < V; ++v) a[u][v] = function(a[u][v], b[u][v]);
      }
    };
    if (op == OARLOCK_ADD) return each([](T x, T y) { return plus(x, y); });
    if (op == OARLOCK_SUB) return each([](T x, T y) { return plus(x, times(T{-1}, y)); });
    if (op == OARLOCK_MUL) return each([](T x, T y) { return times(x, y); });
    if (op == OARLOCK_MAXIMUM) return each([](T x, T y) { return x > y || is_nan(x) ? x : y; });
    if (op == OARLOCK_MINIMUM) return each([](T x, T y) { return x < y || is_nan(x) ? x : y; });
    if (op == OARLOCK_EQUAL) return each([](T x, T y) { return x == y; });
    if (op == OARLOCK_GREATER) return each([](T x, T y) { return x > y; });
    if (op == OARLOCK_SAME) {
      return each([](T x, T y) { return x == y || (is_nan(x) && is_nan(y)); });
    }
    if constexpr (kIsFloat<T>) {
      if (op == OARLOCK_DIV) return each([](T x, T y) { return x / y; });
      if (op == OARLOCK_EXP) return each([](T x, T) { return std::exp(x); });
      if (op == OARLOCK_LOG) return each([](T x, T) { return std::log(x); });
      if (op == OARLOCK_SQRT) return each([](T x, T) { return std::sqrt(x); });
    }
  }
};

void run(const Queue& queue, int op, OarlockDType compute,
         const std::array<const OarlockView*, 4>& views) {
  LoopNest<4> nest(views);
  const Axis<4> inner = nest.take_inner();
  const Operand operands[] = {*views[0], *views[1], *views[2], *views[3]};
  with_compute_type(compute, [&](auto number) {
    using T = decltype(number);
    const auto fits = [&](int width) {
      bool all_fit = inner.extent % width == 0;
      for (int k = 0; k < 4; ++k) {
        const Operand& x = operands[k];
        const uint64_t bits = address_bits(x.data, nest, k);
        const bool takes_bool = x.dtype == OARLOCK_BOOL && (k == 0 || k == 3);
        all_fit &= has_packs_or_repeats<T>(x, inner.stride[k], bits, width) ||
                   (takes_bool && is_packed(x, inner.stride[k], bits, width));
      }
      return all_fit;
    };
    with_width<std::is_same_v<T, float> ? 8 | 4 : 0>(fits, [&](auto width) {
      nest.push(in_steps_of(width, inner));
      Map<T, decltype(width)::value> kernel{nest.count(), Loops(nest), {}, {}, op};
      for (int k = 0; k < 4; ++k) {
        kernel.operands[k] = operands[k];
        kernel.repeats[k] = inner.stride[k] == 0;
      }
      launch(queue, kernel);
    });
  });
}

}  // namespace

void map(const Queue& queue, const OarlockMapArgs* args) {
  const OarlockView* in = args->operands;
  run(queue, args->op, args->compute, {&args->out, &in[0], &in[1], &in[2]});
}

void cast(const Queue& queue, const OarlockView& out, const OarlockView& in) {
  const OarlockView absent{};
  run(queue, kIdentity, in.dtype, {&out, &in, &absent, &absent});
}

}  // namespace oarlock::cuda
