/* The functions that model.h declares, apart from the pool's.
 *
 * None calls another, since the loader could bind that call to another library of the same name.
 */
enum { WRONG_CPU = -1, WRONG_WORKSPACE = -2 };

#if MODEL_HAS_THREADS
#include "cpu.h"
#else
/* Firmware is built for one chip. */
static int has_features(void) { return 1; }
static const char *missing_feature(void) { return 0; }
#endif

static int is_aligned(void *workspace) {
  return workspace && (__UINTPTR_TYPE__)workspace % MODEL_WORKSPACE_ALIGNMENT == 0;
}

int model_init(void *workspace) {
  if (!has_features()) return WRONG_CPU;
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  reset_state(workspace);
  return 0;
}

int model_run(void **inputs, void **outputs, void *workspace) {
  static const struct run alone = {0};
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  return run_model(&alone, inputs, outputs, workspace);
}

const char *model_error(int status) {
  int message_count = sizeof messages / sizeof *messages;
  if (status >= 0 && status < message_count) return messages[status];
  if (status == WRONG_CPU && missing_feature()) return missing_feature();
  if (status == WRONG_WORKSPACE) return "the workspace must be aligned to 64 bytes";
#if MODEL_HAS_THREADS
  if (status == MODEL_STOPPED) return "the run was stopped";
#endif
  return "unknown status";
}

#if MODEL_HAS_THREADS
static int run_in(model_pool *pool, void **inputs, void **outputs, void *workspace,
                  double *seconds) {
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  struct run run = {.seconds = seconds};
  struct watch watch = {0};
  if (pool && pool->worker_count && !is_inherited(pool)) run.pool = pool;
  if (pool && pool->stop) {
    watch.stop = pool->stop;
    watch.context = pool->stop_context;
    run.watch = &watch;
  }
  int status = run_model(&run, inputs, outputs, workspace);
  return watch.is_stopped ? MODEL_STOPPED : status;
}

int model_run_parallel(void **inputs, void **outputs, void *workspace, model_pool *pool) {
  return run_in(pool, inputs, outputs, workspace, NULL);
}

int model_profile(void **inputs, void **outputs, void *workspace, model_pool *pool,
                  double *seconds) {
  return run_in(pool, inputs, outputs, workspace, seconds);
}
#endif
