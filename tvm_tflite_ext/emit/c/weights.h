/* Where the kernels find their weights. */
#if MODEL_HAS_THREADS

#if MODEL_HAS_WEIGHTS
/* The hash marks their end, by which the compiler finds them in the linked file. */
DEFINE_WEIGHTS(".incbin \"weights.bin\"\n.ascii \"" WEIGHTS_HASH "\"\n");
HIDDEN extern const char weights[];
static const char *weights_in_use = weights;
#else
static const char *weights_in_use;
#endif

void model_use_weights(const void *mapped) { weights_in_use = mapped; }
#define WEIGHTS (char *)weights_in_use

#else

/* Firmware and WebAssembly map no files. */
DEFINE_WEIGHTS(".incbin \"weights.bin\"\n.byte 0\n");
HIDDEN extern const char weights[];
#define WEIGHTS (char *)weights

#endif
