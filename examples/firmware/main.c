/* Runs a model with one input and one output, once. */
#include "board.h"
#include "model.h"

static _Alignas(MODEL_WORKSPACE_ALIGNMENT) char workspace[MODEL_WORKSPACE_BYTES];
static _Alignas(8) char input[MODEL_INPUT_0_BYTES], output[MODEL_OUTPUT_0_BYTES];

int main(void) {
  void *inputs[] = {input}, *outputs[] = {output};
  board_receive(input, sizeof input);
  int status = model_init(workspace);
  if (!status) status = model_run(inputs, outputs, workspace);
  if (status) {
    board_print(model_error(status));
    return 1;
  }
  board_send(output, sizeof output);

  board_print("stack: ");
  board_print_number(board_stack_bytes());
  board_print(" bytes\n");
  return 0;
}
