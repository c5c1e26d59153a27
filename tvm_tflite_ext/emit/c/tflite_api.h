/* A model compiled by tvm-tflite-ext, or several, behind TensorFlow Lite's C API.
 *
 * This declares what the library has. TensorFlow Lite's own c_api.h serves as well.
 */
#ifndef TVM_TFLITE_EXT_C_API_H
#define TVM_TFLITE_EXT_C_API_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { kTfLiteOk = 0, kTfLiteError = 1, kTfLiteCancelled = 8 } TfLiteStatus;

typedef enum {
  kTfLiteNoType, kTfLiteFloat32, kTfLiteInt32, kTfLiteUInt8, kTfLiteInt64, kTfLiteString,
  kTfLiteBool, kTfLiteInt16, kTfLiteComplex64, kTfLiteInt8, kTfLiteFloat16, kTfLiteFloat64,
  kTfLiteComplex128, kTfLiteUInt64, kTfLiteResource, kTfLiteVariant, kTfLiteUInt32, kTfLiteUInt16,
  kTfLiteInt4, kTfLiteBFloat16
} TfLiteType;

typedef struct {
  float scale;
  int32_t zero_point;
} TfLiteQuantizationParams;

typedef struct TfLiteModel TfLiteModel;
typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
typedef struct TfLiteInterpreter TfLiteInterpreter;
typedef struct TfLiteSignatureRunner TfLiteSignatureRunner;
typedef struct TfLiteTensor TfLiteTensor;
typedef void TfLiteReporter(void *user_data, const char *format, va_list arguments);

const char *TfLiteVersion(void);
const char *TfLiteExtensionApisVersion(void);
int TfLiteSchemaVersion(void);
const char *TfLiteTypeGetName(TfLiteType type);

/* These give NULL, and a message, for a model that was not compiled into the library. */
TfLiteModel *TfLiteModelCreate(const void *content, size_t bytes);
TfLiteModel *TfLiteModelCreateWithErrorReporter(const void *content, size_t bytes,
    TfLiteReporter *reporter, void *user_data);
TfLiteModel *TfLiteModelCreateFromFile(const char *path);
TfLiteModel *TfLiteModelCreateFromFileWithErrorReporter(const char *path,
    TfLiteReporter *reporter, void *user_data);
void TfLiteModelDelete(TfLiteModel *model);

TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void);
TfLiteInterpreterOptions *TfLiteInterpreterOptionsCopy(const TfLiteInterpreterOptions *options);
void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *options);
void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *options, int32_t threads);
void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions *options,
    TfLiteReporter *reporter, void *user_data);
TfLiteStatus TfLiteInterpreterOptionsEnableCancellation(TfLiteInterpreterOptions *options,
    bool enable);

/* These have no effect, since every operator is already compiled for the CPU. */
void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions *options, void *delegate);
void TfLiteInterpreterOptionsAddOperator(TfLiteInterpreterOptions *options, void *kernel);
void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions *options, int code,
    const void *kernel, int32_t min_version, int32_t max_version);
void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions *options, const char *name,
    const void *kernel, int32_t min_version, int32_t max_version);
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions *options, bool enable);
void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions *options,
    bool enable);

TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *model,
    const TfLiteInterpreterOptions *options);
TfLiteInterpreter *TfLiteInterpreterCreateWithSelectedOps(const TfLiteModel *model,
    const TfLiteInterpreterOptions *options);
void TfLiteInterpreterDelete(TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *interpreter);
TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *interpreter, int32_t input);
const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *interpreter,
    int32_t output);
const int *TfLiteInterpreterInputTensorIndices(const TfLiteInterpreter *interpreter);
const int *TfLiteInterpreterOutputTensorIndices(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter *interpreter, int32_t input);
int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter *interpreter, int32_t output);
/* NULL for any but an input or an output. */
TfLiteTensor *TfLiteInterpreterGetTensor(const TfLiteInterpreter *interpreter, int index);
/* A shape that was not compiled is an error, and changes nothing. */
TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter *interpreter, int32_t input,
    const int *shape, int32_t rank);
TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter *interpreter);
/* Ends a WHILE that another thread is running. */
TfLiteStatus TfLiteInterpreterCancel(const TfLiteInterpreter *interpreter);

int32_t TfLiteInterpreterGetSignatureCount(const TfLiteInterpreter *interpreter);
const char *TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter *interpreter, int32_t index);
TfLiteSignatureRunner *TfLiteInterpreterGetSignatureRunner(const TfLiteInterpreter *interpreter,
    const char *key);
void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner *runner);
size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner *runner);
size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner *runner);
const char *TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner *runner, int32_t input);
const char *TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner *runner, int32_t output);
TfLiteTensor *TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner *runner, const char *name);
const TfLiteTensor *TfLiteSignatureRunnerGetOutputTensor(const TfLiteSignatureRunner *runner,
    const char *name);
TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(TfLiteSignatureRunner *runner, const char *name,
    const int *shape, int32_t rank);
TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner *runner);
TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner *runner);
TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner *runner);

TfLiteType TfLiteTensorType(const TfLiteTensor *tensor);
const char *TfLiteTensorName(const TfLiteTensor *tensor);
int32_t TfLiteTensorNumDims(const TfLiteTensor *tensor);
int32_t TfLiteTensorDim(const TfLiteTensor *tensor, int32_t axis);
size_t TfLiteTensorByteSize(const TfLiteTensor *tensor);
void *TfLiteTensorData(const TfLiteTensor *tensor);
TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor *tensor);
/* `bytes` must be the tensor's own size. */
TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor *tensor, const void *values, size_t bytes);
TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor *tensor, void *values, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
