/* What the two programs share: the model's buffers and pool. */
#include "names.h"

#include <stdint.h>

/* The inputs or the outputs of a signature, each with room for its largest shape. */
struct side {
  int count;
  const model_tensor_info *infos;
  void **values;
  int **shapes;
};

struct buffers {
  int signature;
  struct side inputs, outputs;
};

static void *workspace;

/* With a byte to spare, so that a reader can tell that a file is too long. None is ever freed. */
static void *zeros(size_t size) {
  char *memory = allocate_zeros(size + MODEL_WORKSPACE_ALIGNMENT);
  if (!memory) fail("cannot start", "out of memory");
  return memory + -(uintptr_t)memory % MODEL_WORKSPACE_ALIGNMENT;
}

static size_t shape_bytes(const model_tensor_info *info) { return info->rank * sizeof(int); }

static size_t actual_bytes(const struct side *side, int index) {
  size_t bytes = side->infos[index].element_bytes;
  for (int axis = 0; axis < side->infos[index].rank; axis++) bytes *= side->shapes[index][axis];
  return bytes;
}

static struct side new_side(int count, const model_tensor_info *infos) {
  struct side side = {count, infos, zeros(count * sizeof(void *)), zeros(count * sizeof(int *))};
  for (int i = 0; i < count; i++) {
    side.values[i] = zeros(infos[i].bytes);
    side.shapes[i] = zeros(shape_bytes(&infos[i]));
    __builtin_memcpy(side.shapes[i], infos[i].shape, shape_bytes(&infos[i]));
  }
  return side;
}

static struct buffers new_buffers(int signature) {
  const model_signature_info *info = model_describe_signature(signature);
  struct side inputs = new_side(info->input_count, info->inputs);
  return (struct buffers){signature, inputs, new_side(info->output_count, info->outputs)};
}

#if MODEL_HAS_THREADS
static model_pool *pool;

static void start_threads(int threads) {
  pool = model_pool_create(threads);
  if (!pool) fail("cannot start", "too many threads, or out of memory for them");
}

/* `seconds` may be NULL. */
static int run_on(const struct buffers *buffers, double *seconds) {
  const struct side *inputs = &buffers->inputs, *outputs = &buffers->outputs;
  return model_profile_signature(buffers->signature, inputs->values, (const int **)inputs->shapes,
                                 outputs->values, outputs->shapes, workspace, pool, seconds);
}
#else
/* Such a library has no function to time its kernels, so the program takes in its source. */
#include "model.c"

static int run_on(const struct buffers *buffers, double *seconds) {
  const struct side *inputs = &buffers->inputs, *outputs = &buffers->outputs;
  struct request request = {buffers->signature, inputs->values, (const int **)inputs->shapes,
                            outputs->values, outputs->shapes};
  return carry_out(&(struct run){.seconds = seconds}, &request, workspace);
}
#endif

static void start_session(void) {
  workspace = zeros(MODEL_WORKSPACE_BYTES);
  int status = model_init(workspace);
  if (status) fail("cannot start", model_error(status));
}
