/* Knows only TensorFlow Lite's C API. It prints what it sees of a classifier and of the model
 * `three_signatures`, and then makes every mistake. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libtensorflowlite_c.h"

#define CHECK(holds) \
  if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)
#define OK(call) CHECK((call) == kTfLiteOk)
#define REFUSED(call) CHECK((call) == kTfLiteError)

static void print_message(void *label, const char *format, va_list arguments) {
  printf("%s ", (char *)label);
  vprintf(format, arguments);
  printf("\n");
}

static void print_bytes(const void *bytes, size_t count) {
  printf(" x");
  for (size_t i = 0; i < count; i++) printf("%02x", ((const unsigned char *)bytes)[i]);
}

static void print_tensor(const TfLiteTensor *tensor) {
  size_t bytes = TfLiteTensorByteSize(tensor);
  void *copy = malloc(bytes);
  OK(TfLiteTensorCopyToBuffer(tensor, copy, bytes));
  TfLiteQuantizationParams quantization = TfLiteTensorQuantizationParams(tensor);
  printf("tensor %s", TfLiteTypeGetName(TfLiteTensorType(tensor)));
  printf(" %.9g %d", quantization.scale, quantization.zero_point);
  print_bytes(TfLiteTensorName(tensor), strlen(TfLiteTensorName(tensor)));
  print_bytes(copy, bytes);
  for (int axis = 0; axis < TfLiteTensorNumDims(tensor); axis++)
    printf(" %d", TfLiteTensorDim(tensor, axis));
  printf("\n");
  free(copy);
}

/* As in LiteRT, the interpreter outlives the model and the options. */
static TfLiteInterpreter *interpreter_of(TfLiteModel *model, int threads) {
  TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsSetNumThreads(options, threads);
  TfLiteInterpreterOptionsSetErrorReporter(options, print_message, "message");
  TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
  TfLiteInterpreterOptionsDelete(options);
  TfLiteModelDelete(model);
  CHECK(interpreter);
  return interpreter;
}

static void classify(const char *path) {
  TfLiteInterpreter *interpreter = interpreter_of(TfLiteModelCreateFromFile(path), 2);
  CHECK(TfLiteInterpreterGetInputTensorCount(interpreter) == 1);
  CHECK(TfLiteInterpreterGetOutputTensorCount(interpreter) == 1);
  TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, 0);
  size_t bytes = TfLiteTensorByteSize(input);
  signed char *image = malloc(bytes);
  for (size_t i = 0; i < bytes; i++) image[i] = i * 37 % 256 - 128;
  CHECK(!TfLiteTensorData(input));
  REFUSED(TfLiteTensorCopyFromBuffer(input, image, bytes));
  REFUSED(TfLiteInterpreterInvoke(interpreter));

  OK(TfLiteInterpreterAllocateTensors(interpreter));
  OK(TfLiteTensorCopyFromBuffer(input, image, bytes));
  OK(TfLiteInterpreterInvoke(interpreter));
  print_tensor(input);
  print_tensor(TfLiteInterpreterGetOutputTensor(interpreter, 0));

  const int *indices = TfLiteInterpreterInputTensorIndices(interpreter);
  CHECK(TfLiteInterpreterGetTensor(interpreter, indices[0]) == input);
  REFUSED(TfLiteTensorCopyFromBuffer(input, image, bytes + 1));
  REFUSED(TfLiteTensorCopyToBuffer(input, image, bytes - 1));
  REFUSED(TfLiteTensorCopyToBuffer(input, NULL, bytes));
  REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){3, 4, 4, 2}, 4));
  OK(TfLiteInterpreterInvoke(interpreter));
  free(image);
  TfLiteInterpreterDelete(interpreter);
}

static void add(TfLiteSignatureRunner *runner, int rows) {
  const char *names[] = {"a", "b"};
  for (int i = 0; i < 2; i++) {
    CHECK(!strcmp(TfLiteSignatureRunnerGetInputName(runner, i), names[i]));
    OK(TfLiteSignatureRunnerResizeInputTensor(runner, names[i], (int[]){rows, 2}, 2));
  }
  OK(TfLiteSignatureRunnerAllocateTensors(runner));
  const TfLiteTensor *sums = TfLiteSignatureRunnerGetOutputTensor(runner, "sums");
  CHECK(TfLiteTensorByteSize(sums) == rows * 2 * sizeof(float));
  for (int i = 0; i < 2; i++) {
    float *values = TfLiteTensorData(TfLiteSignatureRunnerGetInputTensor(runner, names[i]));
    for (int j = 0; j < 2 * rows; j++) values[j] = j;
  }
  OK(TfLiteSignatureRunnerInvoke(runner));
  print_tensor(sums);
}

static TfLiteStatus repeat(TfLiteSignatureRunner *runner, int count) {
  OK(TfLiteSignatureRunnerAllocateTensors(runner));
  TfLiteTensor *input = TfLiteSignatureRunnerGetInputTensor(runner, "count");
  OK(TfLiteTensorCopyFromBuffer(input, &count, sizeof count));
  return TfLiteSignatureRunnerInvoke(runner);
}

static void make_mistakes(TfLiteInterpreter *interpreter, TfLiteSignatureRunner *runner) {
  int wrong_indices[] = {-1, 99, INT32_MIN, INT32_MAX};
  for (int *index = wrong_indices; index < wrong_indices + 4; index++) {
    CHECK(!TfLiteInterpreterGetInputTensor(interpreter, *index));
    CHECK(!TfLiteInterpreterGetOutputTensor(interpreter, *index));
    CHECK(!TfLiteInterpreterGetTensor(interpreter, *index));
    CHECK(!TfLiteInterpreterGetSignatureKey(interpreter, *index));
    CHECK(!TfLiteSignatureRunnerGetOutputName(runner, *index));
    CHECK(TfLiteTensorDim(TfLiteInterpreterGetInputTensor(interpreter, 0), *index) == -1);
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, *index, (int[]){1, 2}, 2));
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){1, 2}, *index));
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){*index, 2}, 2));
  }
  CHECK(!TfLiteInterpreterGetSignatureRunner(interpreter, "subtract"));
  CHECK(!TfLiteSignatureRunnerGetInputTensor(runner, NULL));
  REFUSED(TfLiteSignatureRunnerResizeInputTensor(runner, "c", (int[]){1, 2}, 2));
  REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, NULL, 2));
  REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){2}, 1));
  REFUSED(TfLiteInterpreterCancel(interpreter));

  /* The two inputs' sizes are tied. */
  OK(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){4, 2}, 2));
  REFUSED(TfLiteInterpreterAllocateTensors(interpreter));
  REFUSED(TfLiteInterpreterInvoke(interpreter));

  CHECK(!TfLiteInterpreterCreate(NULL, NULL));
  REFUSED(TfLiteInterpreterInvoke(NULL));
  REFUSED(TfLiteTensorCopyFromBuffer(NULL, "", 1));
  CHECK(!TfLiteModelCreateFromFileWithErrorReporter("absent", print_message, "message"));
}

static void call_signatures(const char *path) {
  static char content[1 << 16];
  FILE *file = fopen(path, "rb");
  size_t bytes = fread(content, 1, sizeof content, file);
  fclose(file);
  TfLiteInterpreter *interpreter = interpreter_of(TfLiteModelCreate(content, bytes), -1);
  CHECK(TfLiteInterpreterGetSignatureCount(interpreter) == 3);
  CHECK(!strcmp(TfLiteInterpreterGetSignatureKey(interpreter, 1), "repeat"));
  TfLiteSignatureRunner *adder = TfLiteInterpreterGetSignatureRunner(interpreter, "add");
  TfLiteSignatureRunner *repeater = TfLiteInterpreterGetSignatureRunner(interpreter, "repeat");
  for (int rows = 5; rows > 0; rows -= 2) {
    add(adder, rows);
    OK(repeat(repeater, rows));
    print_tensor(TfLiteSignatureRunnerGetOutputTensor(repeater, "first"));
  }
  REFUSED(repeat(repeater, 7));
  make_mistakes(interpreter, adder);
  TfLiteSignatureRunnerDelete(adder);
  TfLiteSignatureRunnerDelete(repeater);
  TfLiteInterpreterDelete(interpreter);

  CHECK(!TfLiteModelCreateWithErrorReporter(content, bytes - 1, print_message, "message"));
  content[bytes / 2] ^= 1;
  CHECK(!TfLiteModelCreateWithErrorReporter(content, bytes, print_message, "message"));
}

int main(int count, char **paths) {
  CHECK(count == 4);
  classify(paths[1]);
  call_signatures(paths[2]);
  CHECK(!TfLiteModelCreateFromFileWithErrorReporter(paths[3], print_message, "message"));
  return 0;
}
