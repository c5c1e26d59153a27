"""Why an operator cannot be converted at all."""

from tvm_tflite_ext import dtypes
from tvm_tflite_ext.errors import UnsupportedModelError
from tvm_tflite_ext.model.graph import Graph, Operator

_ACCELERATORS = {"edgetpu-custom-op": "an Edge TPU", "ethos-u": "an Ethos-U"}
# These compute even where their input and output share their quantization.
_AVERAGING = ("AVERAGE_POOL_2D", "MEAN", "SUM", "RESIZE_BILINEAR", "ADD", "SUB", "MUL", "DIV")


def missing_converter(operator: Operator) -> UnsupportedModelError:
    if operator.is_custom and operator.name in _ACCELERATORS:
        return UnsupportedModelError(
            f"the file was compiled for {_ACCELERATORS[operator.name]}; use the model from before that compilation"
        )
    if operator.is_custom and operator.name.startswith("Flex"):
        return UnsupportedModelError(
            "it is a Flex operator, which needs TensorFlow; convert the model again without SELECT_TF_OPS"
        )
    kind = "custom" if operator.is_custom else "builtin"
    return UnsupportedModelError(
        f"this {kind} operator has no converter; add one with @tvm_tflite_ext.converter({operator.name!r})"
    )


def is_quantized_arithmetic(graph: Graph, operator: Operator) -> bool:
    """TVM's converters do this in float, which does not give LiteRT's numbers."""
    tensors = [graph.tensors[i] for i in (*operator.inputs, *operator.outputs) if i >= 0]
    fields = [t.quantization for t in tensors if t.quantization and t.type in dtypes.QUANTIZED]
    distinct = {(q.scales.tobytes(), q.zero_points.tobytes()) for q in fields}
    return len(distinct) > 1 or (bool(distinct) and operator.name in _AVERAGING)
