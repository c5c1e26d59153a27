/* Whether this CPU has what the kernels were compiled for. This code itself runs on any. */
#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };

static inline unsigned cpuid(unsigned leaf, unsigned subleaf, int which) {
  unsigned found[4] = {0};
  __get_cpuid_count(leaf, subleaf, &found[EAX], &found[EBX], &found[ECX], &found[EDX]);
  return found[which];
}

/* A feature counts only if the system saves its registers. */
static inline int saves(unsigned registers) {
  unsigned low = 0, high;
  if (cpuid(1, 0, ECX) >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & registers) == registers;
}

static inline unsigned basic_ecx(void) { return cpuid(1, 0, ECX) & ~(saves(0x06) ? 0 : 1u << 28); }
static inline unsigned extended_ecx(void) { return cpuid(0x80000001, 0, ECX); }
static inline unsigned leaf7_ebx(void) { return cpuid(7, 0, EBX) & ~(saves(0xE6) ? 0 : 1u << 16); }
static inline unsigned leaf7_ecx(void) { return cpuid(7, 0, ECX); }
static inline unsigned leaf7_edx(void) { return cpuid(7, 0, EDX); }
static inline unsigned leaf7_1_eax(void) { return cpuid(7, 1, EAX); }
#elif defined(__linux__)
#include <sys/auxv.h>

static inline unsigned long hwcap(void) { return getauxval(AT_HWCAP); }
static inline unsigned long hwcap2(void) { return getauxval(26); /* AT_HWCAP2, which old headers lack */ }
#endif

#define NEEDS(feature, word, bit) \
  if (!(word() >> bit & 1)) return "this CPU lacks " feature ", which the model was compiled for";

static const char *missing_feature(void) {
  NEEDED_FEATURES
  return 0;
}
