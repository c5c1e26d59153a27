/* A persistent thread pool. Workers spin briefly between kernels, then sleep. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_THREADS = 256, SPINS_PER_CHECK = 64 };
static const double SPIN_SECONDS = 300e-6;

struct worker {
  NAME(pool) *pool;
  pthread_t thread;
  void *scratch;
};

struct NAME(pool) {
  /* Parts of the current step, numbered from 1, that no thread has taken. Storing it publishes the fields below. */
  _Alignas(64) atomic_int unclaimed;
  const struct step *step;
  const struct scope *scope;
  int parts;
  _Alignas(64) atomic_int unfinished;
  _Alignas(64) atomic_int sleepers, is_closing;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  /* A forked child has the pool but none of its threads. */
  pid_t owner;
  int worker_count;
  struct worker workers[];
};

static inline void pause_briefly(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__) || __ARM_ARCH >= 7
  __asm__ volatile("yield");
#endif
}

static void run_part(NAME(pool) *pool, int part, char *scratch) {
  long long tasks = pool->step->tasks;
  pool->step->function(pool->scope, scratch, tasks * part / pool->parts, tasks * (part + 1) / pool->parts);
}

static int claim_part(NAME(pool) *pool, char *scratch) {
  int part = atomic_load_explicit(&pool->unclaimed, memory_order_relaxed);
  if (!part || !atomic_compare_exchange_strong(&pool->unclaimed, &part, part - 1)) return 0;
  run_part(pool, part, scratch);
  atomic_fetch_sub(&pool->unfinished, 1);
  return 1;
}

static void wait_for_work(NAME(pool) *pool) {
  for (double start = seconds_now(); seconds_now() - start < SPIN_SECONDS;)
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
      if (pool->unclaimed || pool->is_closing) return;
      pause_briefly();
    }
  pthread_mutex_lock(&pool->mutex);
  pool->sleepers++;
  if (!pool->unclaimed && !pool->is_closing) pthread_cond_wait(&pool->wake, &pool->mutex);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->mutex);
}

static void *work(void *argument) {
  struct worker *worker = argument;
  while (!worker->pool->is_closing)
    if (!claim_part(worker->pool, worker->scratch)) wait_for_work(worker->pool);
  return NULL;
}

static void wake_workers(NAME(pool) *pool) {
  pthread_mutex_lock(&pool->mutex);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->mutex);
}

/* The caller also takes the parts for which no worker turns up in time. */
static void share_step(NAME(pool) *pool, const struct step *step, const struct scope *scope, char *scratch) {
  pool->step = step;
  pool->scope = scope;
  pool->parts = step->tasks <= pool->worker_count ? step->tasks : pool->worker_count + 1;
  atomic_store_explicit(&pool->unfinished, pool->parts - 1, memory_order_relaxed);
  pool->unclaimed = pool->parts - 1;
  if (pool->sleepers) wake_workers(pool);
  run_part(pool, 0, scratch);
  while (pool->unclaimed) claim_part(pool, scratch);
  for (unsigned spin = 1; pool->unfinished; spin++)
    if (spin % (16 * SPINS_PER_CHECK))
      pause_briefly();
    else
      sched_yield();
}

void NAME(pool_destroy)(NAME(pool) *pool) {
  if (!pool) return;
  if (pool->owner == getpid()) {
    pool->is_closing = 1;
    wake_workers(pool);
    for (int i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
  }
  for (int i = 0; i < pool->worker_count; i++) free(pool->workers[i].scratch);
  free(pool);
}

static int add_worker(NAME(pool) *pool) {
  struct worker *worker = &pool->workers[pool->worker_count];
  worker->pool = pool;
  if (posix_memalign(&worker->scratch, 64, SCRATCH_BYTES + 1)) return 0;
  if (!pthread_create(&worker->thread, NULL, work, worker)) return ++pool->worker_count;
  free(worker->scratch);
  return 0;
}

NAME(pool) *NAME(pool_create)(int threads) {
  void *memory;
  if (threads < 1 || threads > MOST_THREADS) return NULL;
  if (posix_memalign(&memory, 64, sizeof(NAME(pool)) + threads * sizeof(struct worker))) return NULL;
  NAME(pool) *pool = __builtin_memset(memory, 0, sizeof *pool);
  pool->owner = getpid();
  pthread_mutex_init(&pool->mutex, NULL);
  pthread_cond_init(&pool->wake, NULL);
  /* Signals stay with the program's own threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  while (pool->worker_count < threads - 1 && add_worker(pool)) continue;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (pool->worker_count == threads - 1) return pool;
  NAME(pool_destroy)(pool);
  return NULL;
}
