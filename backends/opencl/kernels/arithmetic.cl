// Compiled once for each NUMBER: long, float and double, with LOAD and STORE to match.

typedef NUMBER Number;

#if IS_REAL
typedef Number Wrapping;
#define IS_NAN(x) isnan(x)
#else
typedef ulong Wrapping;  // signed overflow is undefined
#define IS_NAN(x) false
#endif

INLINE Number apply(int op, Number a, Number b, bool condition) {
  switch (op) {
    case OARLOCK_ADD:
      return (Wrapping)a + (Wrapping)b;
    case OARLOCK_SUB:
      return (Wrapping)a - (Wrapping)b;
    case OARLOCK_MUL:
      return (Wrapping)a * (Wrapping)b;
    case OARLOCK_MAXIMUM:
      return a > b || IS_NAN(a) ? a : b;
    case OARLOCK_MINIMUM:
      return a < b || IS_NAN(a) ? a : b;
#if IS_REAL
    case OARLOCK_DIV:
      return a / b;
    case OARLOCK_EXP:
      return exp(a);
    case OARLOCK_LOG:
      return log(a);
    case OARLOCK_SQRT:
      return sqrt(a);
#endif
    case OARLOCK_EQUAL:
      return a == b;
    case OARLOCK_SAME:
      return a == b || (IS_NAN(a) && IS_NAN(b));
    case OARLOCK_GREATER:
      return a > b;
    default:
      return condition ? a : b;
  }
}

__kernel void map(long count, Loops loops, Bytes out, Bytes a, Bytes b, Bytes condition, long op) {
  FOR_EACH(i, count) {
    const long4 at = locate(&loops, i);
    const Number first = LOAD(a + at.y, loops.dtype[1]);
    const Number second = b ? LOAD(b + at.z, loops.dtype[2]) : 0;
    STORE(out + at.x, loops.dtype[0], apply(op, first, second, condition && condition[at.w]));
  }
}

// An accumulator. Many devices have no float64, so accuracy comes from compensated sums and range
// from a separate exponent.
typedef struct {
  Number value;  // the sum, the product's mantissa, the winner, or the maximum of a logsumexp
  Number total;  // the sum of exponentials below that maximum
  Number error;  // what rounding has taken from either sum
  long extra;    // the exponent of a sum or a product, or the winner's position
} State;

#if IS_REAL
// Knuth's two-sum.
INLINE Number add_exactly(Number a, Number b, Number* error) {
  const Number sum = a + b;
  const Number from_b = sum - a;
  *error += (a - (sum - from_b)) + (b - from_b);
  return sum;
}

// Once a sum overflows it goes on with this exponent, at which no sum of finite terms can.
enum { kSumExponent = 64 };

INLINE State downscaled(State sum) {
  const Number scale = sum.extra == 0 ? 0x1p-64f : 1;
  sum.value *= scale;
  sum.error *= scale;
  sum.extra = kSumExponent;
  return sum;
}

INLINE State added(State a, State b) {
  a.error += b.error;
  a.value = add_exactly(a.value, b.value, &a.error);
  return a;
}

INLINE State normalised(State product) {
  int exponent = 0;
  if (isfinite(product.value)) product.value = frexp(product.value, &exponent);
  product.extra += exponent;
  return product;
}

INLINE State combine_exponentials(State a, State b) {
  const bool a_leads = a.value >= b.value || isnan(a.value);
  State high = a_leads ? a : b;
  const State low = a_leads ? b : a;
  const Number scale = low.value == high.value ? 1 : exp(low.value - high.value);
  high.error += low.error * scale;
  high.total = add_exactly(high.total, low.total * scale, &high.error);
  return high;
}
#endif

INLINE State term(int kind, Number value, long position) {
  const State state = {value, 1, 0, kind <= OARLOCK_PROD ? 0 : position};
#if IS_REAL
  if (kind == OARLOCK_PROD) return normalised(state);
#endif
  return state;
}

// `a` holds the earlier terms.
INLINE State combine(int kind, State a, State b) {
#if IS_REAL
  if (kind <= OARLOCK_MEAN) {
    const State sum = added(a, b);
    if (a.extra == b.extra && isfinite(sum.value + sum.error)) return sum;
    return added(downscaled(a), downscaled(b));
  }
  if (kind == OARLOCK_PROD) {
    a.value *= b.value;
    a.extra += b.extra;
    return normalised(a);
  }
  if (kind == OARLOCK_LOGSUMEXP) return combine_exponentials(a, b);
#else
  if (kind <= OARLOCK_PROD) {
    a.value = apply(kind == OARLOCK_PROD ? OARLOCK_MUL : OARLOCK_ADD, a.value, b.value, false);
    return a;
  }
#endif
  const bool seeks_most = kind == OARLOCK_MAX || kind == OARLOCK_ARGMAX;
  const bool a_stays = IS_NAN(a.value) || (seeks_most ? a.value >= b.value : a.value <= b.value);
  return a_stays ? a : b;
}

INLINE Number finished(int kind, State state, long terms) {
#if IS_REAL
  if (!isfinite(state.value)) return state.value;
  const Number scale = state.extra == kSumExponent ? 0x1p64f : 1;
  if (kind == OARLOCK_SUM) return (state.value + state.error) * scale;
  if (kind == OARLOCK_MEAN) return (state.value + state.error) / (Number)terms * scale;
  if (kind == OARLOCK_PROD) return ldexp(state.value, (int)clamp(state.extra, -4096L, 4096L));
  if (kind == OARLOCK_LOGSUMEXP) return state.value + log(state.total + state.error);
#endif
  return state.value;
}

// Reduces each run of equal keys, for each column; with no keys, all the members. The first pass
// reduces whole chunks into `chunks`. In the second, the work item at the head of a run combines
// its terms and chunks in order, so each result has one writer and a fixed order.
__kernel void reduce(long count, Loops members, Loops columns, Bytes out, Bytes terms,
                     __global const long* keys, __global const long* order, struct ReduceArgs how,
                     __global State* chunks, long is_second_pass) {
#define KEY(slot) (keys ? keys[slot] : 0)
#define IS_WHOLE_CHUNK(slot) (slot + how.chunk <= how.slots && KEY(slot + how.chunk - 1) == key)
  const int kind = how.kind;
  const int out_type = columns.dtype[0];
  FOR_EACH(i, count) {
    const long column = i % columns.count;
    const long first = i / columns.count * (is_second_pass ? 1 : how.chunk);
    const long key = KEY(first);
    const bool has_work =
        is_second_pass ? first == 0 || KEY(first - 1) != key : IS_WHOLE_CHUNK(first);
    if (key == ABSENT || !has_work) {
      i += columns.count - 1 - column;
      continue;
    }
    const long4 column_at = locate(&columns, column);
    const long end = is_second_pass ? how.slots : first + how.chunk;
    State state;
    long slot = first;
    while (slot < end && KEY(slot) == key) {
      const bool is_first = slot == first;
      State next;
      if (is_second_pass && chunks && (slot & (how.chunk - 1)) == 0 && IS_WHOLE_CHUNK(slot)) {
        next = chunks[slot / how.chunk * columns.count + column];
        slot += how.chunk;
      } else {
        const long member = order ? order[slot] : slot;
        const Number value =
            LOAD(terms + column_at.y + locate(&members, member).y, columns.dtype[1]);
        next = term(kind, out_type == OARLOCK_BOOL ? value != 0 : value, member);
        ++slot;
      }
      state = is_first ? next : combine(kind, state, next);
    }
    if (!is_second_pass) {
      chunks[i] = state;
      continue;
    }
    Bytes result = out + column_at.x + locate(&members, order ? order[first] : first).x +
                   key % how.extent * how.row_stride;
    if (how.include_self) state = combine(kind, term(kind, LOAD(result, out_type), 0), state);
    if (kind >= OARLOCK_ARGMAX) {
      store_bits(result, out_type, state.extra % how.batch_length);
    } else {
      STORE(result, out_type, finished(kind, state, slot - first + how.include_self));
    }
  }
}

#if IS_REAL
// a * b * 2^shift, which need not fit the type.
INLINE State wide_product(Number a, Number b, int shift) {
  State product = combine(OARLOCK_PROD, term(OARLOCK_PROD, a, 0), term(OARLOCK_PROD, b, 0));
  product.extra = product.value != 0 ? product.extra + shift : -4096;
  return product;
}

// Computes again each element of a matrix product that is not finite, in case only a partial sum
// overflowed. `steps` moves `x` and `y` along the inner axis.
__kernel void repair_product(long count, Loops elements, Bytes out, Bytes input, Bytes x, Bytes y,
                             long depth, long2 steps, Number alpha, Number beta) {
  // With both factors this much smaller no sum overflows, and only negligible terms vanish.
  const int shift = sizeof(Number) == 8 ? 544 : 80;
  const Number scale = ldexp((Number)1, -shift);
  FOR_EACH(i, count) {
    long4 at = locate(&elements, i);
    if (isfinite(AS(Number, out + at.x))) continue;
    Number sum = 0;
    Number scaled_sum = 0;
    for (long left = depth; left > 0 && !isnan(scaled_sum); --left, at.zw += steps) {
      sum += AS(Number, x + at.z) * AS(Number, y + at.w);
      scaled_sum += (AS(Number, x + at.z) * scale) * (AS(Number, y + at.w) * scale);
    }
    const State a =
        isfinite(sum) ? wide_product(alpha, sum, 0) : wide_product(alpha, scaled_sum, 2 * shift);
    const State b = wide_product(beta, input ? AS(Number, input + at.y) : 0, 0);
    const int larger = max(a.extra, b.extra);
    const Number result = ldexp(
        ldexp(a.value, (int)a.extra - larger) + ldexp(b.value, (int)b.extra - larger), larger);
    // Scaling may have made a NaN of a small factor times an infinite one.
    if (!isnan(result)) AS(Number, out + at.x) = result;
  }
}

// A work item takes a whole sequence. `step` moves along it, in all three operands.
__kernel void scan(long count, Loops sequences, Bytes out, Bytes factors, Bytes terms, long length,
                   long step, Number first) {
  FOR_EACH(i, count) {
    long4 at = locate(&sequences, i);
    Number state = first;
    for (long left = length; left > 0; --left, at += step) {
      AS(Number, out + at.x) = state;
      state *= AS(Number, factors + at.y);
      if (terms) state += AS(Number, terms + at.z);
    }
  }
}
#endif
