/* The terms in which the generated source describes its signatures and states. */
#if !MODEL_IS_MINIMAL

/* Checks that tied sizes are equal, and stores the inputs' sizes where the plan reads them. */
#define TAKE_SIZES(name) \
  static int name(const model_tensor_info *inputs, const int **shapes, char *workspace)
/* Writes those sizes of the outputs that vary. */
#define GIVE_SIZES(name) static void name(int **shapes, char *workspace)
#define RESET(name) static void name(char *workspace)
#define GIVEN(input, axis) (shapes && shapes[input] ? shapes[input] : inputs[input].shape)[axis]

struct signature {
  model_signature_info info;
  int (*take_sizes)(const model_tensor_info *inputs, const int **shapes, char *workspace);
  int (*entry)(const struct run *run, void **inputs, void **outputs, char *workspace);
  void (*give_sizes)(int **shapes, char *workspace);
  /* Where the messages about its inputs start in `shape_messages`. */
  int first_message;
  const model_quantization *input_quantizations, *output_quantizations;
};

struct state {
  model_tensor_info info;
  int offset;
  void (*reset)(char *workspace);
};

/* Whether any of them differs from the one that it replaces. */
static inline int replace_sizes(int *last_sizes, const int *sizes, int count) {
  int differs = 0;
  for (int i = 0; i < count; i++) {
    differs |= last_sizes[i] != sizes[i];
    last_sizes[i] = sizes[i];
  }
  return differs;
}

/* Whether the caller has written the state since the last time that this was asked. */
static inline int take_mark(char *workspace, int state) {
  int is_marked = workspace[MARKS_OFFSET + state];
  workspace[MARKS_OFFSET + state] = 0;
  return is_marked;
}
#endif
