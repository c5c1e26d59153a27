/* An interpreter's options. */

static const TfLiteInterpreterOptions default_options = {.threads = 1};

TfLiteInterpreterOptions *TfLiteInterpreterOptionsCopy(const TfLiteInterpreterOptions *options) {
  TfLiteInterpreterOptions *copy = options ? malloc(sizeof *copy) : NULL;
  if (copy) *copy = *options;
  return copy;
}

TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void) {
  return TfLiteInterpreterOptionsCopy(&default_options);
}

void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *options) { free(options); }

/* A number below 1 leaves the choice to the library. */
void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *options, int32_t threads) {
  if (options) options->threads = least(greatest(threads, 1), MOST_THREADS);
}

void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions *options,
                                              TfLiteReporter *function, void *user_data) {
  if (options) options->reporter = (struct reporter){function, user_data};
}

TfLiteStatus TfLiteInterpreterOptionsEnableCancellation(TfLiteInterpreterOptions *options,
                                                        bool enable) {
  if (!options) return kTfLiteError;
  options->can_cancel = enable;
  return kTfLiteOk;
}

/* These would choose other kernels. Bindings name them, and so must find them when they link. */
void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions *options, void *delegate) {}
void TfLiteInterpreterOptionsAddOperator(TfLiteInterpreterOptions *options, void *kernel) {}
void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions *options, int code,
                                          const void *kernel, int32_t oldest, int32_t newest) {}
void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions *options, const char *name,
                                         const void *kernel, int32_t oldest, int32_t newest) {}
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions *options, bool enable) {}
void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions *options,
                                                       bool enable) {}
