/* A whole back end for a device that stores float16 and computes only on dense float32. Each slot
 * takes the one simple form that the core ends up offering, and refuses the rest. */
#include <oarlock/backend.h>
#include <string.h>

#include "kernels.h"
#include "npu.h"

static OarlockStatus status_of(OarlockCall* call, NpuError error) {
  if (error == NPU_OK) return OARLOCK_OK;
  if (error == NPU_NO_MEMORY) return OARLOCK_OUT_OF_MEMORY;
  call->vendor_code = error;
  call->vendor_text = npu_error_text(error);
  return OARLOCK_VENDOR_ERROR;
}

/* Returns from the slot unless the device takes the call and admits it to the stream. */
#define LAUNCH_IF(is_supported, name)                      \
  do {                                                     \
    if (!(is_supported)) return OARLOCK_UNSUPPORTED;       \
    const NpuError error = npu_launch(call->stream, name); \
    if (error != NPU_OK) return status_of(call, error);    \
  } while (0)

static int64_t size_of(const OarlockView* view) {
  static const int64_t kSizes[] = {
      [OARLOCK_BOOL] = 1,    [OARLOCK_INT8] = 1,   [OARLOCK_UINT8] = 1,   [OARLOCK_INT16] = 2,
      [OARLOCK_INT32] = 4,   [OARLOCK_INT64] = 8,  [OARLOCK_FLOAT16] = 2, [OARLOCK_BFLOAT16] = 2,
      [OARLOCK_FLOAT32] = 4, [OARLOCK_FLOAT64] = 8};
  return kSizes[view->dtype];
}

static int64_t count_of(const OarlockView* view) {
  int64_t count = 1;
  for (int i = 0; i < view->rank; ++i) count *= view->shape[i];
  return count;
}

static void* data_of(const OarlockView* view) {
  return view->buffer != NULL ? npu_bytes(view->buffer) + view->offset : NULL;
}

/* An absent view passes. */
static bool is_dense(const OarlockView* view, OarlockDType dtype) {
  if (view->buffer == NULL) return true;
  int64_t stride = 1;
  for (int i = view->rank - 1; i >= 0; stride *= view->shape[i--]) {
    if (view->shape[i] > 1 && view->strides[i] != stride) return false;
  }
  return view->dtype == dtype;
}

static OarlockDType result_type(OarlockReduce kind) {
  return kind == OARLOCK_ARGMAX || kind == OARLOCK_ARGMIN ? OARLOCK_INT64 : OARLOCK_FLOAT32;
}

static int32_t device_count(void) { return 1; }

static OarlockStatus allocate(OarlockCall* call, size_t bytes, void** buffer) {
  return status_of(call, npu_allocate(bytes, buffer));
}

static void release(OarlockCall* call, void* buffer, size_t bytes) {
  (void)bytes;
  npu_wait(call->stream);
  npu_free(buffer);
}

static OarlockStatus upload(OarlockCall* call, const OarlockView* out, const void* host) {
  LAUNCH_IF(out->dtype != OARLOCK_BFLOAT16 && out->dtype != OARLOCK_FLOAT64, "upload");
  memcpy(data_of(out), host, count_of(out) * size_of(out));
  return OARLOCK_OK;
}

static OarlockStatus download(OarlockCall* call, void* host, const OarlockView* in) {
  LAUNCH_IF(true, "download");
  memcpy(host, data_of(in), count_of(in) * size_of(in));
  return OARLOCK_OK;
}

static OarlockStatus create_stream(OarlockCall* call, void** stream) {
  return status_of(call, npu_create_stream(stream));
}

static void destroy_stream(OarlockCall* call) { npu_destroy_stream(call->stream); }

static OarlockStatus synchronize(OarlockCall* call) {
  return status_of(call, npu_wait(call->stream));
}

static OarlockStatus copy(OarlockCall* call, const OarlockView* out, const OarlockView* in) {
  const bool widens = is_dense(out, OARLOCK_FLOAT32) && is_dense(in, OARLOCK_FLOAT16);
  const bool narrows = is_dense(out, OARLOCK_FLOAT16) && is_dense(in, OARLOCK_FLOAT32);
  LAUNCH_IF(widens || narrows || out->dtype == in->dtype, "copy");
  if (widens) {
    widen_halves(data_of(out), data_of(in), count_of(out));
  } else if (narrows) {
    narrow_to_halves(data_of(out), data_of(in), count_of(out));
  } else {
    move_strided(data_of(out), out->strides, data_of(in), in->strides, out->shape, out->rank,
                 size_of(out));
  }
  return OARLOCK_OK;
}

static OarlockStatus map(OarlockCall* call, const OarlockMapArgs* args) {
  const bool compares = args->op >= OARLOCK_EQUAL && args->op <= OARLOCK_GREATER;
  const OarlockView* in = args->operands;
  LAUNCH_IF(is_dense(&args->out, compares ? OARLOCK_BOOL : OARLOCK_FLOAT32) &&
                is_dense(&in[0], OARLOCK_FLOAT32) && is_dense(&in[1], OARLOCK_FLOAT32) &&
                is_dense(&in[2], OARLOCK_BOOL),
            "map");
  map_floats(args->op, data_of(&args->out), data_of(&in[0]), data_of(&in[1]), data_of(&in[2]),
             count_of(&args->out));
  return OARLOCK_OK;
}

static OarlockStatus reduce(OarlockCall* call, OarlockReduce kind, const OarlockView* out,
                            const OarlockView* in) {
  LAUNCH_IF(in->rank == 3 && out->shape[0] == in->shape[0] && out->shape[1] == 1 &&
                out->shape[2] == in->shape[2] && is_dense(in, OARLOCK_FLOAT32) &&
                is_dense(out, result_type(kind)),
            "reduce");
  reduce_floats(kind, data_of(out), data_of(in), in->shape);
  return OARLOCK_OK;
}

static bool has_strides(const OarlockView* view, int64_t first, int64_t second, int64_t third) {
  return view->strides[0] == first && view->strides[1] == second && view->strides[2] == third;
}

/* Whether a gather or scatter has the simple form. If so, describes it in `rows`. */
static bool find_rows(Rows* rows, const OarlockView* table, int64_t axis_stride,
                      const OarlockIndex* index) {
  if (table->rank != 3) return false;
  *rows = (Rows){.batches = table->shape[0],
                 .count = table->shape[1],
                 .width = table->shape[2],
                 .extent = index->extent,
                 .ids = data_of(&index->view),
                 .ids_are_int64 = index->view.dtype == OARLOCK_INT64,
                 .wrap = index->wrap};
  return rows->ids != NULL && has_strides(&index->view, rows->count, 1, 0) &&
         axis_stride == rows->width && has_strides(table, rows->extent * rows->width, 0, 1);
}

static OarlockStatus gather(OarlockCall* call, const OarlockGather* args) {
  Rows rows;
  LAUNCH_IF(find_rows(&rows, &args->table, args->axis_stride, &args->index) &&
                (is_dense(&args->out, OARLOCK_FLOAT16) || is_dense(&args->out, OARLOCK_FLOAT32)),
            "gather");
  if (!args->index.skip && !ids_are_in_range(&rows)) return OARLOCK_BAD_INDEX;
  gather_rows(&rows, data_of(&args->out), data_of(&args->table), size_of(&args->out));
  return OARLOCK_OK;
}

static OarlockStatus scatter(OarlockCall* call, const OarlockScatter* args) {
  Rows rows;
  LAUNCH_IF(args->in_place && args->position_axes == 1U << 1 &&
                find_rows(&rows, &args->out, args->out_axis_stride, &args->index) &&
                args->out.dtype == result_type(args->reduce) &&
                is_dense(&args->updates, OARLOCK_FLOAT32),
            "scatter");
  if (!args->index.skip && !ids_are_in_range(&rows)) return OARLOCK_BAD_INDEX;
  const bool had_memory = scatter_rows(&rows, args->reduce, args->include_self, data_of(&args->out),
                                       data_of(&args->updates));
  return had_memory ? OARLOCK_OK : OARLOCK_OUT_OF_MEMORY;
}

static OarlockStatus gemm(OarlockCall* call, const OarlockGemm* args) {
  LAUNCH_IF(is_dense(&args->out, OARLOCK_FLOAT32) && is_dense(&args->input, OARLOCK_FLOAT32) &&
                is_dense(&args->x, OARLOCK_FLOAT32) && is_dense(&args->y, OARLOCK_FLOAT32),
            "gemm");
  multiply_matrices(data_of(&args->out), data_of(&args->input), data_of(&args->x),
                    data_of(&args->y), args->x.shape[0], args->x.shape[1], args->y.shape[1],
                    args->alpha, args->beta);
  return OARLOCK_OK;
}

const OarlockBackend* oarlock_backend(void) {
  static const OarlockBackend kTable = {
      OARLOCK_BACKEND_HEADER,
      .name = "npu",
      .device_count = device_count,
      .allocate = allocate,
      .release = release,
      .upload = upload,
      .download = download,
      .create_stream = create_stream,
      .destroy_stream = destroy_stream,
      .synchronize = synchronize,
      .copy = copy,
      .map = map,
      .reduce = reduce,
      .gather = gather,
      .scatter = scatter,
      .gemm = gemm,
  };
  return &kTable;
}
