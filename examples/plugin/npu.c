#include "npu.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { kStreamMark = 0x5712ea };

const char* npu_error_text(NpuError error) {
  return error == NPU_BAD_STREAM ? "the stream is not one of this device's"
                                 : "the compute core raised an exception";
}

/* Turns an address into a handle that crashes whoever takes it for one, and back. */
static void* flipped(void* pointer) {
  return (void*)~(uintptr_t)pointer; /* NOLINT(performance-no-int-to-ptr) */
}

unsigned char* npu_bytes(void* memory) { return flipped(memory); }

NpuError npu_launch(void* stream, const char* name) {
  if (stream != NULL && *(int*)flipped(stream) != kStreamMark) return NPU_BAD_STREAM;
  const char* failing = getenv("NPU_FAIL");
  return failing != NULL && strcmp(failing, name) == 0 ? NPU_FAULT : NPU_OK;
}

NpuError npu_allocate(size_t bytes, void** memory) {
  const NpuError error = npu_launch(NULL, "allocate");
  if (error != NPU_OK) return error;
  void* block = malloc(bytes);
  if (block == NULL) return NPU_NO_MEMORY;
  *memory = flipped(block);
  return NPU_OK;
}

void npu_free(void* memory) { free(flipped(memory)); }

NpuError npu_create_stream(void** stream) {
  const NpuError error = npu_allocate(sizeof(int), stream);
  if (error == NPU_OK) *(int*)flipped(*stream) = kStreamMark;
  return error;
}

void npu_destroy_stream(void* stream) { npu_free(stream); }

NpuError npu_wait(void* stream) { return npu_launch(stream, "wait"); }
