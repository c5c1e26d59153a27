/* Whether this CPU has what the kernels were compiled for. This code itself runs on any. */
#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { HAS_XGETBV = 1 << 27, HAS_AVX = 1 << 28, HAS_AVX512 = 1 << 16 };
enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xE6 };

static inline unsigned cpuid(unsigned leaf, unsigned subleaf, int which) {
  unsigned found[4] = {0};
  __get_cpuid_count(leaf, subleaf, &found[EAX], &found[EBX], &found[ECX], &found[EDX]);
  return found[which];
}

/* A feature counts only if the system saves its registers. */
static inline unsigned if_saved(unsigned word, unsigned feature, unsigned registers) {
  unsigned saved = 0, high;
  if (cpuid(1, 0, ECX) & HAS_XGETBV) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  return (saved & registers) == registers ? word : word & ~feature;
}

static inline unsigned basic_ecx(void) {
  return if_saved(cpuid(1, 0, ECX), HAS_AVX, AVX_REGISTERS);
}
static inline unsigned leaf7_ebx(void) {
  return if_saved(cpuid(7, 0, EBX), HAS_AVX512, AVX512_REGISTERS);
}
static inline unsigned extended_ecx(void) { return cpuid(0x80000001, 0, ECX); }
static inline unsigned leaf7_ecx(void) { return cpuid(7, 0, ECX); }
static inline unsigned leaf7_edx(void) { return cpuid(7, 0, EDX); }
static inline unsigned leaf7_1_eax(void) { return cpuid(7, 1, EAX); }
#endif

/* On Arm, the words come from the system's header. */
#define NEEDS(feature, word, bit) \
  if (!(word() >> bit & 1)) return "this CPU lacks " feature ", which the model was compiled for";
