/* Finding a signature, and running it at the sizes that the caller gives. */

/* The arguments of model_run_signature. */
struct request {
  int signature;
  void **inputs;
  const int **input_shapes;
  void **outputs;
  int **output_shapes;
};

/* Firmware may have no strcmp. */
static int is_same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static const struct signature *signature_at(int index) {
  return index >= 0 && index < MODEL_SIGNATURE_COUNT ? &signatures[index] : 0;
}

static int fits(const int *shape, const model_tensor_info *input) {
  for (int axis = 0; axis < input->rank; axis++)
    if (shape[axis] < input->smallest_shape[axis] || shape[axis] > input->shape[axis]) return 0;
  return 1;
}

static int take_shapes(const struct signature *signature, const int **shapes, char *workspace) {
  const model_tensor_info *inputs = signature->info.inputs;
  for (int i = 0; shapes && i < signature->info.input_count; i++)
    if (shapes[i] && !fits(shapes[i], &inputs[i]))
      return MODEL_WRONG_SHAPE - (signature->first_message + i);
  return signature->take_sizes(inputs, shapes, workspace);
}

static void give_shapes(const struct signature *signature, int **shapes, char *workspace) {
  const model_tensor_info *outputs = signature->info.outputs;
  for (int i = 0; i < signature->info.output_count; i++)
    if (shapes[i]) COPY(shapes[i], outputs[i].shape, outputs[i].rank * sizeof(int));
  signature->give_sizes(shapes, workspace);
}

static int carry_out(const struct run *run, const struct request *request, char *workspace) {
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  const struct signature *signature = signature_at(request->signature);
  if (!signature) return MODEL_NO_SUCH_SIGNATURE;
  int status = take_shapes(signature, request->input_shapes, workspace);
  if (status) return status;
  status = signature->entry(run, request->inputs, request->outputs, workspace);
  if (status) return status;
  if (request->output_shapes) give_shapes(signature, request->output_shapes, workspace);
  return 0;
}

int model_find_signature(const char *key) {
  for (int i = 0; key && i < MODEL_SIGNATURE_COUNT; i++)
    if (is_same_text(signatures[i].info.key, key)) return i;
  return MODEL_NO_SUCH_SIGNATURE;
}

const model_signature_info *model_describe_signature(int index) {
  const struct signature *signature = signature_at(index);
  return signature ? &signature->info : 0;
}

static const model_quantization *quantization_at(const model_quantization *all, int count,
                                                 int index) {
  return index >= 0 && index < count && all[index].count ? &all[index] : 0;
}

const model_quantization *model_input_quantization(int number, int input) {
  const struct signature *signature = signature_at(number);
  if (!signature) return 0;
  return quantization_at(signature->input_quantizations, signature->info.input_count, input);
}

const model_quantization *model_output_quantization(int number, int output) {
  const struct signature *signature = signature_at(number);
  if (!signature) return 0;
  return quantization_at(signature->output_quantizations, signature->info.output_count, output);
}

int model_run_signature(int signature, void **inputs, const int **input_shapes, void **outputs,
                        int **output_shapes, void *workspace) {
  struct request request = {signature, inputs, input_shapes, outputs, output_shapes};
  return carry_out(&alone, &request, workspace);
}
