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
 * the first. On Linux, SIGURG stops the WHILE that is running.
 */
#define IS_SERVER 1
#include "session.h"

#ifndef START_RUN
#define START_RUN(pool)
#endif

enum { RESET = 'i', RUN = 'r', PROFILE = 'p' };
enum { SIGNATURE = 's', READ_STATE = 'g', WRITE_STATE = 'w' };

static void receive(void *memory, size_t bytes) {
  if (!read_request(memory, bytes)) fail("bad request", "it is cut short");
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

static void send_status(int status) { write_answer(&status, sizeof status); }

static void send_outputs(const struct side *outputs, int has_failed) {
  for (int i = 0; i < outputs->count; i++) {
    if (!outputs->infos[i].varies) continue;
    if (has_failed) __builtin_memset(outputs->shapes[i], 0, shape_bytes(&outputs->infos[i]));
    write_answer(outputs->shapes[i], shape_bytes(&outputs->infos[i]));
  }
  for (int i = 0; i < outputs->count; i++)
    write_answer(outputs->values[i], actual_bytes(outputs, i));
}

static void answer_with_outputs(const struct buffers *buffers, int is_profiled) {
  static double seconds[MODEL_KERNEL_COUNT + 1];
  __builtin_memset(seconds, 0, sizeof seconds);
  receive_inputs(&buffers->inputs);
  START_RUN(pool);
  int status = run_on(buffers, is_profiled ? seconds : NULL);
  send_status(status);
  send_outputs(&buffers->outputs, status != 0);
  if (is_profiled) write_answer(seconds, MODEL_KERNEL_COUNT * sizeof *seconds);
}

static void exchange_state(int is_written) {
  static void *copies[MODEL_STATE_COUNT + 1];
  int index = receive_index(MODEL_STATE_COUNT);
  size_t bytes = model_describe_state(index)->bytes;
  if (!copies[index]) copies[index] = zeros(bytes);
  if (is_written) {
    receive(copies[index], bytes);
    send_status(model_write_state(index, copies[index], workspace));
  } else {
    send_status(model_read_state(index, copies[index], workspace));
    write_answer(copies[index], bytes);
  }
}

#if !MODEL_HAS_WEIGHTS
#include <fcntl.h>
#include <sys/mman.h>

static void map_weights(void) {
  int file = open("weights.bin", O_RDONLY);
  void *weights = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
  if (weights == MAP_FAILED) fail("cannot start", "weights.bin cannot be mapped");
  model_use_weights(weights);
}
#endif

int main(int count, char **arguments) {
  start_serving();
#if !MODEL_HAS_WEIGHTS
  map_weights();
#endif
  start_session();
#if MODEL_HAS_THREADS
  start_threads(count > 1 ? atoi(arguments[1]) : 1);
#endif
  struct buffers buffers[MODEL_SIGNATURE_COUNT];
  for (int i = 0; i < MODEL_SIGNATURE_COUNT; i++) buffers[i] = new_buffers(i);

  for (char request; read_request(&request, 1); end_answer()) {
    int signature = 0;
    if (request == SIGNATURE) {
      signature = receive_index(MODEL_SIGNATURE_COUNT);
      receive(&request, 1);
    }
    if (request == RESET)
      send_status(model_init(workspace));
    else if (request == READ_STATE || request == WRITE_STATE)
      exchange_state(request == WRITE_STATE);
    else
      answer_with_outputs(&buffers[signature], request == PROFILE);
  }
  return 0;
}
