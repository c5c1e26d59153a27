/* What the systems with a C library have in common: a clock, and the needs of the two programs. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline void fail(const char *what, const char *why) {
  fprintf(stderr, "error: %s: %s\n", what, why);
  exit(1);
}

/* Large blocks take memory only once they are written. */
static inline void *allocate_zeros(size_t bytes) { return calloc(bytes, 1); }

/* Whether all of them came. */
static inline int read_request(void *memory, size_t bytes) {
  return fread(memory, 1, bytes, stdin) == bytes;
}

static inline void write_answer(const void *memory, size_t bytes) {
  fwrite(memory, 1, bytes, stdout);
}

static inline void end_answer(void) { fflush(stdout); }
