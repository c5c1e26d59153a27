/* What the two programs share: the model's buffers and pool. */
#include "names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = MACRO(INPUT_COUNT), OUTPUTS = MACRO(OUTPUT_COUNT) };
static const size_t input_sizes[] = MACRO(INPUT_SIZES), output_sizes[] = MACRO(OUTPUT_SIZES);
static void *inputs[INPUTS + 1], *outputs[OUTPUTS], *workspace;
static NAME(pool) *pool;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "error: %s: %s\n", what, why);
  exit(1);
}

static void *zeros(size_t size) {
  void *memory = NULL;
  if (posix_memalign(&memory, 64, size + 1)) fail("cannot start", "out of memory");
  return memset(memory, 0, size);
}

static void start_session(int threads) {
  for (int i = 0; i < INPUTS; i++) inputs[i] = zeros(input_sizes[i]);
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = zeros(output_sizes[i]);
  workspace = zeros(MACRO(WORKSPACE_BYTES));
  int status = NAME(init)(workspace);
  if (status) fail("cannot start", NAME(error)(status));
  if (!(pool = NAME(pool_create)(threads))) fail("cannot start", "the threads could not be made");
}
