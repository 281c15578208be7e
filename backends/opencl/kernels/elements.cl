// The prelude of every program. Element types are run-time arguments, because a driver takes tenths
// of a second to compile each kernel.
#pragma OPENCL FP_CONTRACT OFF
#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef struct Loops Loops;
typedef __global uchar* Bytes;

#define AS(type, bytes) (*(__global type*)(bytes))
#define ABSENT (-1L)
// Left as calls, these would pass their structures through memory.
#define INLINE static inline __attribute__((always_inline))

// The work items share `count` steps equally. No result depends on how many of them there are.
#define FOR_EACH(i, count)                                                                        \
  for (long share_ = ((count) - 1) / (long)get_global_size(0) + 1, i = get_global_id(0) * share_, \
            end_ = min(i + share_, (count));                                                      \
       i < end_; ++i)

// The byte offsets of the four operands at step `i`.
INLINE long4 locate(const Loops* loops, long i) {
  long4 at = vload4(0, loops->offset);
  for (int axis = loops->rank - 1; axis > 0; --axis) {
    const long outer = i / loops->extent[axis];
    at += (i - outer * loops->extent[axis]) * vload4(0, loops->stride[axis]);
    i = outer;
  }
  return at + i * vload4(0, loops->stride[0]);
}

INLINE bool is_byte(int dtype) {
  return dtype == OARLOCK_BOOL || dtype == OARLOCK_INT8 || dtype == OARLOCK_UINT8;
}

INLINE bool is_float(int dtype) {
  return dtype == OARLOCK_FLOAT16 || dtype == OARLOCK_BFLOAT16 || dtype == OARLOCK_FLOAT32 ||
         dtype == OARLOCK_FLOAT64;
}

INLINE ulong load_bits(Bytes from, int dtype) {
  if (dtype == OARLOCK_FLOAT32 || dtype == OARLOCK_INT32) return AS(uint, from);
  if (dtype == OARLOCK_FLOAT64 || dtype == OARLOCK_INT64) return AS(ulong, from);
  return is_byte(dtype) ? *from : AS(ushort, from);
}

INLINE void store_bits(Bytes to, int dtype, ulong bits) {
  if (dtype == OARLOCK_FLOAT32 || dtype == OARLOCK_INT32) {
    AS(uint, to) = bits;
  } else if (dtype == OARLOCK_FLOAT64 || dtype == OARLOCK_INT64) {
    AS(ulong, to) = bits;
  } else if (is_byte(dtype)) {
    *to = bits;
  } else {
    AS(ushort, to) = bits;
  }
}

// Each load takes every type that is no wider than its result: integers, then floats, then double.

INLINE long load_long(Bytes from, int dtype) {
  if (dtype == OARLOCK_INT64) return AS(long, from);
  if (dtype == OARLOCK_INT32) return AS(int, from);
  if (dtype == OARLOCK_INT16) return AS(short, from);
  if (dtype == OARLOCK_INT8) return AS(char, from);
  return dtype == OARLOCK_BOOL ? *from != 0 : *from;
}

INLINE float load_float(Bytes from, int dtype) {
  if (dtype == OARLOCK_FLOAT32) return AS(float, from);
  if (dtype == OARLOCK_FLOAT16) return vload_half(0, (__global half*)from);
  if (dtype == OARLOCK_BFLOAT16) return as_float((uint)AS(ushort, from) << 16);
  return load_long(from, dtype);
}

// Each store takes any type.

INLINE void store_float(Bytes to, int dtype, float value) {
  if (dtype == OARLOCK_FLOAT32) {
    AS(float, to) = value;
  } else if (dtype == OARLOCK_FLOAT16) {
    // Some drivers turn a NaN with only low bits set into infinity.
    vstore_half_rte(isnan(value) ? as_float(0x7fc00000) : value, 0, (__global half*)to);
  } else if (dtype == OARLOCK_BFLOAT16) {
    const uint bits = as_uint(value);
    AS(ushort, to) = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#if HAS_FLOAT64
  } else if (dtype == OARLOCK_FLOAT64) {
    AS(double, to) = value;
#endif
  } else {
    store_bits(to, dtype,
               dtype == OARLOCK_BOOL ? value != 0
               : isnan(value)        ? 0
                                     : convert_long_sat(value));
  }
}

// Rounds to odd, given the nearest float and which way that erred. A second rounding, to 16 bits,
// then gives what a single one would.
INLINE float to_odd(float nearest, bool is_inexact, bool is_too_far) {
  return is_inexact ? as_float((as_uint(nearest) - is_too_far) | 1) : nearest;
}

INLINE void store_long(Bytes to, int dtype, long value) {
  if (!is_float(dtype)) {
    store_bits(to, dtype, dtype == OARLOCK_BOOL ? value != 0 : value);
#if HAS_FLOAT64
  } else if (dtype == OARLOCK_FLOAT64) {
    AS(double, to) = value;
#endif
  } else {
    const float nearest = value;
    const ulong magnitude = fabs(nearest);
    const bool is_inexact = dtype != OARLOCK_FLOAT32 && magnitude != abs(value);
    store_float(to, dtype, to_odd(nearest, is_inexact, magnitude > abs(value)));
  }
}

#if HAS_FLOAT64
INLINE double load_double(Bytes from, int dtype) {
  if (dtype == OARLOCK_FLOAT64) return AS(double, from);
  return is_float(dtype) ? (double)load_float(from, dtype) : (double)load_long(from, dtype);
}

INLINE void store_double(Bytes to, int dtype, double value) {
  if (dtype == OARLOCK_FLOAT64) {
    AS(double, to) = value;
  } else if (!is_float(dtype)) {
    store_bits(to, dtype,
               dtype == OARLOCK_BOOL ? value != 0
               : isnan(value)        ? 0
                                     : convert_long_sat(value));
  } else {
    const float nearest = value;
    const bool is_inexact = dtype != OARLOCK_FLOAT32 && nearest != value;
    store_float(to, dtype, to_odd(nearest, is_inexact, fabs((double)nearest) > fabs(value)));
  }
}
#endif

// ABSENT if it is out of range.
INLINE long checked(long position, long extent, bool wrap) {
  if (wrap && position < 0) position += extent;
  return (ulong)position < (ulong)extent ? position : ABSENT;
}
