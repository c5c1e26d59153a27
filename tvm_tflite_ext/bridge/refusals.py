"""Why an operator cannot be converted at all."""

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.model.graph import Operator

_ACCELERATORS = {"edgetpu-custom-op": "an Edge TPU", "ethos-u": "an Ethos-U"}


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
