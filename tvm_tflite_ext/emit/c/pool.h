/* A persistent thread pool. Workers spin briefly between kernels, then sleep. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_THREADS = 256, CACHE_LINE = 64, SPINS_PER_CHECK = 64, SPINS_PER_YIELD = 1024 };
static const double SPIN_SECONDS = 300e-6;

struct worker {
  model_pool *pool;
  pthread_t thread;
  void *scratch;
};

struct model_pool {
  /* The parts of the current step, numbered from 1, that no thread has taken.
   * Storing it publishes the three fields below. */
  _Alignas(CACHE_LINE) atomic_int unclaimed;
  const struct step *step;
  const struct scope *scope;
  int parts;
  _Alignas(CACHE_LINE) atomic_int unfinished;
  _Alignas(CACHE_LINE) atomic_int sleepers, is_closing;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  pid_t owner;
  int (*stop)(void *context);
  void *stop_context;
  int worker_count;
  struct worker workers[];
};

/* On a cache line. Windows has no aligned memory that `free` takes. */
static void *allocate_aligned(size_t bytes) {
  char *block = malloc(sizeof(void *) + CACHE_LINE + bytes);
  if (!block) return NULL;
  char *memory = block + sizeof(void *);
  memory += -(uintptr_t)memory % CACHE_LINE;
  ((void **)memory)[-1] = block;
  return memory;
}

static void free_aligned(void *memory) { free(((void **)memory)[-1]); }

/* A forked child has the pool, but none of its threads, and must not touch its mutex. */
static int is_inherited(const model_pool *pool) { return pool->owner != getpid(); }

static inline void pause_briefly(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__) || __ARM_ARCH >= 7
  __asm__ volatile("yield");
#endif
}

static void run_part(model_pool *pool, int part, char *scratch) {
  long long tasks = pool->step->tasks;
  int first = tasks * part / pool->parts;
  int last = tasks * (part + 1) / pool->parts;
  pool->step->function(pool->scope, scratch, first, last);
}

static int claim_part(model_pool *pool, char *scratch) {
  int part = atomic_load_explicit(&pool->unclaimed, memory_order_relaxed);
  if (!part || !atomic_compare_exchange_strong(&pool->unclaimed, &part, part - 1)) return 0;
  run_part(pool, part, scratch);
  atomic_fetch_sub(&pool->unfinished, 1);
  return 1;
}

static void wait_for_work(model_pool *pool) {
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

static void wake_workers(model_pool *pool) {
  pthread_mutex_lock(&pool->mutex);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->mutex);
}

/* The caller also takes the parts for which no worker turns up in time. */
static void share_step(model_pool *pool, const struct step *step, const struct scope *scope,
                       char *scratch) {
  int threads = pool->worker_count + 1;
  pool->step = step;
  pool->scope = scope;
  pool->parts = step->tasks < threads ? step->tasks : threads;
  atomic_store_explicit(&pool->unfinished, pool->parts - 1, memory_order_relaxed);
  pool->unclaimed = pool->parts - 1;
  if (pool->sleepers) wake_workers(pool);
  run_part(pool, 0, scratch);
  while (pool->unclaimed) claim_part(pool, scratch);
  for (unsigned spin = 1; pool->unfinished; spin++)
    if (spin % SPINS_PER_YIELD)
      pause_briefly();
    else
      sched_yield();
}

static void dismantle(model_pool *pool) {
  if (!is_inherited(pool)) {
    pool->is_closing = 1;
    wake_workers(pool);
    for (int i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
  }
  for (int i = 0; i < pool->worker_count; i++) free_aligned(pool->workers[i].scratch);
  free_aligned(pool);
}

static int add_worker(model_pool *pool) {
  struct worker *worker = &pool->workers[pool->worker_count];
  worker->pool = pool;
  worker->scratch = allocate_aligned(SCRATCH_BYTES);
  if (!worker->scratch) return 0;
  if (start_thread(&worker->thread, work, worker)) {
    free_aligned(worker->scratch);
    return 0;
  }
  pool->worker_count++;
  return 1;
}

model_pool *model_pool_create(int threads) {
  if (threads < 1 || threads > MOST_THREADS) return NULL;
  void *memory = allocate_aligned(sizeof(model_pool) + threads * sizeof(struct worker));
  if (!memory) return NULL;
  model_pool *pool = __builtin_memset(memory, 0, sizeof *pool);
  pool->owner = getpid();
  pthread_mutex_init(&pool->mutex, NULL);
  pthread_cond_init(&pool->wake, NULL);
  while (pool->worker_count < threads - 1 && add_worker(pool)) continue;
  if (pool->worker_count == threads - 1) return pool;
  dismantle(pool);
  return NULL;
}

void model_pool_destroy(model_pool *pool) {
  if (pool) dismantle(pool);
}

void model_pool_set_stop(model_pool *pool, int (*stop)(void *context), void *context) {
  pool->stop = stop;
  pool->stop_context = context;
}
