/* Running a table of kernel calls. The generated source is written in the terms of this file. */
#include "names.h"
#include "sizes.h"

#define COPY __builtin_memcpy
#define FILL __builtin_memset

/* The buffers of one program: the model, or the body of a loop or branch. */
struct scope {
  void *const *inputs, *const *outputs;
  char *arena;
#if SIZES_VARY
  char *workspace;
#endif
};

/* A kernel call, whose tasks are independent of each other. */
struct step {
  void (*function)(const struct scope *scope, char *scratch, int first, int last);
  int tasks, scratch_offset;
  char is_parallel, is_long;
};

/* What the caller asked for. Each may be null. */
struct run {
  struct model_pool *pool;
  double *seconds;
  struct watch *watch;
};

#define STEP(name) static void name(const struct scope *scope, char *scratch, int first, int last)
#define ENTRY(name) \
  static int name(const struct run *run, void **inputs, void **outputs, char *workspace)
#define POINTERS(...) ((void *const[]){__VA_ARGS__})

#if SIZES_VARY
/* A program gives 0, or the number of a message, which ends its callers too. */
#define PROGRAM(name) static int name(const struct run *run, const struct scope *scope)
#define CALL(program, inputs, outputs, arena)                                       \
  do {                                                                              \
    int failure = program(run, &(struct scope){inputs, outputs, arena, workspace}); \
    if (failure) return failure;                                                    \
  } while (0)
#else
#define PROGRAM(name) static void name(const struct run *run, const struct scope *scope)
#define CALL(program, inputs, outputs, arena) program(run, &(struct scope){inputs, outputs, arena})
#endif

#if MODEL_HAS_THREADS
#include "pool.h"
#include "watch.h"

static inline int should_stop(const struct run *run) {
  return run->watch && is_stopped(run->watch);
}
#else
static inline int should_stop(const struct run *run) { return 0; }
#endif

static inline void run_step(const struct run *run, const struct step *step,
                            const struct scope *scope, char *scratch) {
#if MODEL_HAS_THREADS
  if (run->pool && step->is_parallel) return share_step(run->pool, step, scope, scratch);
#endif
  step->function(scope, scratch, 0, step->tasks);
}

__attribute__((unused)) static void run_steps(const struct run *run, const struct scope *scope,
                                              const struct step *steps, int first, int stop) {
  for (const struct step *step = steps + first; step < steps + stop; step++) {
    char *scratch = scope->arena + step->scratch_offset;
#if MODEL_HAS_THREADS || defined(IS_SERVER)
    double start = run->seconds ? seconds_now() : 0;
    run_step(run, step, scope, scratch);
    if (run->seconds) run->seconds[step - steps] += seconds_now() - start;
#else
    run_step(run, step, scope, scratch);
#endif
  }
}

#if SIZES_VARY
/* The symbols' values lie in the workspace. */
#define SLOT(offset) (*(int *)(workspace + offset))
#define USE_SLOTS __attribute__((unused)) char *workspace = scope->workspace

/* A caller's input need not be aligned. */
static inline int int_at(const char *address) {
  int value;
  COPY(&value, address, sizeof value);
  return value;
}

/* Runs a step of the table with this run's tasks, which are shared only if that `pays`. */
__attribute__((unused)) static void run_sized_step(const struct run *run, const struct scope *scope,
                                                   const struct step *steps, int number, int tasks,
                                                   int pays) {
  if (tasks <= 0) return;
  struct step step = steps[number];
  step.tasks = tasks;
  step.is_parallel = pays && tasks > 1;
  struct run own = *run;
  if (own.seconds) own.seconds += number;
  run_steps(&own, scope, &step, 0, 1);
}
#endif
