/* Classifies a raw 32x32 RGB image from standard input with the example model. */
#include <stdio.h>

#include "model.h"

static _Alignas(MODEL_WORKSPACE_ALIGNMENT) char workspace[MODEL_WORKSPACE_BYTES];
static unsigned char image[MODEL_INPUT_0_BYTES];
static float scores[MODEL_OUTPUT_0_BYTES / sizeof(float)];

int main(void) {
  void *inputs[] = {image}, *outputs[] = {scores};
  if (fread(image, sizeof image, 1, stdin) != 1) {
    fprintf(stderr, "expected %d bytes of %s\n", MODEL_INPUT_0_BYTES, MODEL_INPUT_0_NAME);
    return 1;
  }
  int status = model_init(workspace);
  if (!status) status = model_run(inputs, outputs, workspace);
  if (status) {
    fprintf(stderr, "%s\n", model_error(status));
    return 1;
  }
  size_t best = 0;
  for (size_t i = 1; i < sizeof scores / sizeof *scores; i++)
    if (scores[i] > scores[best]) best = i;
  printf("class %zu, score %.3f\n", best, scores[best]);
  return 0;
}
