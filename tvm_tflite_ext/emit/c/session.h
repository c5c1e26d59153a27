/* What the two programs share: the model's buffers and pool. */
#include "names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = MODEL_INPUT_COUNT, OUTPUTS = MODEL_OUTPUT_COUNT };
static const size_t input_sizes[] = MODEL_INPUT_SIZES;
static const size_t output_sizes[] = MODEL_OUTPUT_SIZES;
/* A model may have no inputs, and C has no empty arrays. */
static void *inputs[INPUTS + 1], *outputs[OUTPUTS], *workspace;
static model_pool *pool;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "error: %s: %s\n", what, why);
  exit(1);
}

/* With a byte to spare, so that a reader can tell that a file is too long. */
static void *zeros(size_t size) {
  void *memory = NULL;
  if (posix_memalign(&memory, MODEL_WORKSPACE_ALIGNMENT, size + 1))
    fail("cannot start", "out of memory");
  return memset(memory, 0, size);
}

static void start_session(int threads) {
  for (int i = 0; i < INPUTS; i++) inputs[i] = zeros(input_sizes[i]);
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = zeros(output_sizes[i]);
  workspace = zeros(MODEL_WORKSPACE_BYTES);
  int status = model_init(workspace);
  if (status) fail("cannot start", model_error(status));
  pool = model_pool_create(threads);
  if (!pool) fail("cannot start", "too many threads, or out of memory for them");
}
