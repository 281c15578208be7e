/* Calls run_op from C. tests/python/test_paddle_ops.py builds and runs it. */
#include <dlpack/dlpack.h>
#include <oarlock/paddle_ops_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(claim) check(claim, __LINE__)

static void check(int holds, int line) {
  if (holds) return;
  printf("line %d failed; the last error is \"%s\"\n", line, oarlock_op_error());
  exit(1);
}

static DLTensor tensor_of(void* data, uint8_t code, int rank, int64_t* shape) {
  const DLTensor x = {data, {kDLCPU, 0}, rank, {code, 32, 1}, shape, NULL, 0};
  return x;
}

/* Also gives the result back. */
static int has_floats(OarlockOpOutput output, const float* values, int64_t count) {
  const DLTensor* x = &output.result->dl_tensor;
  const int same = x->device.device_type == kDLCPU && x->dtype.code == kDLFloat &&
                   x->dtype.bits == 32 && x->ndim == 1 && x->shape[0] == count &&
                   x->strides[0] == 1 &&
                   memcmp((char*)x->data + x->byte_offset, values, count * sizeof(float)) == 0;
  output.result->deleter(output.result);
  return same;
}

static int fails(OarlockOpStatus status, OarlockOpStatus expected, const char* message) {
  return status == expected && strstr(oarlock_op_error(), message) != NULL;
}

static void scatters_in_place_and_differentiates(void) {
  float rows[] = {1, 2, 3};
  int32_t places[] = {1, 1};
  const DLTensor ref = tensor_of(rows, kDLFloat, 1, (int64_t[]){3});
  const DLTensor index = tensor_of(places, kDLInt, 1, (int64_t[]){2});
  const DLTensor updates = tensor_of((float[]){7, 8}, kDLFloat, 1, (int64_t[]){2});
  const OarlockOpInput inputs[] = {{.name = "Ref", .tensor = &ref},
                                   {.name = "Index", .tensor = &index},
                                   {.name = "Updates", .tensor = &updates},
                                   {.name = "Out@GRAD", .tensor = &ref}};
  const OarlockOpAttribute adds = {.name = "overwrite", .kind = OARLOCK_OP_INTEGER, .integer = 0};
  OarlockOpOutput out = {.name = "Out", .buffer = &ref};
  CHECK(oarlock_run_op("scatter", inputs, 3, &adds, 1, &out, 1, NULL) == OARLOCK_OP_OK);
  CHECK(out.result->dl_tensor.data == rows);
  CHECK(has_floats(out, (float[]){1, 15, 3}, 3));

  OarlockOpOutput gradients[] = {{.name = "Updates@GRAD"}, {.name = "Ref@GRAD"}};
  CHECK(oarlock_run_op("scatter_grad", inputs, 4, NULL, 0, gradients, 2, NULL) == OARLOCK_OP_OK);
  CHECK(has_floats(gradients[0], (float[]){0, 15}, 2));
  CHECK(has_floats(gradients[1], (float[]){1, 0, 3}, 3));

  places[1] = 3;
  CHECK(fails(oarlock_run_op("scatter", inputs, 3, NULL, 0, &out, 1, NULL), OARLOCK_OP_INDEX_ERROR,
              "scatter: index[1] is 3"));
  CHECK(out.result == NULL && rows[1] == 15);
}

static void pools_a_strided_tensor_with_lod(void) {
  DLTensor x = tensor_of((float[]){0, 1, 0, 2, 0, 7}, kDLFloat, 1, (int64_t[]){3});
  x.strides = (int64_t[]){2};
  x.byte_offset = sizeof(float);
  const OarlockOpIntegers levels[] = {{(int64_t[]){0, 1, 3}, 3}, {(int64_t[]){0, 2, 2, 3}, 4}};
  const OarlockOpInput input = {"X", &x, {levels, 2}};
  const OarlockOpAttribute attrs[] = {{.name = "pooltype", .kind = OARLOCK_OP_TEXT, .text = "SUM"},
                                      {.name = "pad_value", .kind = OARLOCK_OP_REAL, .real = -0.5}};
  OarlockOpOutput out = {.name = "Out"};
  CHECK(oarlock_run_op("sequence_pool", &input, 1, attrs, 2, &out, 1, NULL) == OARLOCK_OP_OK);
  CHECK(oarlock_op_error()[0] == '\0');
  CHECK(out.lod.count == 1 && out.lod.levels[0].count == 3 && out.lod.levels[0].values[2] == 3);
  CHECK(has_floats(out, (float[]){3, -0.5f, 7}, 3));
}

static OarlockOpStatus pad(DLTensor x, int64_t before, OarlockOpOutput* out) {
  const OarlockOpInput input = {.name = "X", .tensor = &x};
  const OarlockOpAttribute paddings = {
      .name = "paddings", .kind = OARLOCK_OP_INTEGERS, .integers = {(int64_t[]){before, 0}, 2}};
  return oarlock_run_op("pad", &input, 1, &paddings, 1, out, 1, NULL);
}

static void reports_errors(void) {
  const DLTensor good = tensor_of((float[]){5}, kDLFloat, 1, (int64_t[]){1});
  OarlockOpOutput out = {.name = "Out"};
  CHECK(fails(oarlock_run_op("conv2d", NULL, 0, NULL, 0, &out, 1, NULL), OARLOCK_OP_VALUE_ERROR,
              "addmm_grad, sequence_pool, sequence_pool_grad"));
  CHECK(fails(oarlock_run_op(NULL, NULL, 0, NULL, 0, &out, 1, NULL), OARLOCK_OP_VALUE_ERROR,
              "type is null"));
  CHECK(fails(oarlock_run_op("pad", NULL, 1, NULL, 0, &out, 1, NULL), OARLOCK_OP_VALUE_ERROR,
              "inputs is null"));
  CHECK(fails(pad(good, INT64_C(1) << 58, &out), OARLOCK_OP_MEMORY_ERROR, "no room"));
  DLTensor x = good;
  x.dtype.code = kDLComplex;
  CHECK(fails(pad(x, 1, &out), OARLOCK_OP_TYPE_ERROR, "X has an unsupported type"));
  x = good;
  x.ndim = 9;
  CHECK(fails(pad(x, 1, &out), OARLOCK_OP_VALUE_ERROR, "X has 9 axes"));
  x = good;
  x.device.device_type = kDLMetal;
  CHECK(fails(pad(x, 1, &out), OARLOCK_OP_VALUE_ERROR, "no loaded back end"));
  x.device.device_type = kDLExtDev; /* the first of the devices is the CPU */
  CHECK(pad(x, 1, &out) == OARLOCK_OP_OK);
  CHECK(has_floats(out, (float[]){0, 5}, 2));
}

int main(void) {
  scatters_in_place_and_differentiates();
  pools_a_strided_tensor_with_lod();
  reports_errors();
  puts("passed");
  return 0;
}
