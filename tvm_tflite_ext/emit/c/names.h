/* In these files the model is always called "model", and model.h is its header under that name.
 *
 * The user's name comes as the string MODULE and reaches only the linker, so no macro or
 * declaration can clash with it. To keep it so, no other symbol may end like a function below.
 */
#define _GNU_SOURCE 1
#include "model.h"

#define RENAME(suffix) extern __typeof__(model_##suffix) model_##suffix __asm__(MODULE "_" #suffix)

RENAME(init);
RENAME(run);
RENAME(error);
#if !MODEL_IS_MINIMAL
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
RENAME(pool_create);
RENAME(pool_destroy);
RENAME(pool_set_stop);
RENAME(run_parallel);
RENAME(profile);
RENAME(run_signature_parallel);
RENAME(profile_signature);
#endif
