/* An interpreter: a model's workspace and threads, and a runner for each signature. */

static bool start_runners(TfLiteInterpreter *interpreter) {
  for (int i = 0; i < interpreter->model->signature_count; i++) {
    TfLiteSignatureRunner *runner = &interpreter->runners[i];
    runner->interpreter = interpreter;
    runner->facts = &interpreter->model->signatures[i];
    if (!start_side(&runner->inputs, &runner->facts->inputs)) return false;
    if (!start_side(&runner->outputs, &runner->facts->outputs)) return false;
  }
  return true;
}

static TfLiteStatus start_interpreter(TfLiteInterpreter *interpreter) {
  const struct model_calls *calls = interpreter->model->calls;
  interpreter->memory = allocate_padded(calls->workspace_bytes());
  if (!interpreter->memory || !start_runners(interpreter))
    return fail(interpreter, "there is not enough memory for the model");
  interpreter->workspace = aligned_start(interpreter->memory);
  int status = calls->init(interpreter->workspace);
  if (status) return fail(interpreter, calls->error(status));
  int (*stop)(void *) = interpreter->options.can_cancel ? is_cancelled : NULL;
  interpreter->pool = calls->create_pool(interpreter->options.threads, stop, interpreter);
  return interpreter->pool ? kTfLiteOk : fail(interpreter, "the threads could not be started");
}

TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *model,
                                           const TfLiteInterpreterOptions *options) {
  if (!model) return NULL;
  size_t runner_bytes = model->signature_count * sizeof(TfLiteSignatureRunner);
  TfLiteInterpreter *interpreter = calloc(sizeof *interpreter + runner_bytes, 1);
  if (!interpreter) return NULL;
  interpreter->model = model;
  interpreter->options = options ? *options : default_options;
  if (start_interpreter(interpreter) == kTfLiteOk) return interpreter;
  TfLiteInterpreterDelete(interpreter);
  return NULL;
}

TfLiteInterpreter *TfLiteInterpreterCreateWithSelectedOps(const TfLiteModel *model,
                                                          const TfLiteInterpreterOptions *options) {
  return TfLiteInterpreterCreate(model, options);
}

void TfLiteInterpreterDelete(TfLiteInterpreter *interpreter) {
  if (!interpreter) return;
  interpreter->model->calls->destroy_pool(interpreter->pool);
  for (int i = 0; i < interpreter->model->signature_count; i++) {
    end_side(&interpreter->runners[i].inputs);
    end_side(&interpreter->runners[i].outputs);
  }
  free(interpreter->memory);
  free(interpreter);
}

TfLiteStatus TfLiteInterpreterCancel(const TfLiteInterpreter *interpreter) {
  if (!interpreter || !interpreter->options.can_cancel) return kTfLiteError;
  __atomic_store_n(&((TfLiteInterpreter *)interpreter)->is_cancelled, true, __ATOMIC_RELAXED);
  return kTfLiteOk;
}

/* The first subgraph */

static TfLiteSignatureRunner *main_of(const TfLiteInterpreter *interpreter) {
  if (!interpreter || interpreter->model->main < 0) return NULL;
  return (TfLiteSignatureRunner *)&interpreter->runners[interpreter->model->main];
}

static const struct side no_side = {.facts = &(const struct side_facts){0}};

static const struct side *inputs_of(const TfLiteInterpreter *interpreter) {
  return main_of(interpreter) ? &main_of(interpreter)->inputs : &no_side;
}

static const struct side *outputs_of(const TfLiteInterpreter *interpreter) {
  return main_of(interpreter) ? &main_of(interpreter)->outputs : &no_side;
}

static TfLiteStatus fail_without_main(const TfLiteInterpreter *interpreter) {
  const char *text = "the model's first subgraph is not among the compiled signatures";
  return interpreter ? fail(interpreter, text) : kTfLiteError;
}

/* A program that wants only other signatures may call this too. */
TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter *interpreter) {
  if (interpreter && !main_of(interpreter)) return kTfLiteOk;
  return TfLiteSignatureRunnerAllocateTensors(main_of(interpreter));
}

TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter *interpreter) {
  TfLiteSignatureRunner *runner = main_of(interpreter);
  return runner ? TfLiteSignatureRunnerInvoke(runner) : fail_without_main(interpreter);
}

TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter *interpreter, int32_t input,
                                                const int *shape, int32_t rank) {
  TfLiteSignatureRunner *runner = main_of(interpreter);
  if (!runner) return fail_without_main(interpreter);
  return resize(runner, tensor_at(&runner->inputs, input), shape, rank);
}

TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter *interpreter) {
  if (!main_of(interpreter)) return fail_without_main(interpreter);
  reset_variables(main_of(interpreter));
  return kTfLiteOk;
}

int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *interpreter) {
  return inputs_of(interpreter)->facts->count;
}

int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *interpreter) {
  return outputs_of(interpreter)->facts->count;
}

TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *interpreter, int32_t input) {
  return tensor_at(inputs_of(interpreter), input);
}

const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *interpreter,
                                                     int32_t output) {
  return tensor_at(outputs_of(interpreter), output);
}

const int *TfLiteInterpreterInputTensorIndices(const TfLiteInterpreter *interpreter) {
  return inputs_of(interpreter)->facts->indices;
}

const int *TfLiteInterpreterOutputTensorIndices(const TfLiteInterpreter *interpreter) {
  return outputs_of(interpreter)->facts->indices;
}

static int32_t index_at(const struct side *side, int32_t position) {
  return tensor_at(side, position) ? side->facts->indices[position] : -1;
}

int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter *interpreter, int32_t input) {
  return index_at(inputs_of(interpreter), input);
}

int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter *interpreter,
                                              int32_t output) {
  return index_at(outputs_of(interpreter), output);
}

static TfLiteTensor *tensor_with_index(const struct side *side, int index) {
  for (int i = 0; i < side->facts->count; i++)
    if (side->facts->indices[i] == index) return &side->tensors[i];
  return NULL;
}

TfLiteTensor *TfLiteInterpreterGetTensor(const TfLiteInterpreter *interpreter, int index) {
  TfLiteTensor *input = tensor_with_index(inputs_of(interpreter), index);
  return input ? input : tensor_with_index(outputs_of(interpreter), index);
}

/* Signatures */

int32_t TfLiteInterpreterGetSignatureCount(const TfLiteInterpreter *interpreter) {
  return interpreter ? interpreter->model->listed_count : 0;
}

const char *TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter *interpreter, int32_t index) {
  if (index < 0 || index >= TfLiteInterpreterGetSignatureCount(interpreter)) return NULL;
  return interpreter->model->signatures[interpreter->model->listed[index]].key;
}

TfLiteSignatureRunner *TfLiteInterpreterGetSignatureRunner(const TfLiteInterpreter *interpreter,
                                                           const char *key) {
  for (int i = 0; key && i < TfLiteInterpreterGetSignatureCount(interpreter); i++)
    if (!strcmp(TfLiteInterpreterGetSignatureKey(interpreter, i), key))
      return (TfLiteSignatureRunner *)&interpreter->runners[interpreter->model->listed[i]];
  return NULL;
}
