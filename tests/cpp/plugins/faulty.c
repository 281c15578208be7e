/* The example plug-in, with the fault that OARLOCK_TEST_FAULT names when it is loaded. */
#include <oarlock/backend.h>
#include <stdlib.h>
#include <string.h>

#define oarlock_backend example_backend
#include "plugin.c" /* NOLINT(bugprone-suspicious-include): its slots are static */
#undef oarlock_backend

/* A classic mistake: the old value is always counted. */
static OarlockStatus scatter_with_self(OarlockCall* call, const OarlockScatter* args) {
  OarlockScatter wrong = *args;
  wrong.include_self = args->reduce < OARLOCK_ARGMAX;
  return scatter(call, &wrong);
}

static OarlockStatus refuse_gemm(OarlockCall* call, const OarlockGemm* args) {
  (void)call, (void)args;
  return OARLOCK_UNSUPPORTED;
}

static int32_t no_devices(void) { return 0; }

static OarlockFused crash(const char* name) {
  (void)name;
  abort();
}

static bool has_fault(const char* name) {
  const char* fault = getenv("OARLOCK_TEST_FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

const OarlockBackend* oarlock_backend(void) {
  static OarlockBackend table;
  table = *example_backend();
  table.name = "faulty";
  if (has_fault("no table")) return NULL;
  if (has_fault("next major")) ++table.major_version;
  if (has_fault("bad name")) table.name = "npu:0";
  if (has_fault("taken name")) table.name = "npu";
  if (has_fault("empty slot")) table.gather = NULL;
  if (has_fault("no devices")) table.device_count = no_devices;
  if (has_fault("wrong scatter")) table.scatter = scatter_with_self;
  if (has_fault("short table, no gemm")) {
    table.size = offsetof(OarlockBackend, find_fused);
    table.find_fused = crash;
    table.gemm = refuse_gemm;
    table.create_stream = NULL;
  }
  return &table;
}
