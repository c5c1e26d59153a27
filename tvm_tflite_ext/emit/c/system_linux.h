#include "unix.h"

#include <sys/auxv.h>

#define DEFINE_WEIGHTS(content) __asm__(".section .rodata\n.balign 64\nweights:\n" content ".text")

enum { SECOND_HWCAP = 26 }; /* AT_HWCAP2, which old headers lack. */

static inline unsigned long hwcap(void) { return getauxval(AT_HWCAP); }
static inline unsigned long hwcap2(void) { return getauxval(SECOND_HWCAP); }
