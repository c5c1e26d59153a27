/* Runs the model on raw files and prints its timings. */
#include "session.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>

enum { BAD_USAGE = 2 };

static struct buffers buffers;

/* With a range for each size in which the two shapes differ. */
static void print_shape(FILE *stream, int rank, const int *smallest, const int *largest) {
  fputc('[', stream);
  for (int axis = 0; axis < rank; axis++) {
    fprintf(stream, axis ? ", %d" : "%d", smallest[axis]);
    if (largest[axis] != smallest[axis]) fprintf(stream, "..%d", largest[axis]);
  }
  fputs("]\n", stream);
}

static void print_tensors(FILE *stream, const char *kind, int count,
                          const model_tensor_info *infos) {
  for (int i = 0; i < count; i++) {
    fprintf(stream, "  %s %d: %s ", kind, i, infos[i].type);
    print_shape(stream, infos[i].rank, infos[i].smallest_shape, infos[i].shape);
  }
}

/* A model's text must not steer the terminal. */
static void print_text(FILE *stream, const char *text) {
  for (; *text; text++) fputc(iscntrl((unsigned char)*text) ? '?' : *text, stream);
}

static void exit_with_usage(const char *program, int status) {
  FILE *stream = status ? stderr : stdout;
  fprintf(stream,
          "usage: %s [--threads N] [--repeat N] [--signature KEY] [--shape INDEX:SIZE,...]...\n"
          "       [INPUT... [OUTPUT...]]\n"
          "The model has %d inputs and %d outputs, each a file of raw bytes. "
          "Without files, the inputs are zeros.\n",
          program, MODEL_INPUT_COUNT, MODEL_OUTPUT_COUNT);
  for (int i = 0; i < MODEL_SIGNATURE_COUNT; i++) {
    const model_signature_info *info = model_describe_signature(i);
    fputs("Signature '", stream);
    print_text(stream, info->key);
    fputs(i ? "':\n" : "', the default:\n", stream);
    print_tensors(stream, "input", info->input_count, info->inputs);
    print_tensors(stream, "output", info->output_count, info->outputs);
  }
  exit(status);
}

/* Reads a number, and moves `text` past it and past the character that must follow. */
static int take_number(const char **text, char follower, int *number) {
  char *end;
  long long value = strtoll(*text, &end, 10);
  if (!isdigit((unsigned char)**text) || *end != follower || value > INT_MAX) return 0;
  *text = end + 1;
  *number = value;
  return 1;
}

/* From text such as "0:1,24,32,3". */
static void set_shape(const char *option) {
  const char *rest = option;
  int index;
  if (!take_number(&rest, ':', &index) || index >= buffers.inputs.count)
    fail(option, "a shape must start with an input's index and a colon");
  const model_tensor_info *info = &buffers.inputs.infos[index];
  int *shape = buffers.inputs.shapes[index];
  for (int axis = 0; axis < info->rank; axis++) {
    int is_read = take_number(&rest, axis + 1 < info->rank ? ',' : 0, &shape[axis]);
    if (is_read && shape[axis] >= info->smallest_shape[axis] && shape[axis] <= info->shape[axis])
      continue;
    fprintf(stderr, "error: %s: input %d must have the shape ", option, index);
    print_shape(stderr, info->rank, info->smallest_shape, info->shape);
    exit(1);
  }
}

static void read_input(int index, const char *path) {
  size_t size = actual_bytes(&buffers.inputs, index);
  FILE *file = fopen(path, "rb");
  if (!file) fail(path, strerror(errno));
  if (fread(buffers.inputs.values[index], 1, size + 1, file) != size) {
    const char *remedy = buffers.inputs.infos[index].varies ? ", or another --shape" : "";
    char why[96];
    snprintf(why, sizeof why, "input %d must have exactly %zu bytes%s", index, size, remedy);
    fail(path, why);
  }
  fclose(file);
}

static void write_output(int index, const char *path) {
  size_t size = actual_bytes(&buffers.outputs, index);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(buffers.outputs.values[index], 1, size, file) != size || fclose(file))
    fail(path, strerror(errno));
}

static void print_varying_outputs(void) {
  const struct side *outputs = &buffers.outputs;
  for (int i = 0; i < outputs->count; i++) {
    if (!outputs->infos[i].varies) continue;
    printf("output %d has shape ", i);
    print_shape(stdout, outputs->infos[i].rank, outputs->shapes[i], outputs->shapes[i]);
  }
}

static double run_for_milliseconds(void) {
  double start = seconds_now();
  int status = run_on(&buffers, NULL);
  if (status) fail("the run failed", model_error(status));
  return 1e3 * (seconds_now() - start);
}

static void print_timings(int repeat, int threads) {
  double least = 1e300, most = 0, total = 0;
  for (int i = 0; i < repeat; i++) {
    double time = run_for_milliseconds();
    if (time < least) least = time;
    if (time > most) most = time;
    total += time;
  }
  printf("%d runs on %d threads: ", repeat, threads);
  printf("mean %.4f ms, min %.4f ms, max %.4f ms\n", total / repeat, least, most);
  printf("with %s kernels\n", model_instruction_set());
}

int main(int count, char **arguments) {
  static const struct option options[] = {
      {"threads", required_argument, NULL, 't'},
      {"repeat", required_argument, NULL, 'r'},
      {"signature", required_argument, NULL, 'g'},
      {"shape", required_argument, NULL, 's'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  const char *program = arguments[0], *key = NULL, *shapes[count];
  int threads = 1, repeat = 10, shape_count = 0, option;
  while ((option = getopt_long(count, arguments, "t:r:h", options, NULL)) != -1) {
    if (option == 't')
      threads = atoi(optarg);
    else if (option == 'r')
      repeat = atoi(optarg);
    else if (option == 'g')
      key = optarg;
    else if (option == 's')
      shapes[shape_count++] = optarg;
    else
      exit_with_usage(program, option == 'h' ? 0 : BAD_USAGE);
  }
  int signature = key ? model_find_signature(key) : 0;
  if (signature < 0) fail(key, "there is no such signature; --help lists them");
  buffers = new_buffers(signature);

  char **paths = arguments + optind;
  int files = count - optind, inputs = buffers.inputs.count;
  int files_fit = files == 0 || files == inputs || files == inputs + buffers.outputs.count;
  if (threads < 1 || repeat < 1 || !files_fit) exit_with_usage(program, BAD_USAGE);

  start_session();
  start_threads(threads);
  for (int i = 0; i < shape_count; i++) set_shape(shapes[i]);
  for (int i = 0; i < inputs && i < files; i++) read_input(i, paths[i]);
  /* The outputs are the first run's, since a model's state moves on. It also warms the caches. */
  run_for_milliseconds();
  for (int i = inputs; i < files; i++) write_output(i - inputs, paths[i]);
  print_varying_outputs();
  print_timings(repeat, threads);
  model_pool_destroy(pool);
  return 0;
}
