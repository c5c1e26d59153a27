/* The functions that model.h declares, apart from the pool's. */
#include "cpu.h"

enum { WRONG_CPU = -1, WRONG_WORKSPACE = -2 };

static int is_wrong(void *workspace) {
  return !workspace || (__UINTPTR_TYPE__)workspace % MACRO(WORKSPACE_ALIGNMENT);
}

int NAME(init)(void *workspace) {
  /* Asking the CPU is slow in a virtual machine, and a reset should be quick. */
  static _Atomic int is_checked;
  if (!is_checked && missing_feature()) return WRONG_CPU;
  is_checked = 1;
  if (is_wrong(workspace)) return WRONG_WORKSPACE;
  reset_state(workspace);
  return 0;
}

int NAME(run)(void **inputs, void **outputs, void *workspace) {
  return is_wrong(workspace) ? WRONG_WORKSPACE : run_model(&(struct run){0, 0}, inputs, outputs, workspace);
}

const char *NAME(error)(int status) {
  if (status == WRONG_CPU && missing_feature()) return missing_feature();
  if (status == WRONG_WORKSPACE) return "the workspace must be aligned to 64 bytes";
  return status >= 0 && status < (int)(sizeof messages / sizeof *messages) ? messages[status] : "unknown status";
}

#if MACRO(HAS_THREADS)
int NAME(profile)(void **inputs, void **outputs, void *workspace, NAME(pool) *pool, double *seconds) {
  struct run run = {pool && pool->worker_count && pool->owner == getpid() ? pool : NULL, seconds};
  return is_wrong(workspace) ? WRONG_WORKSPACE : run_model(&run, inputs, outputs, workspace);
}

int NAME(run_parallel)(void **inputs, void **outputs, void *workspace, NAME(pool) *pool) {
  return NAME(profile)(inputs, outputs, workspace, pool, NULL);
}
#endif
