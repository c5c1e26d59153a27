/* Bare-metal firmware that runs a model once, on the host's files "inputs" and "outputs", through semihosting. */
#include "model.h"

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x18, READ_BINARY = 1, WRITE_BINARY = 5 };
enum { SUCCEEDED = 0x20026, FAILED = 0x20023 };

static int host(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static int run(void) {
  static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES], tensors[1 << 18];
  static const int input_sizes[] = MODEL_INPUT_SIZES, output_sizes[] = MODEL_OUTPUT_SIZES;
  void *inputs[MODEL_INPUT_COUNT], *outputs[MODEL_OUTPUT_COUNT];
  char *next = tensors;
  int file = host(OPEN, (int[]){(int)"inputs", READ_BINARY, 6});
  for (int i = 0; i < MODEL_INPUT_COUNT; next += (input_sizes[i++] + 7) & ~7)
    if (host(READ, (int[]){file, (int)(inputs[i] = next), input_sizes[i]})) return 1;
  for (int i = 0; i < MODEL_OUTPUT_COUNT; next += (output_sizes[i++] + 7) & ~7) outputs[i] = next;
  if (model_init(workspace) || model_run(inputs, outputs, workspace)) return 1;
  file = host(OPEN, (int[]){(int)"outputs", WRITE_BINARY, 7});
  for (int i = 0; i < MODEL_OUTPUT_COUNT; i++)
    if (host(WRITE, (int[]){file, (int)outputs[i], output_sizes[i]})) return 1;
  return 0;
}

static void fault(void) { host(EXIT, (void *)FAILED); }

void start(void) {
  *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* Turns the floating-point unit on. */
  int (*volatile call)(void) = run;
  host(EXIT, (void *)(call() ? FAILED : SUCCEEDED));
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, start, fault, fault};
