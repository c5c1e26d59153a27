/* Calls kernels as lone_kernels.py asks, with an inaccessible page beside every buffer. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_ARGUMENTS 16
#define FOUR(words, first) words[first], words[first + 1], words[first + 2], words[first + 3]

/* On 64-bit Linux, a pointer and an int each take one word, and spare arguments do no harm. */
typedef int Kernel(long, long, long, long, long, long, long, long, long, long, long, long, long,
                   long, long, long);
extern Kernel *kernels[];

static long next(void) {
  long number;
  if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
  return number;
}

int main(void) {
  for (long page = sysconf(_SC_PAGESIZE);;) {
    Kernel *kernel = kernels[next()];
    long at_end = next(), result = next(), buffers = next(), numbers = next();
    long words[MOST_ARGUMENTS] = {0}, sizes[MOST_ARGUMENTS], mapped[MOST_ARGUMENTS];
    char *maps[MOST_ARGUMENTS];
    if (buffers + numbers > MOST_ARGUMENTS) return 1;
    for (long i = 0; i < numbers; i++) words[buffers + i] = next();
    for (long i = 0; i < buffers; i++) {
      sizes[i] = next();
      long inner = (sizes[i] + page - 1) / page * page;
      mapped[i] = inner + 2 * page;
      maps[i] = mmap(NULL, mapped[i], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (inner && mprotect(maps[i] + page, inner, PROT_READ | PROT_WRITE)) return 1;
      char *start = maps[i] + page + (at_end ? inner - sizes[i] : 0);
      if (fread(start, 1, sizes[i], stdin) != (size_t)sizes[i]) return 1;
      words[i] = (long)start;
    }
    kernel(FOUR(words, 0), FOUR(words, 4), FOUR(words, 8), FOUR(words, 12));
    fwrite((char *)words[result], 1, sizes[result], stdout);
    putchar('\n'); /* So that an empty result is answered too. */
    fflush(stdout);
    for (long i = 0; i < buffers; i++) munmap(maps[i], mapped[i]);
  }
}
