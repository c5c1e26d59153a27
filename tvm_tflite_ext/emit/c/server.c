/* Serves an executor in another process, over standard input and output, so that an emulator can
 * run the model.
 *
 * A request is one letter and what follows it below. Every answer starts with a status. Statuses,
 * indices and sizes are int32, and a tensor is its actual bytes.
 *
 *   request       is followed by       its status is followed by
 *   RESET
 *   RUN           the inputs           the outputs
 *   PROFILE       the inputs           the outputs, and each kernel's seconds as float64
 *   READ_STATE    an index             the state
 *   WRITE_STATE   an index, the state
 *
 * Inputs and outputs start with the shapes of those that vary. After a failed run, the sizes of
 * these outputs are 0. SIGNATURE and an index may come before RUN or PROFILE, which otherwise mean
 * the first. SIGURG stops the WHILE that is running.
 */
#include "session.h"

#include <signal.h>
#include <unistd.h>

enum { RESET = 'i', RUN = 'r', PROFILE = 'p' };
enum { SIGNATURE = 's', READ_STATE = 'g', WRITE_STATE = 'w' };

static volatile sig_atomic_t is_asked_to_stop;
static pid_t executor;

static void ask_to_stop(int signal_number) { is_asked_to_stop = 1; }

/* An endless loop must not outlive the executor either. */
static int should_stop(void *unused) { return is_asked_to_stop || getppid() != executor; }

static void receive(void *memory, size_t bytes) {
  if (fread(memory, 1, bytes, stdin) != bytes) fail("bad request", "it is cut short");
}

static int receive_index(int count) {
  int index;
  receive(&index, sizeof index);
  if (index < 0 || index >= count) fail("bad request", "its index is out of range");
  return index;
}

static void receive_inputs(const struct side *inputs) {
  for (int i = 0; i < inputs->count; i++)
    if (inputs->infos[i].varies) receive(inputs->shapes[i], shape_bytes(&inputs->infos[i]));
  for (int i = 0; i < inputs->count; i++) {
    size_t bytes = actual_bytes(inputs, i);
    if (bytes > inputs->infos[i].bytes) fail("bad request", "an input is too large");
    receive(inputs->values[i], bytes);
  }
}

static void send_status(int status) { fwrite(&status, sizeof status, 1, stdout); }

static void send_outputs(const struct side *outputs, int has_failed) {
  for (int i = 0; i < outputs->count; i++) {
    if (!outputs->infos[i].varies) continue;
    if (has_failed) memset(outputs->shapes[i], 0, shape_bytes(&outputs->infos[i]));
    fwrite(outputs->shapes[i], 1, shape_bytes(&outputs->infos[i]), stdout);
  }
  for (int i = 0; i < outputs->count; i++)
    fwrite(outputs->values[i], 1, actual_bytes(outputs, i), stdout);
}

static void answer_with_outputs(const struct buffers *buffers, int is_profiled) {
  static double seconds[MODEL_KERNEL_COUNT + 1];
  memset(seconds, 0, sizeof seconds);
  receive_inputs(&buffers->inputs);
  is_asked_to_stop = 0;
  int status = run_on(buffers, is_profiled ? seconds : NULL);
  send_status(status);
  send_outputs(&buffers->outputs, status != 0);
  if (is_profiled) fwrite(seconds, sizeof *seconds, MODEL_KERNEL_COUNT, stdout);
}

static void exchange_state(int is_written) {
  int index = receive_index(MODEL_STATE_COUNT);
  size_t bytes = model_describe_state(index)->bytes;
  void *values = malloc(bytes + 1);
  if (!values) fail("cannot copy a state", "out of memory");
  if (is_written) {
    receive(values, bytes);
    send_status(model_write_state(index, values, workspace));
  } else {
    send_status(model_read_state(index, values, workspace));
    fwrite(values, 1, bytes, stdout);
  }
  free(values);
}

int main(int count, char **arguments) {
  executor = getppid();
  sigaction(SIGURG, &(struct sigaction){.sa_handler = ask_to_stop, .sa_flags = SA_RESTART}, NULL);
  start_session(count > 1 ? atoi(arguments[1]) : 1);
  model_pool_set_stop(pool, should_stop, NULL);
  struct buffers buffers[MODEL_SIGNATURE_COUNT];
  for (int i = 0; i < MODEL_SIGNATURE_COUNT; i++) buffers[i] = new_buffers(i);

  for (int request = getchar(); request != EOF; request = getchar()) {
    int signature = 0;
    if (request == SIGNATURE) {
      signature = receive_index(MODEL_SIGNATURE_COUNT);
      request = getchar();
    }
    if (request == RESET)
      send_status(model_init(workspace));
    else if (request == READ_STATE || request == WRITE_STATE)
      exchange_state(request == WRITE_STATE);
    else
      answer_with_outputs(&buffers[signature], request == PROFILE);
    fflush(stdout);
  }
  model_pool_destroy(pool);
  return 0;
}
