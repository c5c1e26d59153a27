/* In these files the model is always called "model", and model.h is its header under that name.
 *
 * The user's name comes as the string MODULE and reaches only the linker, so no macro or
 * declaration can clash with it. To keep it so, no other symbol may end like a function below.
 */
#pragma once
#define _GNU_SOURCE 1
#include "model.h"

#include SYSTEM_HEADER

#define QUOTED(word) #word
#define TEXT_OF(macro) QUOTED(macro)
#define SYMBOL(suffix) TEXT_OF(__USER_LABEL_PREFIX__) MODULE "_" #suffix
#define RENAME(suffix) extern __typeof__(model_##suffix) model_##suffix __asm__(SYMBOL(suffix))

/* Exports a function under a second name too. Mach-O has aliases only in assembly. */
#ifdef __APPLE__
#define ALIAS(suffix, end) \
  __asm__(".globl " SYMBOL(suffix) end "\n.set " SYMBOL(suffix) end ", " SYMBOL(suffix))
#else
#define ALIAS(suffix, end)                                                     \
  extern __typeof__(model_##suffix) alias_##suffix __asm__(SYMBOL(suffix) end) \
      __attribute__((alias(SYMBOL(suffix))))
#endif

RENAME(init);
RENAME(run);
RENAME(error);
#if !MODEL_IS_MINIMAL
RENAME(workspace_bytes);
RENAME(kernel_count);
RENAME(instruction_set);
RENAME(input_quantization);
RENAME(output_quantization);
RENAME(find_signature);
RENAME(describe_signature);
RENAME(run_signature);
RENAME(find_state);
RENAME(describe_state);
RENAME(read_state);
RENAME(write_state);
RENAME(reset_state);
#endif
#if MODEL_HAS_THREADS
RENAME(use_weights);
RENAME(pool_create);
RENAME(pool_destroy);
RENAME(pool_set_stop);
RENAME(run_parallel);
RENAME(profile);
RENAME(run_signature_parallel);
RENAME(profile_signature);
#endif
