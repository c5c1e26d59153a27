"""Where an entry of Relay's own table computes what LiteRT does, but for Relay's rounding."""

from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.model.graph import OMITTED, Operator

# TVM 0.19 added this one, which knows neither `approximate` nor quantized tensors.
_NEVER = ("GELU",)
# Options that Relay does not read, each with the value that it takes for granted.
_ASSUMED_OPTIONS: dict[str, dict[str, float]] = {
    "FULLY_CONNECTED": {"weights_format": 0},
    "GATHER": {"batch_dims": 0},
    "SOFTMAX": {"beta": 1},
    "STRIDED_SLICE": {"offset": 0},
    "TRANSPOSE_CONV": {"fused_activation_function": 0},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {
        "fused_activation_function": scales.TANH,
        "time_major": 0,
        "diagonal_recurrent_tensors": 0,
    },
}
# Inputs that it does not read: an LSTM's peepholes, projection and layer normalization.
_IGNORED_INPUTS = {"UNIDIRECTIONAL_SEQUENCE_LSTM": (9, 10, 11, 16, 17, 20, 21, 22, 23)}
# These compute on stored values as if there were no scale or no zero point.
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_ONLY_UNQUANTIZED = (*_COMPARISONS, "BATCH_MATMUL", "ELU", "PRELU", "REDUCE_PROD", "SQUARE", "SUM")


def is_right(operator: Operator, view: GraphView) -> bool:
    name, inputs = operator.name, dict(enumerate(operator.inputs))
    if name in _NEVER:
        return False
    for option, assumed in _ASSUMED_OPTIONS.get(name, {}).items():
        if operator.options.get(option, assumed) != assumed:
            return False
    if any(inputs.get(position, OMITTED) != OMITTED for position in _IGNORED_INPUTS.get(name, ())):
        return False
    return name not in _ONLY_UNQUANTIZED or not scales.is_quantized(view.graph.tensors[inputs[0]])
