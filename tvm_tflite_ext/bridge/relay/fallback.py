"""Where an entry of Relay's own table computes what LiteRT does, but for Relay's rounding."""

from tvm_tflite_ext.bridge import refusals
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.model.graph import Operator


def is_right(operator: Operator, view: GraphView) -> bool:
    return operator.name != "GELU" and not refusals.is_dynamic_range(operator, view)
