/* Serves an executor in another process, over standard input and output, so that an emulator can
 * run the model.
 *
 * A request is one letter, which for RUN and PROFILE is followed by the inputs. Every answer starts
 * with a status as int32. After a run come the outputs and, for PROFILE, each kernel's seconds as
 * float64. SIGURG stops the WHILE that is running.
 */
#include "session.h"

#include <signal.h>
#include <unistd.h>

enum { RESET = 'i', RUN = 'r', PROFILE = 'p' };

static volatile sig_atomic_t is_asked_to_stop;
static pid_t executor;

static void ask_to_stop(int signal_number) { is_asked_to_stop = 1; }

/* An endless loop must not outlive the executor either. */
static int should_stop(void *unused) { return is_asked_to_stop || getppid() != executor; }

static void write_status(int status) { fwrite(&status, sizeof status, 1, stdout); }

static void answer_with_outputs(int is_profiled) {
  static double seconds[MODEL_KERNEL_COUNT + 1];
  memset(seconds, 0, sizeof seconds);
  for (int i = 0; i < INPUTS; i++)
    if (fread(inputs[i], 1, input_sizes[i], stdin) != input_sizes[i]) exit(1);
  is_asked_to_stop = 0;
  write_status(model_profile(inputs, outputs, workspace, pool, is_profiled ? seconds : NULL));
  for (int i = 0; i < OUTPUTS; i++) fwrite(outputs[i], 1, output_sizes[i], stdout);
  if (is_profiled) fwrite(seconds, sizeof *seconds, MODEL_KERNEL_COUNT, stdout);
}

int main(int count, char **arguments) {
  executor = getppid();
  sigaction(SIGURG, &(struct sigaction){.sa_handler = ask_to_stop, .sa_flags = SA_RESTART}, NULL);
  start_session(count > 1 ? atoi(arguments[1]) : 1);
  model_pool_set_stop(pool, should_stop, NULL);
  for (int request = getchar(); request != EOF; request = getchar()) {
    if (request == RESET)
      write_status(model_init(workspace));
    else
      answer_with_outputs(request == PROFILE);
    fflush(stdout);
  }
  model_pool_destroy(pool);
  return 0;
}
