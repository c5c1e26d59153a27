/* The terms in which the generated source describes the models of a TensorFlow Lite C library. */
#define _GNU_SOURCE 1
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sizes.h"
#include "tflite_api.h"

/* TensorFlow Lite's arrays hold their length, and then their elements. */
#define ARRAY(type, length, ...) \
  &(const struct { int size; type data[length + 1]; }){length, __VA_ARGS__}

struct affine_quantization {
  const void *scales, *zero_points;
  int32_t axis;
};

struct tensor_facts {
  const char *name;
  TfLiteType type;
  size_t element_bytes, most_bytes;
  int file_rank;
  const int *file_shape;
  /* An ARRAY with -1 for each size that the file leaves open. NULL if there is none. */
  const void *open_shape;
  /* What it was compiled for. */
  int rank;
  const int *smallest_shape, *largest_shape;
  TfLiteQuantizationParams scale;
  const struct affine_quantization *quantization;
  /* For `--input-shapes`: an input's name, and its shape unless that is the file's. */
  const char *flag_name, *flag_shape;
};

struct alias {
  const char *name;
  int position;
};

/* A signature's inputs or its outputs. */
struct side_facts {
  int count;
  const struct tensor_facts *tensors;
  const int *indices;
  /* In the order of the alphabet. */
  int alias_count;
  const struct alias *aliases;
};

/* Writes the sizes that follow from the inputs' shapes. Returns 0 if tied sizes differ. */
#define INFER_SHAPES(name) static int name(int *const *inputs, int *const *outputs)

struct signature_facts {
  const char *key;
  struct side_facts inputs, outputs;
  int (*infer_shapes)(int *const *inputs, int *const *outputs);
  /* The states that hold its variable tensors. */
  int variable_count;
  const int *variables;
};

struct model_calls {
  size_t (*workspace_bytes)(void);
  int (*init)(void *workspace);
  int (*reset_state)(int state, void *workspace);
  const char *(*error)(int status);
  void *(*create_pool)(int threads, int (*stop)(void *context), void *context);
  void (*destroy_pool)(void *pool);
  int (*run)(int signature, void **inputs, const int **input_shapes, void **outputs,
             int **output_shapes, void *workspace, void *pool);
};

/* Each model's header has a type of its own for the pool. */
#define MODEL_CALLS(name)                                                                        \
  static void *name##_create(int threads, int (*stop)(void *), void *context) {                  \
    name##_pool *pool = name##_pool_create(threads);                                             \
    if (pool) name##_pool_set_stop(pool, stop, context);                                         \
    return pool;                                                                                 \
  }                                                                                              \
  static void name##_destroy(void *pool) { name##_pool_destroy(pool); }                          \
  static int name##_run_in(int signature, void **inputs, const int **input_shapes,               \
                           void **outputs, int **output_shapes, void *workspace, void *pool) {   \
    return name##_run_signature_parallel(signature, inputs, input_shapes, outputs,               \
                                         output_shapes, workspace, pool);                        \
  }                                                                                              \
  static const struct model_calls name##_calls = {                                               \
      name##_workspace_bytes, name##_init,    name##_reset_state, name##_error,                  \
      name##_create,          name##_destroy, name##_run_in}

struct TfLiteModel {
  /* The file is known by its size and its CRC-32. */
  uint64_t file_bytes;
  uint32_t file_checksum;
  const struct model_calls *calls;
  int signature_count;
  const struct signature_facts *signatures;
  /* Which of them is the first subgraph, or -1. */
  int main;
  /* Those that have a key, in the file's order. */
  int listed_count;
  const int *listed;
};
