/* Serves an executor in another process, over standard input and output, so that an emulator can run the model.
 *
 * A request is one letter: 'i' resets the state; 'r' and 'p' are followed by the inputs. Every answer starts with a
 * status as int32. After a run come the outputs and, for 'p', each kernel's seconds as float64.
 */
#include "session.h"

int main(int count, char **arguments) {
  start_session(count > 1 ? atoi(arguments[1]) : 1);
  for (int request; (request = getchar()) != EOF; fflush(stdout)) {
    static double seconds[MACRO(KERNEL_COUNT) + 1];
    memset(seconds, 0, sizeof seconds);
    for (int i = 0; i < INPUTS && request != 'i'; i++)
      if (fread(inputs[i], 1, input_sizes[i], stdin) != input_sizes[i]) return 1;
    int status = request == 'i' ? NAME(init)(workspace)
                                : NAME(profile)(inputs, outputs, workspace, pool, request == 'p' ? seconds : NULL);
    fwrite(&status, sizeof status, 1, stdout);
    for (int i = 0; i < OUTPUTS && request != 'i'; i++) fwrite(outputs[i], 1, output_sizes[i], stdout);
    if (request == 'p') fwrite(seconds, sizeof *seconds, MACRO(KERNEL_COUNT), stdout);
  }
  NAME(pool_destroy)(pool);
  return 0;
}
