/* The table that a device back end fills in, in plain C. docs/backends.md is the guide to it.
 *
 * The core has checked every shape and type before a slot is called, and no view has an extent of
 * zero unless the slot says so. An output never overlaps itself, nor an input unless the slot says
 * so. Views may have any strides; off the CPU, they are aligned to their elements. Results must not
 * depend on timing or addresses. Slots are called from many threads at once. */
#ifndef OARLOCK_BACKEND_H_
#define OARLOCK_BACKEND_H_

/* NOLINTBEGIN(modernize-*) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A minor version only appends optional slots. A plug-in loads if its major version is the core's.
 */
#define OARLOCK_BACKEND_MAJOR 1
#define OARLOCK_BACKEND_MINOR 2

#define OARLOCK_MAX_RANK 8

typedef enum {
  OARLOCK_BOOL,
  OARLOCK_INT8,
  OARLOCK_UINT8,
  OARLOCK_INT16,
  OARLOCK_INT32,
  OARLOCK_INT64,
  OARLOCK_FLOAT16,
  OARLOCK_BFLOAT16,
  OARLOCK_FLOAT32,
  OARLOCK_FLOAT64
} OarlockDType;

typedef enum {
  OARLOCK_ASSIGN,
  OARLOCK_SUM,
  OARLOCK_MEAN,
  OARLOCK_PROD,
  OARLOCK_MAX,
  OARLOCK_MIN,
  OARLOCK_LOGSUMEXP,
  OARLOCK_ARGMAX,
  OARLOCK_ARGMIN
} OarlockReduce;

typedef enum {
  OARLOCK_ADD,
  OARLOCK_SUB,
  OARLOCK_MUL,
  OARLOCK_DIV,
  OARLOCK_MAXIMUM, /* propagates NaN, as does MINIMUM */
  OARLOCK_MINIMUM,
  OARLOCK_EXP,
  OARLOCK_LOG,
  OARLOCK_SQRT,
  OARLOCK_EQUAL,
  OARLOCK_SAME, /* equal, or both NaN */
  OARLOCK_GREATER,
  OARLOCK_WHERE /* the third operand is the condition */
} OarlockMap;

typedef enum {
  OARLOCK_OK,
  OARLOCK_UNSUPPORTED, /* nothing was written; the core tries a simpler form of the call */
  OARLOCK_OUT_OF_MEMORY,
  OARLOCK_BAD_INDEX, /* no stray memory was touched; the core finds the position */
  OARLOCK_VENDOR_ERROR
} OarlockStatus;

typedef struct {
  int32_t device;
  int32_t max_threads; /* for the CPU, as is `team`; 0 for the default */
  void* stream;        /* null for the default */
  void (*team)(void (*work)(void*), void* data, int threads);
  /* Set by the back end with OARLOCK_VENDOR_ERROR. The text lives until this thread's next call. */
  int64_t vendor_code;
  const char* vendor_text;
  const void* context; /* since 1.1; the core's own */
} OarlockCall;

/* A view with no buffer is absent. */
typedef struct {
  void* buffer;   /* opaque to the core */
  int64_t offset; /* in bytes */
  OarlockDType dtype;
  int32_t rank;
  int64_t shape[OARLOCK_MAX_RANK];
  int64_t strides[OARLOCK_MAX_RANK]; /* in elements */
} OarlockView;

/* The bytes of one element, in the type of the output. */
typedef struct {
  unsigned char bytes[8];
} OarlockElement;

/* What a result starts from: `view`, or `fill` everywhere if that is absent. */
typedef struct {
  OarlockView view;
  OarlockElement fill;
} OarlockBase;

/* A value of `skip` for back ends that queue checks: an absent position's float results are NaN. */
#define OARLOCK_SKIP_AS_NAN 2

/* Positions on one axis. */
typedef struct {
  OarlockView view; /* int32 or int64 */
  int64_t extent;
  int32_t wrap; /* whether [-extent, 0) counts from the end */
  int32_t skip; /* whether a position out of range is absent, rather than an error */
} OarlockIndex;

/* Dense, aligned int32 or int64 vectors of one type. Group g has the slots from offsets[g] up to
 * offsets[g + 1]. Slot s holds position order[s], or s if `order` is absent. */
typedef struct {
  OarlockView offsets;
  OarlockView order;
} OarlockGroups;

/* `out` is `base`, but for the region that has the shape of `value`. */
typedef struct {
  OarlockView out;
  OarlockBase base;
  OarlockView value;
  int64_t starts[OARLOCK_MAX_RANK];
  int64_t steps[OARLOCK_MAX_RANK];
} OarlockOverlay;

/* Operands have the shape of `out`, which may be one of them. They are converted to `compute`
 * (int32, int64, float32 or float64), and the result to the type of `out`. */
typedef struct {
  OarlockMap op;
  OarlockDType compute;
  OarlockView out;
  OarlockView operands[3];
} OarlockMapArgs;

/* Along the middle axis of dense [outer, length, inner] float32 or float64 views:
 * out[0] = first and out[i + 1] = factors[i] * out[i] + terms[i], or the same from the far end. */
typedef struct {
  OarlockView out;
  OarlockView factors;
  OarlockView terms; /* may be absent */
  double first;
  int32_t reverse;
} OarlockScan;

/* Checks tuples of positions, and turns each into origin + sum(position[c] * multipliers[c]), or
 * -1 if it is skipped. `index.view` holds component 0, and `index.extent` is not used. */
typedef struct {
  OarlockView out; /* int32 or int64; if absent, only the check is made */
  OarlockIndex index;
  int32_t components;
  int64_t component_stride;
  int64_t extents[OARLOCK_MAX_RANK];
  int64_t multipliers[OARLOCK_MAX_RANK];
  int64_t origin;
} OarlockResolve;

/* out[i] = table[i] moved by index[i] * axis_stride elements, or 0 if skipped. All three views have
 * one shape, so strides of 0 express each form of gather. */
typedef struct {
  OarlockView out;
  OarlockView table;
  int64_t axis_stride;
  OarlockIndex index;
} OarlockGather;

/* Reduces updates[i] into out[i] moved by index[i] * out_axis_stride elements. All views have one
 * shape; `out` and `base` have stride 0 on the axes in `position_axes`, whose row-major order is
 * the order of the updates. Places that nothing reaches get the base. */
typedef struct {
  OarlockReduce reduce;
  int32_t include_self;
  int32_t in_place; /* `out` is the base: write only the places reached, and take time by them */
  uint32_t position_axes;
  OarlockView out;
  int64_t out_axis_stride;
  OarlockBase base; /* has the type of `out` */
  int64_t base_axis_stride;
  OarlockView updates;
  OarlockIndex index;   /* its view may be absent if there are groups, except with ASSIGN */
  OarlockGroups groups; /* the index, already grouped, or absent */
} OarlockScatter;

/* out = beta * input + alpha * (x @ y). All are 2-d and have one float type. */
typedef struct {
  OarlockView out;
  OarlockView input; /* may be absent */
  OarlockView x;
  OarlockView y;
  double alpha;
  double beta;
} OarlockGemm;

/* Checks that offsets start at 0, never fall, and end at `end`. `out` gets them or, if they are
 * bad, zeros and then `end`. Both views are 1-d and int32 or int64. */
typedef struct {
  OarlockView out;
  OarlockView offsets;
  int64_t end;
  int32_t may_end_early;
} OarlockOffsets;

/* Opaque. It comes back with a fault, so that the core can say whose it was. */
typedef struct {
  uint64_t words[4];
} OarlockNote;

/* A value that failed a deferred check. */
typedef struct {
  int32_t found;
  int32_t component;
  int64_t value;
  int64_t extent;
  OarlockNote note;
} OarlockFault;

/* What a back end may ask of the core, about a call in progress. */
typedef struct {
  /* Memory for that call, from the caller's allocator if there is one. Null if there is no room. */
  void* (*allocate)(OarlockCall*, size_t bytes);
  void (*release)(OarlockCall*, void* buffer, size_t bytes);
  int32_t (*allows_tf32)(const OarlockCall*);
} OarlockServices;

/* `args` points to the structure that backend_fused.h gives for the kernel's name. */
typedef OarlockStatus (*OarlockFused)(OarlockCall*, const void* args);

/* A slot may return once its work is queued on the call's stream. Those marked optional may be
 * null, and the core then composes them or does without. */
typedef struct {
  /* These three keep their places in every version. OARLOCK_BACKEND_HEADER sets them. */
  int32_t major_version;
  int32_t minor_version;
  size_t size;
  /* Lower-case letters, digits and '_'. The devices are "name:0", "name:1" and so on. */
  const char* name;
  /* The same at every call; 0 if there is no hardware or no driver. */
  int32_t (*device_count)(void);

  /* `bytes` is not 0, and the buffer is not null. */
  OarlockStatus (*allocate)(OarlockCall*, size_t bytes, void** buffer);
  /* On the stream that allocated the buffer. Queued work may still be using it. */
  void (*release)(OarlockCall*, void* buffer, size_t bytes);
  OarlockStatus (*empty_cache)(OarlockCall*); /* optional */
  /* Between host memory and a dense view. The host memory is free for use on return. `upload` may
   * refuse a type other than UINT8, to keep tensors of that type off the device. */
  OarlockStatus (*upload)(OarlockCall*, const OarlockView* out, const void* host);
  OarlockStatus (*download)(OarlockCall*, void* host, const OarlockView* in);

  OarlockStatus (*create_stream)(OarlockCall*, void** stream); /* optional, with the next */
  void (*destroy_stream)(OarlockCall*);
  /* Waits for the stream, and reports an error of the work that was queued on it. */
  OarlockStatus (*synchronize)(OarlockCall*);

  OarlockStatus (*fill)(OarlockCall*, const OarlockView* out, OarlockElement value); /* optional */
  /* Optional. 0, 1, 2 and so on, into a dense int32 or int64 view. */
  OarlockStatus (*iota)(OarlockCall*, const OarlockView* out);
  /* Between views of one shape and any two types. Within one type it must take any strides, since
   * that is how the core makes operands dense. Floats round once, to nearest even. Into integers,
   * floats truncate and saturate, NaN gives 0, and integers wrap. */
  OarlockStatus (*copy)(OarlockCall*, const OarlockView* out, const OarlockView* in);
  OarlockStatus (*overlay)(OarlockCall*, const OarlockOverlay*); /* optional */
  OarlockStatus (*map)(OarlockCall*, const OarlockMapArgs*);
  /* Over the axes on which `out` has extent 1. MAX and MIN into bool are "any" and "all". ARGMAX
   * and ARGMIN give the first winner's place among those axes, in row-major order. */
  OarlockStatus (*reduce)(OarlockCall*, OarlockReduce, const OarlockView* out,
                          const OarlockView* in);
  OarlockStatus (*scan)(OarlockCall*, const OarlockScan*);       /* optional */
  OarlockStatus (*resolve)(OarlockCall*, const OarlockResolve*); /* optional */
  OarlockStatus (*gather)(OarlockCall*, const OarlockGather*);
  OarlockStatus (*scatter)(OarlockCall*, const OarlockScatter*);
  /* Optional. A stable sort of 1-d ids that have been checked, with skipped ones last. If they are
   * in order already it may leave `order` unwritten and set `in_order`. */
  OarlockStatus (*group_by)(OarlockCall*, const OarlockGroups* out, int32_t* in_order,
                            const OarlockIndex* ids);
  /* Optional. The group of each slot. */
  OarlockStatus (*expand_offsets)(OarlockCall*, const OarlockView* ids, const OarlockView* offsets);
  OarlockStatus (*gemm)(OarlockCall*, const OarlockGemm*);

  /* Optional. Returns null for a kernel that the back end does not have. */
  OarlockFused (*find_fused)(const char* name);

  /* Since 1.1. Optional. Called when the plug-in is loaded, with a table that lives for ever. */
  void (*attach)(const OarlockServices*);
  /* Since 1.1. Whether buffers are addresses, so that two which differ may still overlap. */
  int32_t buffers_are_addresses;

  /* Since 1.1, all or none: with these the core waits as little as it can. It makes every check
   * through them, and queues the other slots with `skip` set before it knows the outcome. Such a
   * back end also gives -1 from `expand_offsets` past the last offset, and its fused kernels take a
   * source of -1 as a row of NaN and a softmax's ids with any extent. */

  /* Neither waits. A failure goes to `take_fault` if there is a note, and else to `await_checks`.
   */
  OarlockStatus (*queue_resolve)(OarlockCall*, const OarlockResolve*, const OarlockNote*);
  OarlockStatus (*queue_offsets)(OarlockCall*, const OarlockOffsets*, const OarlockNote*);
  /* Waits for the checks that this thread has queued with no note, and for no later work. Answers
   * OARLOCK_BAD_INDEX if one failed. */
  OarlockStatus (*await_checks)(OarlockCall*);
  /* Hands over, with no wait, a fault that this stream or a replayed graph has met so far. */
  OarlockStatus (*take_fault)(OarlockCall*, OarlockFault*);
  /* Names the graph into which the stream is being captured; 0 if its work is being run. */
  OarlockStatus (*capture_of)(OarlockCall*, uint64_t* capture);
  /* A mark stands for the work queued so far, and `follow_mark` puts the call's stream behind it.
   * After `release_mark`, what the followers read may be released on the stream that was marked. */
  OarlockStatus (*mark)(OarlockCall*, void** mark);
  OarlockStatus (*follow_mark)(OarlockCall*, void* mark);
  void (*release_mark)(OarlockCall*, void* mark);

  /* Since 1.2. Optional, both or neither. A plan's offsets, which will be given to slots again and
   * stay as they are until they are forgotten. What a back end learns of them must change no bit of
   * a result. */
  OarlockStatus (*survey_offsets)(OarlockCall*, const OarlockView* offsets);
  void (*forget_offsets)(OarlockCall*, const OarlockView* offsets);
  /* Since 1.2. Optional. How many products it has run without the vendor's library, for lack of it
   * or because that refused them. */
  int64_t (*blas_fallbacks)(void);
} OarlockBackend;

/* The first initialisers of a table. */
#define OARLOCK_BACKEND_HEADER                                                    \
  .major_version = OARLOCK_BACKEND_MAJOR, .minor_version = OARLOCK_BACKEND_MINOR, \
  .size = sizeof(OarlockBackend)

/* The one function that a plug-in defines. A plug-in that has loaded is never unloaded. */
__attribute__((visibility("default"))) const OarlockBackend* oarlock_backend(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_BACKEND_H_ */
