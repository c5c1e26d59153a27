/* Uses the model of interface_cases.py as C or C++, with an inaccessible page after each buffer. */
#include <assert.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

enum { ADD, REPEAT, RECUR };
static void *workspace;

/* A copy of `values`, or else zeros. */
static void *fenced(const void *values, size_t bytes) {
  size_t page = getpagesize(), inner = (bytes + page - 1) / page * page;
  void *pages = mmap(NULL, inner + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(pages != MAP_FAILED && mprotect(pages, inner, PROT_READ | PROT_WRITE) == 0);
  char *start = (char *)pages + inner - bytes;
  return values ? memcpy(start, values, bytes) : start;
}

static int total_is(float first, float second) {
  float *total = (float *)fenced(NULL, 2 * sizeof(float));
  assert(model_read_state(model_find_state("total"), total, workspace) == 0);
  return total[0] == first && total[1] == second;
}

static void lists_what_it_has(void) {
  assert(MODEL_SIGNATURE_COUNT == 3 && MODEL_STATE_COUNT == 2);
  assert(model_find_signature(MODEL_SIGNATURE_2_KEY) == RECUR);
  assert(model_find_signature("ad") == MODEL_NO_SUCH_SIGNATURE);
  assert(!model_describe_signature(3) && !model_describe_signature(-1));

  const model_signature_info *add = model_describe_signature(ADD);
  const model_tensor_info *b = &add->inputs[1];
  assert(!strcmp(add->key, "add") && add->input_count == 2 && add->output_count == 1);
  assert(!strcmp(b->name, "b\"*/?\?/\n$x \303\251") && !strcmp(b->name, MODEL_INPUT_1_NAME));
  assert(!strcmp(b->alias, "b") && !strcmp(b->type, "float32") && b->element_bytes == 4);
  assert(b->varies && b->rank == 2 && b->smallest_shape[0] == 0 && b->shape[0] == 5);
  assert(b->bytes == 40 && MODEL_INPUT_1_BYTES == 40 && MODEL_SIGNATURE_1_OUTPUT_0_BYTES == 24);

  assert(model_describe_state(model_find_state("hidden"))->bytes == sizeof(float));
  assert(model_find_state("other") == MODEL_NO_SUCH_STATE && !model_describe_state(2));
}

static void runs_every_size(model_pool *pool) {
  static const float ones[10] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  float *sums = (float *)fenced(NULL, MODEL_OUTPUT_0_BYTES);
  void *outputs[] = {sums};
  for (int count = 0; count <= 5; count++) {
    size_t bytes = count * 2 * sizeof(float);
    void *inputs[] = {fenced(ones, bytes), fenced(ones, bytes)};
    const int shape[] = {count, 2}, *shapes[] = {shape, shape};
    int found[] = {-1, -1}, *told[] = {found};
    assert(!model_run_signature_parallel(ADD, inputs, shapes, outputs, told, workspace, pool));
    assert(found[0] == count && found[1] == 2 && (!count || sums[2 * count - 1] == 2));
  }
  assert(total_is(40, 50));

  /* Without shapes, it is the largest, whatever ran before. */
  void *largest[] = {fenced(ones, MODEL_INPUT_0_BYTES), fenced(ones, MODEL_INPUT_1_BYTES)};
  const int empty[] = {0, 2}, *shapes[] = {empty, empty};
  assert(model_run_signature(ADD, largest, shapes, outputs, NULL, workspace) == 0);
  assert(model_run(largest, outputs, workspace) == 0 && total_is(50, 60));
}

static void refuses(int a_rows, int b_rows, int columns, const char *text) {
  const int a[] = {a_rows, columns}, b[] = {b_rows, 2}, *shapes[] = {a, b};
  void *unreadable[] = {fenced(NULL, 0), fenced(NULL, 0)};
  int status = model_run_signature(ADD, unreadable, shapes, unreadable, NULL, workspace);
  assert(status <= MODEL_WRONG_SHAPE && strstr(model_error(status), text));
}

static void refuses_what_it_lacks(void) {
  refuses(6, 6, 2, "input 'a' must be float32 [n=0..5, 2]");
  refuses(-1, 1, 2, "input 'a' must be");
  refuses(1, 1, 3, "input 'a' must be");
  refuses(1, INT_MAX, 2, "input 'b");
  refuses(1, 2, 2, "must have the same size");
  assert(model_run_signature(3, NULL, NULL, NULL, NULL, workspace) == MODEL_NO_SUCH_SIGNATURE);
  assert(model_read_state(2, NULL, workspace) == MODEL_NO_SUCH_STATE);
  assert(model_write_state(-1, NULL, workspace) == MODEL_NO_SUCH_STATE);
  assert(model_reset_state(0, NULL) != 0);
  for (int status = -100; status < 100; status++) assert(*model_error(status));
  assert(*model_error(INT_MIN) && *model_error(INT_MAX));
}

static void shares_the_state(model_pool *pool) {
  static const float values[] = {3, 4};
  int state = model_find_state("total"), count = 3, length = -1, *told[] = {&length, NULL};
  float *first = (float *)fenced(NULL, MODEL_SIGNATURE_1_OUTPUT_0_BYTES), total[2];
  void *inputs[] = {&count}, *outputs[] = {first, total};
  double seconds[MODEL_KERNEL_COUNT] = {0}, all_seconds = 0;
  assert(model_write_state(state, fenced(values, sizeof values), workspace) == 0);
  assert(!model_profile_signature(REPEAT, inputs, NULL, outputs, told, workspace, pool, seconds));
  assert(length == 3 && first[0] == 3 && first[1] == 4 && first[2] == 3);
  for (int i = 0; i < MODEL_KERNEL_COUNT; i++) all_seconds += seconds[i];
  assert(all_seconds > 0);

  count = 7;
  int status = model_run_signature(REPEAT, inputs, NULL, outputs, told, workspace);
  assert(status > 0 && strstr(model_error(status), "SLICE") && length == 3);
  assert(model_reset_state(state, workspace) == 0 && total_is(10, 20));
}

static float last_running_sum(int count) {
  static const float ones[] = {1, 1, 1, 1};
  float sums[4];
  void *inputs[] = {fenced(ones, count * sizeof(float))}, *outputs[] = {sums};
  const int shape[] = {1, count, 1}, *shapes[] = {shape};
  assert(model_run_signature(RECUR, inputs, shapes, outputs, NULL, workspace) == 0);
  return sums[count - 1];
}

int main(void) {
  workspace = memset(fenced(NULL, MODEL_WORKSPACE_BYTES), 0xA5, MODEL_WORKSPACE_BYTES);
  assert(model_init(workspace) == 0);
  model_pool *pool = model_pool_create(2);
  lists_what_it_has();
  refuses_what_it_lacks();
  runs_every_size(pool);
  shares_the_state(pool);
  assert(last_running_sum(2) == 2 && last_running_sum(2) == 4 && last_running_sum(3) == 3);
  model_pool_destroy(pool);
  return 0;
}
