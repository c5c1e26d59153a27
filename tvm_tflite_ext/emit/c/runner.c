/* Runs the model on raw files and prints its timings. */
#include "session.h"

#include <errno.h>
#include <getopt.h>

#include "clock.h"

enum { BAD_USAGE = 2 };

static void exit_with_usage(const char *program, int status) {
  fprintf(status ? stderr : stdout,
          "usage: %s [--threads N] [--repeat N] [INPUT... [OUTPUT...]]\n"
          "The model has %d inputs and %d outputs, each a file of raw bytes. "
          "Without files, the inputs are zeros.\n",
          program, INPUTS, OUTPUTS);
  exit(status);
}

static void read_input(int index, const char *path) {
  size_t size = input_sizes[index];
  FILE *file = fopen(path, "rb");
  if (!file) fail(path, strerror(errno));
  if (fread(inputs[index], 1, size + 1, file) != size) {
    char why[64];
    snprintf(why, sizeof why, "input %d must have exactly %zu bytes", index, size);
    fail(path, why);
  }
  fclose(file);
}

static void write_output(int index, const char *path) {
  size_t size = output_sizes[index];
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(outputs[index], 1, size, file) != size || fclose(file))
    fail(path, strerror(errno));
}

static double run_for_milliseconds(void) {
  double start = seconds_now();
  int status = model_run_parallel(inputs, outputs, workspace, pool);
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
}

int main(int count, char **arguments) {
  static const struct option options[] = {
      {"threads", required_argument, NULL, 't'},
      {"repeat", required_argument, NULL, 'r'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  const char *program = arguments[0];
  int threads = 1, repeat = 10, option;
  while ((option = getopt_long(count, arguments, "t:r:h", options, NULL)) != -1) {
    if (option == 't')
      threads = atoi(optarg);
    else if (option == 'r')
      repeat = atoi(optarg);
    else
      exit_with_usage(program, option == 'h' ? 0 : BAD_USAGE);
  }
  char **paths = arguments + optind;
  int files = count - optind;
  int files_fit = files == 0 || files == INPUTS || files == INPUTS + OUTPUTS;
  if (threads < 1 || repeat < 1 || !files_fit) exit_with_usage(program, BAD_USAGE);

  start_session(threads);
  for (int i = 0; i < INPUTS && i < files; i++) read_input(i, paths[i]);
  /* The outputs are the first run's, since a model's state moves on. It also warms the caches. */
  run_for_milliseconds();
  for (int i = INPUTS; i < files; i++) write_output(i - INPUTS, paths[i]);
  print_timings(repeat, threads);
  model_pool_destroy(pool);
  return 0;
}
