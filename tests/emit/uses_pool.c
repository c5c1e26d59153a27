/* The pool by itself, with a clock that each thread winds as it runs tasks. */
#include <assert.h>
#include <pthread.h>

enum { SCRATCH_BYTES = 64, MOST_TASKS = 120, SLOWNESS = 3 };

typedef struct model_pool model_pool;
struct scope;
struct step {
  void (*function)(const struct scope *scope, char *scratch, int first, int last);
  int tasks, is_long;
};

static _Thread_local double now;
/* Each reading takes time too, so that idle workers go to sleep. */
static double seconds_now(void) { return now += 1e-6; }

static int start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
  return pthread_create(thread, NULL, work, argument);
}

#include "pool.h"

static char callers_scratch[SCRATCH_BYTES];
static atomic_int runs[MOST_TASKS], callers_tasks, has_worker_come;

static void count(const struct scope *scope, char *scratch, int first, int last) {
  assert(first < last);
  for (int task = first; task < last; task++) runs[task]++;
  now += 1e-3 * (last - first) * (scratch == callers_scratch ? 1 : SLOWNESS);
}

static void count_together(const struct scope *scope, char *scratch, int first, int last) {
  if (scratch == callers_scratch)
    callers_tasks = last - first;
  else
    has_worker_come = 1;
  while (!has_worker_come) sched_yield();
  count(scope, scratch, first, last);
}

static void runs_each_task_once(int threads) {
  model_pool *pool = model_pool_create(threads);
  for (int round = 0; round < 5 * MOST_TASKS; round++) {
    int tasks = 2 + round * 37 % (MOST_TASKS - 1);
    for (int task = 0; task < MOST_TASKS; task++) runs[task] = 0;
    share_step(pool, &(struct step){count, tasks, round % 3}, NULL, callers_scratch);
    for (int task = 0; task < MOST_TASKS; task++) assert(runs[task] == (task < tasks));
  }
  model_pool_destroy(pool);
}

static void gives_a_slow_thread_less(void) {
  model_pool *pool = model_pool_create(2);
  for (int round = 0; round < 50; round++) {
    has_worker_come = 0;
    share_step(pool, &(struct step){count_together, MOST_TASKS, 1}, NULL, callers_scratch);
  }
  assert(callers_tasks == MOST_TASKS * SLOWNESS / (SLOWNESS + 1));
  model_pool_destroy(pool);
}

int main(void) {
  for (int threads = 1; threads <= 5; threads++) runs_each_task_once(threads);
  gives_a_slow_thread_less();
  return 0;
}
