/* What Linux and macOS have in common. */
#include "hosted.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))

/* Signals stay with the program's own threads. */
static inline int start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int status = pthread_create(thread, NULL, work, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

#ifdef IS_SERVER
static volatile sig_atomic_t is_asked_to_stop;
static pid_t executor;

static void ask_to_stop(int signal_number) { is_asked_to_stop = 1; }

/* An endless loop must not outlive the executor either. */
static int is_run_unwanted(void *unused) { return is_asked_to_stop || getppid() != executor; }

static void start_serving(void) {
  executor = getppid();
  sigaction(SIGURG, &(struct sigaction){.sa_handler = ask_to_stop, .sa_flags = SA_RESTART}, NULL);
}

#define START_RUN(pool) (is_asked_to_stop = 0, model_pool_set_stop(pool, is_run_unwanted, NULL))
#endif
