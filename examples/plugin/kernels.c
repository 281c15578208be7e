#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void move_strided(unsigned char* out, const int64_t* out_strides, const unsigned char* in,
                  const int64_t* in_strides, const int64_t* shape, int rank, int64_t size) {
  if (rank == 0) {
    memcpy(out, in, size);
  } else if (rank == 1 && out_strides[0] == 1 && in_strides[0] == 1) {
    memcpy(out, in, shape[0] * size);
  } else {
    for (int64_t i = 0; i < shape[0]; ++i) {
      move_strided(out + i * out_strides[0] * size, out_strides + 1, in + i * in_strides[0] * size,
                   in_strides + 1, shape + 1, rank - 1, size);
    }
  }
}

typedef union {
  float value;
  uint32_t bits;
} Single;

/* Scaling by 2^112 moves between the two exponent biases, and takes care of subnormals. */
void widen_halves(float* out, const uint16_t* in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Single wide = {.bits = (in[i] & 0x7fffU) << 13};
    if ((in[i] & 0x7c00) == 0x7c00) {
      wide.bits |= 0x7f800000;
    } else {
      wide.value *= 0x1p112F;
    }
    wide.bits |= (in[i] & 0x8000U) << 16;
    out[i] = wide.value;
  }
}

void narrow_to_halves(uint16_t* out, const float* in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Single size = {fabsf(in[i])};
    const uint32_t rounded = (size.bits + 0xfff + (size.bits >> 13 & 1)) >> 13;
    const uint32_t bits = isnan(in[i])            ? 0x7e00 | (size.bits >> 13 & 0x3ff)
                          : size.value >= 65520   ? 0x7c00
                          : size.value < 0x1p-14F ? (uint32_t)rintf(size.value * 0x1p24F)
                                                  : rounded - (112 << 10);
    out[i] = (signbit(in[i]) ? 0x8000 : 0) | bits;
  }
}

static float apply(OarlockMap op, float a, float b, bool condition) {
  switch (op) {
    case OARLOCK_ADD:
      return a + b;
    case OARLOCK_SUB:
      return a - b;
    case OARLOCK_MUL:
      return a * b;
    case OARLOCK_DIV:
      return a / b;
    case OARLOCK_MAXIMUM:
      return a > b || isnan(a) ? a : b;
    case OARLOCK_MINIMUM:
      return a < b || isnan(a) ? a : b;
    case OARLOCK_EXP:
      return expf(a);
    case OARLOCK_LOG:
      return logf(a);
    case OARLOCK_SQRT:
      return sqrtf(a);
    case OARLOCK_EQUAL:
      return a == b;
    case OARLOCK_SAME:
      return a == b || (isnan(a) && isnan(b));
    case OARLOCK_GREATER:
      return a > b;
    default:
      return condition ? a : b;
  }
}

void map_floats(OarlockMap op, void* out, const float* a, const float* b, const bool* condition,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float value = apply(op, a[i], b != NULL ? b[i] : 0, condition != NULL && condition[i]);
    if (op >= OARLOCK_EQUAL && op <= OARLOCK_GREATER) {
      ((bool*)out)[i] = value != 0;
    } else {
      ((float*)out)[i] = value;
    }
  }
}

/* A reduction under way. It starts as zeros. No sum of floats overflows a double, but a product
 * can, so that keeps its exponent apart. */
typedef struct {
  double value;
  double exponentials; /* their sum, relative to the maximum in `value` */
  int64_t terms;
  int64_t winner;
  int64_t exponent;
} Accumulator;

static void add_term(Accumulator* state, OarlockReduce kind, double term, int64_t position) {
  const bool seeks_least = kind == OARLOCK_MIN || kind == OARLOCK_ARGMIN;
  const bool wins =
      !isnan(state->value) && !(seeks_least ? state->value <= term : state->value >= term);
  if (state->terms == 0 || kind == OARLOCK_ASSIGN) {
    *state = (Accumulator){term, 1, 0, position, 0};
  } else if (kind == OARLOCK_SUM || kind == OARLOCK_MEAN) {
    state->value += term;
  } else if (kind == OARLOCK_PROD) {
    int exponent = 0;
    state->value = frexp(state->value * term, &exponent);
    state->exponent += exponent;
  } else {
    if (kind == OARLOCK_LOGSUMEXP) {
      const double ratio = term == state->value ? 1 : exp(-fabs(term - state->value));
      state->exponentials = wins ? state->exponentials * ratio + 1 : state->exponentials + ratio;
    }
    if (wins) state->value = term, state->winner = position;
  }
  ++state->terms;
}

static void finish(const Accumulator* state, OarlockReduce kind, void* out, int64_t place) {
  if (kind == OARLOCK_ARGMAX || kind == OARLOCK_ARGMIN) {
    ((int64_t*)out)[place] = state->winner;
  } else if (kind == OARLOCK_PROD) {
    ((float*)out)[place] = scalbln(state->value, state->exponent);
  } else {
    ((float*)out)[place] = kind == OARLOCK_MEAN        ? state->value / state->terms
                           : kind == OARLOCK_LOGSUMEXP ? state->value + log(state->exponentials)
                                                       : state->value;
  }
}

void reduce_floats(OarlockReduce kind, void* out, const float* in, const int64_t shape[3]) {
  for (int64_t place = 0; place < shape[0] * shape[2]; ++place) {
    const float* terms = in + place / shape[2] * shape[1] * shape[2] + place % shape[2];
    Accumulator state = {0};
    for (int64_t i = 0; i < shape[1]; ++i) add_term(&state, kind, terms[i * shape[2]], i);
    finish(&state, kind, out, place);
  }
}

/* -1 if id number `i` is out of range. */
static int64_t row_of(const Rows* rows, int64_t i) {
  int64_t id =
      rows->ids_are_int64 ? ((const int64_t*)rows->ids)[i] : ((const int32_t*)rows->ids)[i];
  if (rows->wrap && id < 0) id += rows->extent;
  return id >= 0 && id < rows->extent ? id : -1;
}

bool ids_are_in_range(const Rows* rows) {
  for (int64_t i = 0; i < rows->batches * rows->count; ++i) {
    if (row_of(rows, i) < 0) return false;
  }
  return true;
}

void gather_rows(const Rows* rows, unsigned char* out, const unsigned char* table, int64_t size) {
  const int64_t bytes = rows->width * size;
  for (int64_t i = 0; i < rows->batches * rows->count; ++i) {
    const int64_t row = row_of(rows, i);
    if (row < 0) {
      memset(out + i * bytes, 0, bytes);
    } else {
      memcpy(out + i * bytes, table + (i / rows->count * rows->extent + row) * bytes, bytes);
    }
  }
}

bool scatter_rows(const Rows* rows, OarlockReduce kind, bool include_self, void* table,
                  const float* updates) {
  const int64_t places = rows->batches * rows->extent * rows->width;
  Accumulator* states = calloc(places, sizeof(Accumulator));
  if (states == NULL) return false;
  for (int64_t i = 0; i < rows->batches * rows->count; ++i) {
    const int64_t row = row_of(rows, i);
    for (int64_t column = 0; row >= 0 && column < rows->width; ++column) {
      const int64_t place = (i / rows->count * rows->extent + row) * rows->width + column;
      if (include_self && states[place].terms == 0) {
        add_term(&states[place], kind, ((float*)table)[place], 0);
      }
      add_term(&states[place], kind, updates[i * rows->width + column], i % rows->count);
    }
  }
  for (int64_t place = 0; place < places; ++place) {
    if (states[place].terms > 0) finish(&states[place], kind, table, place);
  }
  free(states);
  return true;
}

void multiply_matrices(float* out, const float* input, const float* x, const float* y, int64_t rows,
                       int64_t depth, int64_t columns, double alpha, double beta) {
  for (int64_t place = 0; place < rows * columns; ++place) {
    const float* row = x + place / columns * depth;
    const float* column = y + place % columns;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += (double)row[k] * column[k * columns];
    out[place] = alpha * sum + (input != NULL ? beta * input[place] : 0);
  }
}
