/* The functions that model.h declares, apart from the pool's.
 *
 * None calls another, since the loader could bind that call to another library of the same name.
 */
enum { WRONG_CPU = -1, WRONG_WORKSPACE = -2, NO_WEIGHTS = -6 };

static const struct run alone = {0};

static int is_aligned(const void *workspace) {
  return workspace && (__UINTPTR_TYPE__)workspace % MODEL_WORKSPACE_ALIGNMENT == 0;
}

#if !MODEL_IS_MINIMAL
#include "signatures.h"
#include "states.h"

size_t model_workspace_bytes(void) { return MODEL_WORKSPACE_BYTES; }

int model_kernel_count(void) { return MODEL_KERNEL_COUNT; }

const char *model_instruction_set(void) { return variants[chosen_variant()].instruction_set; }
#endif

int model_init(void *workspace) {
#if !MODEL_HAS_WEIGHTS
  if (!WEIGHTS) return NO_WEIGHTS;
#endif
  if (missing_feature()) return WRONG_CPU;
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  reset_state(workspace);
  if (HISTORY_BYTES) __builtin_memset((char *)workspace + HISTORY_OFFSET, 0, HISTORY_BYTES);
  return 0;
}

int model_run(void **inputs, void **outputs, void *workspace) {
#if MODEL_IS_MINIMAL
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  return entry_0(&alone, inputs, outputs, workspace);
#else
  return carry_out(&alone, &(struct request){.inputs = inputs, .outputs = outputs}, workspace);
#endif
}

const char *model_error(int status) {
  int message_count = sizeof messages / sizeof *messages;
  if (status >= 0 && status < message_count) return messages[status];
  if (status == WRONG_CPU && missing_feature()) return missing_feature();
  if (status == WRONG_WORKSPACE) return "the workspace must be aligned to 64 bytes";
#if MODEL_HAS_THREADS
  if (status == MODEL_STOPPED) return "the run was stopped";
  if (status == NO_WEIGHTS) return "this library has no weights; give it those of weights.bin";
#endif
#if !MODEL_IS_MINIMAL
  if (status == MODEL_NO_SUCH_SIGNATURE) return "there is no such signature";
  if (status == MODEL_NO_SUCH_STATE) return "there is no such state";
  int shape_message_count = sizeof shape_messages / sizeof *shape_messages - 1;
  if (status <= MODEL_WRONG_SHAPE && MODEL_WRONG_SHAPE - status < shape_message_count)
    return shape_messages[MODEL_WRONG_SHAPE - status];
#endif
  return "unknown status";
}

#if MODEL_HAS_THREADS
static int run_in(model_pool *pool, const struct request *request, void *workspace,
                  double *seconds) {
  struct run run = {.seconds = seconds};
  struct watch watch = {0};
  if (pool && pool->worker_count && !is_inherited(pool)) run.pool = pool;
  if (pool && pool->stop) {
    watch.stop = pool->stop;
    watch.context = pool->stop_context;
    run.watch = &watch;
  }
  int status = carry_out(&run, request, workspace);
  return watch.is_stopped ? MODEL_STOPPED : status;
}

int model_run_parallel(void **inputs, void **outputs, void *workspace, model_pool *pool) {
  return run_in(pool, &(struct request){.inputs = inputs, .outputs = outputs}, workspace, NULL);
}

int model_profile(void **inputs, void **outputs, void *workspace, model_pool *pool,
                  double *seconds) {
  return run_in(pool, &(struct request){.inputs = inputs, .outputs = outputs}, workspace, seconds);
}

int model_run_signature_parallel(int signature, void **inputs, const int **input_shapes,
                                 void **outputs, int **output_shapes, void *workspace,
                                 model_pool *pool) {
  struct request request = {signature, inputs, input_shapes, outputs, output_shapes};
  return run_in(pool, &request, workspace, NULL);
}

int model_profile_signature(int signature, void **inputs, const int **input_shapes, void **outputs,
                            int **output_shapes, void *workspace, model_pool *pool,
                            double *seconds) {
  struct request request = {signature, inputs, input_shapes, outputs, output_shapes};
  return run_in(pool, &request, workspace, seconds);
}
#endif
