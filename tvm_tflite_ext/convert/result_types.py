"""The operators for which LiteRT overwrites the type that the file declares for a result.

Tools that edit a graph leave such stale types behind. Only the converters that read their result's
type are listed: any other gives a value of the right type, and that wins over the declared one.
"""

import dataclasses
from collections.abc import Sequence

from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Tensor

_LIKE_THEIR_INPUT = ("ADD", "DIV", "EXP", "PRELU", "SQUARED_DIFFERENCE", "SUB")


def as_computed(name: str, operands: Sequence[Value | None], result: Tensor) -> Tensor:
    """The declaration of an inner tensor, with the type that LiteRT gives it."""
    if name == "DEQUANTIZE":
        return dataclasses.replace(result, type="float32")
    if name in _LIKE_THEIR_INPUT and operands and operands[0] is not None:
        return dataclasses.replace(result, type=operands[0].type)
    return result
