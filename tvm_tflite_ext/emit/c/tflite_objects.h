/* What a program's handles point to. */

struct reporter {
  TfLiteReporter *function;
  void *user_data;
};

struct TfLiteInterpreterOptions {
  int threads;
  bool can_cancel;
  struct reporter reporter;
};

/* It starts as TensorFlow Lite's arrays do. */
struct shape {
  int rank;
  int sizes[MOST_RANK];
};

struct TfLiteTensor {
  /* These are laid out as in TensorFlow Lite's common.h, since some bindings read them directly. */
  TfLiteType type;
  void *data;
  struct shape *dims;
  TfLiteQuantizationParams params;
  int allocation_type;
  size_t bytes;
  const void *allocation;
  const char *name;
  void *delegate;
  int buffer_handle;
  bool data_is_stale, is_variable;
  struct {
    int type;
    const void *params;
  } quantization;
  void *sparsity;
  const void *dims_signature;

  const struct tensor_facts *facts;
  struct shape shape;
  /* `data` lies in it, with room for the largest shape. */
  void *memory;
  /* If an input was refused a shape, the range that it would need. */
  bool was_refused;
  struct shape smallest_wanted, largest_wanted;
};

/* The tensors, and the lists of their values and shapes that a run takes. */
struct side {
  const struct side_facts *facts;
  TfLiteTensor *tensors;
  void **values;
  int **shapes;
};

struct TfLiteSignatureRunner {
  TfLiteInterpreter *interpreter;
  const struct signature_facts *facts;
  struct side inputs, outputs;
  bool is_allocated;
};

struct TfLiteInterpreter {
  const TfLiteModel *model;
  TfLiteInterpreterOptions options;
  /* `workspace` lies in `memory`. */
  void *memory, *workspace, *pool;
  bool is_cancelled;
  /* One for each signature. */
  TfLiteSignatureRunner runners[];
};

enum { ALIGNMENT = 64 };

/* Large blocks take memory only once they are written. */
static void *allocate_padded(size_t bytes) { return calloc(bytes + ALIGNMENT, 1); }

static void *aligned_start(void *padded) { return (char *)padded + -(uintptr_t)padded % ALIGNMENT; }
