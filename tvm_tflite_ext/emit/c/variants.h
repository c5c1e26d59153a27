/* A library has kernels for one CPU or for several, and picks among them once. */
#if MODEL_HAS_THREADS
#include "cpu.h"
#endif

/* Gives 0, or what the CPU lacks. */
#define MISSING_FEATURE(name) static const char *name(void)

struct variant {
  const char *instruction_set;
  const char *(*missing_feature)(void);
  /* They end with one of no bytes. */
  const struct repack *repacks;
};

/* From the best down. */
static const struct variant variants[VARIANT_COUNT];

#if VARIANT_COUNT > 1
#include "repack.h"

/* Only the pages that the chosen variant writes take memory. */
#ifdef __ELF__
/* Behind all other data, it takes none out of the code's reach. lld keeps sections in the order in
 * which it meets them, so .bss is named first. */
__asm__(".section .bss\n.section .repacked,\"aw\",%nobits\n.balign 64\n"
        "repacked:\n.zero " TEXT_OF(REPACKED_BYTES) " + 1\n.text");
HIDDEN extern char repacked[];
#else
static _Alignas(64) char repacked[REPACKED_BYTES + 1];
#endif
#define REPACKED repacked
#endif

#if MODEL_HAS_THREADS
static int chosen;
static const char *lacking;

/* On a CPU that none fits, the last says what is missing. */
static void choose(void) {
  while ((lacking = variants[chosen].missing_feature()) && chosen + 1 < VARIANT_COUNT) chosen++;
#if VARIANT_COUNT > 1
  for (const struct repack *job = variants[chosen].repacks; job->bytes; job++)
    repack(job, REPACKED, WEIGHTS);
#endif
}

static int chosen_variant(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  return chosen;
}

static const char *missing_feature(void) {
  chosen_variant();
  return lacking;
}
#else
/* Firmware is built for one chip, and a WebAssembly engine checks a module itself. */
static inline int chosen_variant(void) { return 0; }
static inline const char *missing_feature(void) { return 0; }
#endif
