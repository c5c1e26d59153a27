// Opens a model's library at run time, and runs it from standard input to standard output.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "model.h"

// The library's function with this name, and with the type that the header gives it.
#define FIND(function) reinterpret_cast<decltype(&function)>(find(library, #function))

[[noreturn]] static void fail(const char *problem) {
  std::fprintf(stderr, "%s\n", problem);
  std::exit(1);
}

static void *find(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function) fail(dlerror());
  return function;
}

static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, MODEL_WORKSPACE_ALIGNMENT, bytes + 1)) fail("out of memory");
  return memory;
}

int main(int count, char **arguments) {
  if (count != 2) fail("usage: run_any LIBRARY < INPUTS > OUTPUTS");
  void *library = dlopen(arguments[1], RTLD_NOW);
  if (!library) fail(dlerror());
  const model_signature_info *signature = FIND(model_describe_signature)(0);

  std::vector<void *> inputs, outputs;
  for (int i = 0; i < signature->input_count; i++) {
    const model_tensor_info &input = signature->inputs[i];
    std::fprintf(stderr, "%s: %s, %zu bytes\n", input.name, input.type, input.bytes);
    if (const model_quantization *quantization = FIND(model_input_quantization)(0, i))
      std::fprintf(stderr, "  scale %g\n", quantization->scales[0]);
    inputs.push_back(allocate(input.bytes));
    if (std::fread(inputs[i], 1, input.bytes, stdin) != input.bytes) fail("too few bytes");
  }
  for (int i = 0; i < signature->output_count; i++)
    outputs.push_back(allocate(signature->outputs[i].bytes));

  void *workspace = allocate(FIND(model_workspace_bytes)());
  int status = FIND(model_init)(workspace);
  if (!status) status = FIND(model_run)(inputs.data(), outputs.data(), workspace);
  if (status) fail(FIND(model_error)(status));

  for (int i = 0; i < signature->output_count; i++)
    std::fwrite(outputs[i], 1, signature->outputs[i].bytes, stdout);
  return 0;
}
