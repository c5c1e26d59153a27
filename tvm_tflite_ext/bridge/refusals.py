"""Why an operator cannot be converted, in words for the user."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import Error, InvalidModelError, UnsupportedModelError, last_line
from tvm_tflite_ext.bridge.views import GraphView, tvm_can_read
from tvm_tflite_ext.convert.node import DeclinedError, require
from tvm_tflite_ext.model.graph import OMITTED, Operator, Tensor

_ACCELERATORS = {"edgetpu-custom-op": "an Edge TPU", "ethos-u": "an Ethos-U"}
# What TVM raises when it has something to tell a user. Its other errors describe its own code.
_TVMS_REFUSALS = ("OpNotImplemented", "OpAttributeInvalid", "OpAttributeUnImplemented")
_PAIRWISE = (
    "ADD", "ADD_N", "AND", "ATAN2", "BITWISE_XOR", "COMPARE", "DIV", "DIVIDE", "EQUAL", "FLOOR_DIV",
    "FLOOR_MOD", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_OR",
    "MAXIMUM", "MINIMUM", "MUL", "MULTIPLY", "NOT_EQUAL", "OR", "POW", "POWER", "REMAINDER",
    "RIGHT_SHIFT", "SHIFT_LEFT", "SQUARED_DIFFERENCE", "SUB", "SUBTRACT",
)  # fmt: skip
_STABLEHLO_ARITHMETIC = [
    f"STABLEHLO_{name}" for name in ("ADD", "DIVIDE", "MULTIPLY", "POWER", "REMAINDER", "SUBTRACT")
]


def labelled(error: Error, label: str) -> Error:
    """The error as a line of the model's report."""
    kind = InvalidModelError if isinstance(error, InvalidModelError) else UnsupportedModelError
    problem = kind(f"{label}: {error}")
    problem.__cause__ = error.__cause__
    return problem


def missing_converter(operator: Operator) -> Error:
    name = operator.name
    if operator.is_custom and name in _ACCELERATORS:
        cause = f"the file was compiled for {_ACCELERATORS[name]}"
        remedy = "use the model from before that compilation"
    elif operator.is_custom and name.startswith("Flex"):
        cause = f"TensorFlow's operator {name.removeprefix('Flex')!r} has no converter"
        rewrite = "write that step of the model with other operations, or move it out of the model"
        remedy = f"{rewrite}, or add a converter with @tvm_tflite_ext.converter({name!r})"
    else:
        cause = f"this {'custom' if operator.is_custom else 'builtin'} operator has no converter"
        remedy = f"add one with @tvm_tflite_ext.converter({name!r})"
    return UnsupportedModelError(f"{cause}; {remedy}")


def after_fallback(declined: DeclinedError, error: Error) -> Error:
    """Our converter declined, and TVM's did no better. Only a fault of the model is news."""
    if isinstance(error, InvalidModelError):
        return UnsupportedModelError(f"{declined} ({error})")
    return UnsupportedModelError(str(declined))


def handler_failed(error: Exception, operator: Operator, view: GraphView, is_tvms: bool) -> Error:
    if not is_tvms:
        return UnsupportedModelError(f"its entry in TVM's table failed: {last_line(error)}")
    if type(error).__name__ in _TVMS_REFUSALS:
        reason = last_line(error).partition(": ")[2]
        return UnsupportedModelError(f"TVM's converter refuses it: {reason}")
    operands = [view.values.get(i, view.graph.tensors[i]) for i in operator.inputs if i != OMITTED]
    listed = ", ".join(f"{operand.type} {list(operand.shape)}" for operand in operands)
    return UnsupportedModelError(f"TVM's converter cannot take its options or operands ({listed})")


def _is_quantized(tensor: Tensor) -> bool:
    is_integer = tensor.type in (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS)
    return is_integer and tensor.quantization is not None


def _is_dynamic_range(operator: Operator, view: GraphView) -> bool:
    """Whether it computes floats from floats and narrow weights."""
    declared = view.graph.tensors
    inputs = [declared[index].type for index in operator.inputs if index != OMITTED]
    outputs = [declared[index].type for index in operator.outputs]
    has_narrow_weights = any(name in (*dtypes.BYTES, *dtypes.SUB_BYTE_BITS) for name in inputs[1:])
    takes_floats, gives_floats = (any(map(dtypes.is_float, side)) for side in (inputs, outputs))
    return has_narrow_weights and takes_floats and gives_floats


def check_for_tvm(operator: Operator, view: GraphView) -> None:
    """Refuse what TVM's own converters take, but would get wrong."""
    declared = view.graph.tensors
    if _is_dynamic_range(operator, view):
        raise UnsupportedModelError("TVM's converter has no dynamic-range arithmetic")
    if operator.options.get("quant_spec"):
        raise UnsupportedModelError("TVM's converter does not know its quant_spec")
    for tensor in (declared[index] for index in operator.tensors):
        if tensor.quantization and _is_quantized(tensor) and not tvm_can_read(tensor.quantization):
            raise UnsupportedModelError(
                f"TVM's converter cannot read the quantization of {tensor.name!r}"
            )
    # Relax accepts some pairs of types, then gives their result one type and computes another.
    if operator.name.removeprefix("STABLEHLO_") in _PAIRWISE:
        operands = [view.values.get(i, declared[i]) for i in operator.inputs if i != OMITTED]
        types = list(dict.fromkeys(operand.type for operand in operands))
        require(len(types) <= 1, f"its operands must have one type, but are {' and '.join(types)}")
        if types == ["bool"] and operator.name in _STABLEHLO_ARITHMETIC:
            raise UnsupportedModelError("TVM's converter has no arithmetic on bools")
