"""When an entry of TVM's Relax table may convert an operator that ours declined.

The lists come from an audit of TVM 0.27's converters, and need another when TVM changes.
"""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert import registry
from tvm_tflite_ext.model.graph import OMITTED, Operator, Tensor

# Stands in for a size that is known only at run time. A slice that ends there ends with its axis.
UNKNOWN = 1 << 30

# These compute even where their input and output share their quantization.
_AVERAGING = ("AVERAGE_POOL_2D", "MEAN", "SUM", "RESIZE_BILINEAR", "ADD", "SUB", "MUL", "DIV")

# With a run-time shape, an entry that is not listed below builds on the file's sizes, ignores an
# option, or reads outside a tensor. The first group is also right on quantized tensors.
_MOVING = (
    "ARG_MAX", "ARG_MIN", "CONCATENATION", "DEQUANTIZE", "EXPAND_DIMS", "GATHER", "GATHER_ND",
    "MIRROR_PAD", "PACK", "PAD", "PADV2", "RANK", "RESHAPE", "REVERSE_V2", "SELECT_V2", "SHAPE",
    "SLICE", "SPLIT", "SQUEEZE", "STRIDED_SLICE", "TILE", "TOPK_V2", "TRANSPOSE", "UNPACK", "WHERE",
)  # fmt: skip
_COMPUTING = (
    "ABS", "ADD", "ADD_N", "ATAN2", "BITWISE_XOR", "BROADCAST_ARGS", "BROADCAST_TO", "CAST", "CEIL",
    "COS", "CUMSUM", "DIV", "ELU", "EQUAL", "EXP", "FAKE_QUANT", "FILL", "FLOOR", "FLOOR_DIV",
    "FLOOR_MOD", "FULLY_CONNECTED", "GELU", "GREATER", "GREATER_EQUAL", "HARD_SWISH",
    "L2_NORMALIZATION", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOG", "LOG_SOFTMAX", "LOGICAL_AND",
    "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC", "MAXIMUM", "MEAN", "MINIMUM", "MUL", "NEG",
    "NOT_EQUAL", "ONE_HOT", "POW", "RANGE", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN",
    "REDUCE_PROD", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT", "SIGN", "SIN",
    "SOFTMAX", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB", "SUM", "TANH", "ZEROS_LIKE",
)  # fmt: skip
# These are right only if the batch is their one run-time size.
_FOR_ANY_BATCH = (
    "AVERAGE_POOL_2D", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "L2_POOL_2D", "MAX_POOL_2D",
    "RESIZE_BILINEAR",
)  # fmt: skip


def is_right(operator: Operator, view: GraphView) -> bool:
    name, indices = operator.name, (*operator.inputs, *operator.outputs)
    tensors = [view.graph.tensors[index] for index in indices if index != OMITTED]
    quantizations = _distinct_quantizations(tensors)
    # TVM rescales in float, which does not give LiteRT's numbers.
    rescales = quantizations > 1 or (quantizations == 1 and name in _AVERAGING)
    if rescales or _has_another_kind(operator, view):
        return False

    run_time_shapes = [view.dynamic[index] for index in operator.inputs if index in view.dynamic]
    if not run_time_shapes or name in _MOVING:
        return True
    is_integer_mean = name == "MEAN" and not dtypes.is_float(tensors[0].type)
    if quantizations or is_integer_mean or _has_ignored_option(operator):
        return False
    if name in _FOR_ANY_BATCH:
        return not any(UNKNOWN in shape[1:] for shape in run_time_shapes)
    return name in _COMPUTING


def _distinct_quantizations(tensors: list[Tensor]) -> int:
    found = set()
    for tensor in tensors:
        fields = tensor.quantization
        if fields is not None and tensor.type in dtypes.QUANTIZED:
            found.add((fields.scales.tobytes(), fields.zero_points.tobytes()))
    return len(found)


def _kind(dtype: str) -> str:
    if dtypes.is_float(dtype):
        return "float"
    return "int" if "int" in dtype else dtype


def _has_another_kind(operator: Operator, view: GraphView) -> bool:
    """TVM takes bools for arithmetic and floats for logic, then fails with no operator's name."""
    ours = registry.find(operator)
    if ours is None or not ours.types:
        return False
    typed_input = view.graph.tensors[operator.inputs[ours.typed_input]]
    return _kind(typed_input.type) not in map(_kind, ours.types)


def _has_ignored_option(operator: Operator) -> bool:
    return operator.options.get("beta", 1) != 1 or bool(operator.options.get("approximate"))
