/* Calls KERNEL, a packed function of Relay's, on vectors of 16 elements from standard input.
 * The arguments say whether each input is "int" or "float". The float result goes to standard output. */
#include <stdint.h>
#include <stdio.h>

enum { LENGTH = 16, MOST_TENSORS = 3, CPU = 1, INT = 0, FLOAT = 2, TENSOR_HANDLE = 7 };

struct tensor { /* DLTensor */
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

union value {
  void *handle;
  int64_t integer;
};

int KERNEL(union value *arguments, int *type_codes, int count, union value *result, int *result_code, void *resource);

int main(int count, char **kinds) {
  static _Alignas(64) int32_t data[MOST_TENSORS][LENGTH];
  int64_t shape = LENGTH;
  struct tensor tensors[MOST_TENSORS];
  union value arguments[MOST_TENSORS] = {0}, result;
  int codes[MOST_TENSORS], result_code;
  for (int i = 0; i < count; i++) {
    int is_input = i < count - 1;
    if (is_input && !fread(data[i], sizeof data[i], 1, stdin)) return 1;
    tensors[i] = (struct tensor){data[i], CPU, 0, 1, is_input && *kinds[i + 1] == 'i' ? INT : FLOAT, 32, 1, &shape};
    arguments[i].handle = &tensors[i];
    codes[i] = TENSOR_HANDLE;
  }
  if (KERNEL(arguments, codes, count, &result, &result_code, NULL)) return 2;
  return !fwrite(data[count - 1], sizeof data[0], 1, stdout);
}
