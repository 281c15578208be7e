/* `run_op` of paddle_ops.h, for plain C. Tensors are DLPack's, of any version from 0.6 on; include
 * your own dlpack.h to fill them in and to read the results.
 *
 * A tensor's device is kDLCPU, kDLCUDA, or kDLExtDev with a place in `oarlock::devices()` as its
 * id. Off the CPU, `data` is the back end's handle of a buffer. */
#ifndef OARLOCK_PADDLE_OPS_C_H_
#define OARLOCK_PADDLE_OPS_C_H_

/* NOLINTBEGIN(modernize-*) */
#include <stddef.h>
#include <stdint.h>

#include "oarlock/export.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensor;

typedef enum {
  OARLOCK_OP_OK,
  OARLOCK_OP_INDEX_ERROR,
  OARLOCK_OP_VALUE_ERROR,
  OARLOCK_OP_TYPE_ERROR,
  OARLOCK_OP_MEMORY_ERROR,
  OARLOCK_OP_DEVICE_ERROR,
  OARLOCK_OP_OTHER_ERROR
} OarlockOpStatus;

/* In host memory. */
typedef struct {
  const int64_t* values;
  size_t count;
} OarlockOpIntegers;

typedef struct {
  const OarlockOpIntegers* levels;
  size_t count;
} OarlockOpLoD;

/* A slot that takes a list is named once for each entry. */
typedef struct {
  const char* name;
  const void* tensor; /* a DLTensor, which is only read */
  OarlockOpLoD lod;
} OarlockOpInput;

typedef enum {
  OARLOCK_OP_INTEGER, /* also for flags */
  OARLOCK_OP_REAL,
  OARLOCK_OP_INTEGERS,
  OARLOCK_OP_TEXT
} OarlockOpAttributeKind;

/* Only the field that `kind` names is read. */
typedef struct {
  const char* name;
  int32_t kind;
  int64_t integer;
  double real;
  OarlockOpIntegers integers;
  const char* text;
} OarlockOpAttribute;

typedef struct {
  const char* name;
  const void* buffer; /* a DLTensor to write into, or null */

  /* Set by the call. Give `result` to its deleter, also when it is a view of `buffer`. `lod` is
   * valid until then. */
  struct DLManagedTensor* result;
  OarlockOpLoD lod;
} OarlockOpOutput;

/* `stream` is the device's own handle, or null for the default. On failure every `result` is
 * null. */
OARLOCK_API OarlockOpStatus oarlock_run_op(const char* type, const OarlockOpInput* inputs,
                                           size_t input_count, const OarlockOpAttribute* attrs,
                                           size_t attr_count, OarlockOpOutput* outputs,
                                           size_t output_count, void* stream);

/* The message of this thread's last `oarlock_run_op`, valid until its next; empty after success. */
OARLOCK_API const char* oarlock_op_error(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
