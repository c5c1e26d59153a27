/* The model's own names, from MODULE and MODULE_UPPER, which the compiler is given. */
#define _GNU_SOURCE 1
#include "model.h"

#define JOIN_EXPANDED(a, b) a##_##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define NAME(suffix) JOIN(MODULE, suffix)
#define MACRO(suffix) JOIN(MODULE_UPPER, suffix)
