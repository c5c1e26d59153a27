/* Runs a model twice on standard input, with a marker for qemu_counter.c after each run. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

int main(void) {
  static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
  size_t input_sizes[] = MODEL_INPUT_SIZES, output_sizes[] = MODEL_OUTPUT_SIZES;
  void *inputs[MODEL_INPUT_COUNT], *outputs[MODEL_OUTPUT_COUNT];
  for (int i = 0; i < MODEL_INPUT_COUNT; i++)
    if (!fread(inputs[i] = malloc(input_sizes[i]), input_sizes[i], 1, stdin)) return 1;
  for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) outputs[i] = malloc(output_sizes[i]);
  if (model_init(workspace)) return 1;
  for (int run = 0; run < 2; run++) {
    if (model_run(inputs, outputs, workspace)) return 1;
    close(-1);
  }
}
