/* One input or output. */

/* Values of TensorFlow Lite's enumerations. */
enum { IN_ARENA = 2, NO_BUFFER_HANDLE = -1, AFFINE_QUANTIZATION = 1 };

static struct shape shape_of(int rank, const int *sizes) {
  struct shape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.sizes[axis] = sizes[axis];
  return shape;
}

static void count_bytes(TfLiteTensor *tensor) {
  tensor->bytes = tensor->facts->element_bytes;
  for (int axis = 0; axis < tensor->shape.rank; axis++) tensor->bytes *= tensor->shape.sizes[axis];
}

static void start_tensor(TfLiteTensor *tensor, const struct tensor_facts *facts) {
  *tensor = (TfLiteTensor){
      .type = facts->type,
      .dims = &tensor->shape,
      .params = facts->scale,
      .allocation_type = IN_ARENA,
      .name = facts->name,
      .buffer_handle = NO_BUFFER_HANDLE,
      .quantization = {facts->quantization ? AFFINE_QUANTIZATION : 0, facts->quantization},
      .dims_signature = facts->open_shape,
      .facts = facts,
      .shape = shape_of(facts->file_rank, facts->file_shape),
  };
  count_bytes(tensor);
}

static bool was_compiled_for(const struct tensor_facts *facts, const struct shape *shape) {
  if (shape->rank != facts->rank) return false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int size = shape->sizes[axis];
    if (size < facts->smallest_shape[axis] || size > facts->largest_shape[axis]) return false;
  }
  return true;
}

/* Notes the range that would have this shape too, for the command in a message. */
static void note_refusal(TfLiteTensor *input, const struct shape *shape) {
  struct shape *smallest = &input->smallest_wanted, *largest = &input->largest_wanted;
  if (!input->was_refused) {
    *smallest = shape_of(input->facts->rank, input->facts->smallest_shape);
    *largest = shape_of(input->facts->rank, input->facts->largest_shape);
    input->was_refused = true;
  }
  if (largest->rank != shape->rank) *smallest = *largest = *shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    smallest->sizes[axis] = least(smallest->sizes[axis], shape->sizes[axis]);
    largest->sizes[axis] = greatest(largest->sizes[axis], shape->sizes[axis]);
  }
}

const char *TfLiteTypeGetName(TfLiteType type) {
  static const char *const names[] = {
      "NOTYPE",   "FLOAT32",   "INT32",  "UINT8",   "INT64",   "STRING",     "BOOL",
      "INT16",    "COMPLEX64", "INT8",   "FLOAT16", "FLOAT64", "COMPLEX128", "UINT64",
      "RESOURCE", "VARIANT",   "UINT32", "UINT16",  "INT4",    "BFLOAT16"};
  return (size_t)type < sizeof names / sizeof *names ? names[type] : "Unknown type";
}

TfLiteType TfLiteTensorType(const TfLiteTensor *tensor) {
  return tensor ? tensor->type : kTfLiteNoType;
}

const char *TfLiteTensorName(const TfLiteTensor *tensor) { return tensor ? tensor->name : NULL; }

int32_t TfLiteTensorNumDims(const TfLiteTensor *tensor) { return tensor ? tensor->shape.rank : -1; }

int32_t TfLiteTensorDim(const TfLiteTensor *tensor, int32_t axis) {
  return axis >= 0 && axis < TfLiteTensorNumDims(tensor) ? tensor->shape.sizes[axis] : -1;
}

size_t TfLiteTensorByteSize(const TfLiteTensor *tensor) { return tensor ? tensor->bytes : 0; }

void *TfLiteTensorData(const TfLiteTensor *tensor) { return tensor ? tensor->data : NULL; }

TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor *tensor) {
  return tensor ? tensor->params : (TfLiteQuantizationParams){0, 0};
}

static TfLiteStatus copy(const TfLiteTensor *tensor, void *to, const void *from, size_t bytes) {
  if (!tensor || bytes != tensor->bytes) return kTfLiteError;
  if (!bytes) return kTfLiteOk;
  if (!to || !from) return kTfLiteError;
  memmove(to, from, bytes);
  return kTfLiteOk;
}

TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor *tensor, const void *values, size_t bytes) {
  return copy(tensor, TfLiteTensorData(tensor), values, bytes);
}

TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor *tensor, void *values, size_t bytes) {
  return copy(tensor, values, TfLiteTensorData(tensor), bytes);
}
