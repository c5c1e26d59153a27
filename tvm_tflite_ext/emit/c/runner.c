/* Runs the model on raw files and prints its timings. */
#include "session.h"

#include <errno.h>
#include <getopt.h>

#include "clock.h"

static int usage(const char *program, FILE *stream) {
  fprintf(stream,
          "usage: %s [--threads N] [--repeat N] [INPUT... [OUTPUT...]]\n"
          "The model has %d inputs and %d outputs, each a file of raw bytes. Without files, the inputs are zeros.\n",
          program, INPUTS, OUTPUTS);
  return stream == stdout ? 0 : 2;
}

static void read_input(int index, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) fail(path, strerror(errno));
  if (fread(inputs[index], 1, input_sizes[index] + 1, file) != input_sizes[index]) {
    char why[64];
    snprintf(why, sizeof why, "input %d must have exactly %zu bytes", index, input_sizes[index]);
    fail(path, why);
  }
  fclose(file);
}

static void write_output(int index, const char *path) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(outputs[index], 1, output_sizes[index], file) != output_sizes[index] || fclose(file))
    fail(path, strerror(errno));
}

static double timed_run(void) {
  double start = seconds_now();
  int status = NAME(run_parallel)(inputs, outputs, workspace, pool);
  if (status) fail("the run failed", NAME(error)(status));
  return 1e3 * (seconds_now() - start);
}

int main(int count, char **arguments) {
  static const struct option options[] = {{"threads", 1, 0, 't'}, {"repeat", 1, 0, 'r'}, {"help", 0, 0, 'h'}, {0}};
  int threads = 1, repeat = 10, option;
  while ((option = getopt_long(count, arguments, "t:r:h", options, NULL)) != -1) {
    if (option != 't' && option != 'r') return usage(arguments[0], option == 'h' ? stdout : stderr);
    *(option == 't' ? &threads : &repeat) = atoi(optarg);
  }
  char **paths = arguments + optind;
  int files = count - optind;
  if (threads < 1 || repeat < 1 || (files && files != INPUTS && files != INPUTS + OUTPUTS))
    return usage(arguments[0], stderr);
  start_session(threads);
  for (int i = 0; i < INPUTS && files; i++) read_input(i, paths[i]);
  /* The outputs are those of the first run, since a model's state moves on. That run also warms the caches. */
  timed_run();
  for (int i = INPUTS; i < files; i++) write_output(i - INPUTS, paths[i]);
  double least = 1e300, most = 0, total = 0;
  for (int i = 0; i < repeat; i++) {
    double time = timed_run();
    least = time < least ? time : least;
    most = time > most ? time : most;
    total += time;
  }
  printf("%d runs on %d threads: mean %.4f ms, min %.4f ms, max %.4f ms\n", repeat, threads, total / repeat, least, most);
  NAME(pool_destroy)(pool);
  return 0;
}
