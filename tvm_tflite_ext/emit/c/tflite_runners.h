/* One signature, which is resized, allocated and run. An interpreter's own calls use the first. */

static TfLiteStatus fail(const TfLiteInterpreter *interpreter, const char *text) {
  return report(interpreter->options.reporter, text);
}

/* With one to spare, since calloc may give NULL for none. */
static bool start_side(struct side *side, const struct side_facts *facts) {
  side->facts = facts;
  side->tensors = calloc(facts->count + 1, sizeof *side->tensors);
  side->values = calloc(facts->count + 1, sizeof *side->values);
  side->shapes = calloc(facts->count + 1, sizeof *side->shapes);
  if (!side->tensors || !side->values || !side->shapes) return false;
  for (int i = 0; i < facts->count; i++) {
    start_tensor(&side->tensors[i], &facts->tensors[i]);
    side->shapes[i] = side->tensors[i].shape.sizes;
  }
  return true;
}

static void end_side(struct side *side) {
  for (int i = 0; side->tensors && i < side->facts->count; i++) free(side->tensors[i].memory);
  free(side->tensors);
  free(side->values);
  free(side->shapes);
}

static TfLiteTensor *tensor_at(const struct side *side, int32_t position) {
  return position >= 0 && position < side->facts->count ? &side->tensors[position] : NULL;
}

static const char *alias_at(const struct side *side, int32_t index) {
  return index >= 0 && index < side->facts->alias_count ? side->facts->aliases[index].name : NULL;
}

static TfLiteTensor *tensor_named(const struct side *side, const char *name) {
  for (int i = 0; name && i < side->facts->alias_count; i++) {
    const struct alias *alias = &side->facts->aliases[i];
    if (!strcmp(alias->name, name)) return &side->tensors[alias->position];
  }
  return NULL;
}

static TfLiteStatus check_shape(const TfLiteSignatureRunner *runner, TfLiteTensor *input,
                                const struct shape *shape) {
  const struct tensor_facts *facts = input->facts;
  if (was_compiled_for(facts, shape)) return kTfLiteOk;
  note_refusal(input, shape);
  struct message message = {0};
  append(&message, "input '");
  append(&message, facts->name);
  append(&message, "' was compiled for ");
  append_range(&message, facts->rank, facts->smallest_shape, facts->largest_shape);
  append(&message, ", not for ");
  append_range(&message, shape->rank, shape->sizes, shape->sizes);
  append_command(&message, NULL, runner->interpreter);
  return fail(runner->interpreter, message.text);
}

static bool is_shape(const int *sizes, int32_t rank) {
  if (rank < 0 || rank > MOST_RANK || (rank && !sizes)) return false;
  for (int axis = 0; axis < rank; axis++)
    if (sizes[axis] < 0) return false;
  return true;
}

static TfLiteStatus resize(TfLiteSignatureRunner *runner, TfLiteTensor *input, const int *sizes,
                           int32_t rank) {
  if (!input) return fail(runner->interpreter, "there is no such input to resize");
  if (!is_shape(sizes, rank))
    return fail(runner->interpreter, "a shape has a negative size, or an impossible rank");
  struct shape shape = shape_of(rank, sizes);
  if (check_shape(runner, input, &shape) != kTfLiteOk) return kTfLiteError;
  if (!memcmp(&shape, &input->shape, sizeof shape)) return kTfLiteOk;
  input->shape = shape;
  count_bytes(input);
  runner->is_allocated = false;
  return kTfLiteOk;
}

/* A tensor gets its memory once, so that a pointer to its data stays valid. */
static bool allocate_side(struct side *side) {
  for (int i = 0; i < side->facts->count; i++) {
    TfLiteTensor *tensor = &side->tensors[i];
    if (!tensor->memory) tensor->memory = allocate_padded(tensor->facts->most_bytes);
    if (!tensor->memory) return false;
    side->values[i] = tensor->data = aligned_start(tensor->memory);
  }
  return true;
}

static void count_output_bytes(TfLiteSignatureRunner *runner) {
  for (int i = 0; i < runner->outputs.facts->count; i++) count_bytes(&runner->outputs.tensors[i]);
}

static void reset_variables(const TfLiteSignatureRunner *runner) {
  const TfLiteInterpreter *interpreter = runner->interpreter;
  for (int i = 0; i < runner->facts->variable_count; i++)
    interpreter->model->calls->reset_state(runner->facts->variables[i], interpreter->workspace);
}

TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner *runner) {
  if (!runner) return kTfLiteError;
  if (runner->is_allocated) return kTfLiteOk;
  struct side *inputs = &runner->inputs, *outputs = &runner->outputs;
  for (int i = 0; i < inputs->facts->count; i++) {
    TfLiteTensor *input = &inputs->tensors[i];
    if (check_shape(runner, input, &input->shape) != kTfLiteOk) return kTfLiteError;
  }
  if (!runner->facts->infer_shapes(inputs->shapes, outputs->shapes))
    return fail(runner->interpreter, "sizes that have one name in --input-shapes must be equal");

  for (int i = 0; i < outputs->facts->count; i++)
    outputs->tensors[i].shape.rank = outputs->facts->tensors[i].rank;
  count_output_bytes(runner);
  if (!allocate_side(inputs) || !allocate_side(outputs))
    return fail(runner->interpreter, "there is not enough memory for the tensors");
  reset_variables(runner);
  runner->is_allocated = true;
  return kTfLiteOk;
}

static int is_cancelled(void *interpreter) {
  return __atomic_load_n(&((TfLiteInterpreter *)interpreter)->is_cancelled, __ATOMIC_RELAXED);
}

TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner *runner) {
  if (!runner) return kTfLiteError;
  TfLiteInterpreter *interpreter = runner->interpreter;
  if (!runner->is_allocated) return fail(interpreter, "Invoke called on model that is not ready.");
  __atomic_store_n(&interpreter->is_cancelled, false, __ATOMIC_RELAXED);

  const struct model_calls *calls = interpreter->model->calls;
  const struct side *inputs = &runner->inputs, *outputs = &runner->outputs;
  int signature = runner - interpreter->runners;
  int status = calls->run(signature, inputs->values, (const int **)inputs->shapes, outputs->values,
                          outputs->shapes, interpreter->workspace, interpreter->pool);
  if (status)
    return is_cancelled(interpreter) ? kTfLiteCancelled : fail(interpreter, calls->error(status));
  count_output_bytes(runner);
  return kTfLiteOk;
}

TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(TfLiteSignatureRunner *runner, const char *name,
                                                    const int *shape, int32_t rank) {
  return runner ? resize(runner, tensor_named(&runner->inputs, name), shape, rank) : kTfLiteError;
}

size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner *runner) {
  return runner ? runner->facts->inputs.alias_count : 0;
}

size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner *runner) {
  return runner ? runner->facts->outputs.alias_count : 0;
}

const char *TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner *runner, int32_t index) {
  return runner ? alias_at(&runner->inputs, index) : NULL;
}

const char *TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner *runner, int32_t index) {
  return runner ? alias_at(&runner->outputs, index) : NULL;
}

TfLiteTensor *TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner *runner, const char *name) {
  return runner ? tensor_named(&runner->inputs, name) : NULL;
}

const TfLiteTensor *TfLiteSignatureRunnerGetOutputTensor(const TfLiteSignatureRunner *runner,
                                                         const char *name) {
  return runner ? tensor_named(&runner->outputs, name) : NULL;
}

TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner *runner) {
  return runner ? TfLiteInterpreterCancel(runner->interpreter) : kTfLiteError;
}

/* A runner is a part of its interpreter, and goes with it. */
void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner *runner) {}
