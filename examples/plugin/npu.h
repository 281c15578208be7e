/* An imaginary vendor's run-time, simulated on the CPU. A real back end has its vendor's instead.
 * With NPU_FAIL=name in the environment, the call or kernel of that name fails. */
#ifndef NPU_H_
#define NPU_H_

#include <stddef.h>

typedef enum {
  NPU_OK = 0,
  NPU_NO_MEMORY = 207001,
  NPU_BAD_STREAM = 107003,
  NPU_FAULT = 507011
} NpuError;

const char* npu_error_text(NpuError error);

/* Memory and streams are handles, not addresses. The null stream is the default one. */
NpuError npu_allocate(size_t bytes, void** memory);
void npu_free(void* memory);
NpuError npu_create_stream(void** stream);
void npu_destroy_stream(void* stream);
NpuError npu_wait(void* stream);

/* Admits work to a stream. In this simulation the caller then does that work itself, at once, on
 * the bytes behind the handles. */
NpuError npu_launch(void* stream, const char* name);
unsigned char* npu_bytes(void* memory);

#endif
