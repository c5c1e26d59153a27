/* Running a table of kernel calls. The generated source is written in the terms of this file. */
#include "names.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define COPY __builtin_memcpy

/* The buffers of one program: the model, or the body of a loop or branch. */
struct scope {
  void *const *inputs, *const *outputs;
  char *arena;
};

/* A kernel call, whose tasks are independent of each other. */
struct step {
  void (*function)(const struct scope *scope, char *scratch, int first, int last);
  int tasks, scratch_offset, is_parallel;
};

/* What the caller asked for. Each may be null. */
struct run {
  struct model_pool *pool;
  double *seconds;
  struct watch *watch;
};

#define STEP(name) static void name(const struct scope *scope, char *scratch, int first, int last)
#define PROGRAM(name) static void name(const struct run *run, const struct scope *scope)
#define POINTERS(...) ((void *const[]){__VA_ARGS__})
#define CALL(program, inputs, outputs, arena) program(run, &(struct scope){inputs, outputs, arena})

#if MODEL_HAS_THREADS
#include "clock.h"
#include "pool.h"
#include "watch.h"

static inline int should_stop(const struct run *run) {
  return run->watch && is_stopped(run->watch);
}
#else
static inline int should_stop(const struct run *run) { return 0; }
#endif

__attribute__((unused)) static void run_steps(const struct run *run, const struct scope *scope,
                                              const struct step *steps, int first, int stop) {
  for (const struct step *step = steps + first; step < steps + stop; step++) {
    char *scratch = scope->arena + step->scratch_offset;
#if MODEL_HAS_THREADS
    double start = run->seconds ? seconds_now() : 0;
    if (run->pool && step->is_parallel)
      share_step(run->pool, step, scope, scratch);
    else
      step->function(scope, scratch, 0, step->tasks);
    if (run->seconds) run->seconds[step - steps] += seconds_now() - start;
#else
    step->function(scope, scratch, 0, step->tasks);
#endif
  }
}
