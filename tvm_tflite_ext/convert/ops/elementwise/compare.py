"""Comparisons, logic and selection."""

import operator

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where

_RELATIONS = {
    "EQUAL": Element.equals,
    "NOT_EQUAL": lambda x, y: ~x.equals(y),
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}
_LOGIC = {"LOGICAL_AND": operator.and_, "LOGICAL_OR": operator.or_}


@builtin(*_RELATIONS, inputs=2, types=(*dtypes.FLOATS, *dtypes.INTEGERS, "bool"))
def compare(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    relation = _RELATIONS[node.name]
    if a.dtype == "bool":
        return builder.map(lambda x, y: relation(x.astype("int8"), y.astype("int8")), a, b)
    if not (scales.is_quantized(a) and scales.is_quantized(b)):
        return builder.map(scales.in_float32(relation), a, b)

    def comparable(x: Element, tensor: scales.Affine) -> Element:
        return scales.scale_by(tensor.center(x) << 8, tensor.scale)

    return builder.map(
        lambda x, y: relation(comparable(x, scales.affine(a)), comparable(y, scales.affine(b))),
        a,
        b,
    )


@builtin(*_LOGIC, inputs=2, types=("bool",))
def logical(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(_LOGIC[node.name], *node.inputs)


@builtin("LOGICAL_NOT", inputs=1, types=("bool",))
def logical_not(builder: Builder, node: Node) -> Value:
    return builder.map(operator.invert, node.input(0))


@builtin("SELECT", "SELECT_V2", inputs=3, types=("bool",), relay=True)
@each_part
def select(builder: Builder, node: Node) -> Value:
    condition, a, b = node.inputs
    require_same_type(a, b)
    if node.name == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = builder.reshape(condition, (-1, *[1] * (a.rank - 1)))
    return builder.map(where, condition, a, b)


@builtin("WHERE", inputs=1, relay=True)
def nonzero(builder: Builder, node: Node) -> Value:
    if (data := node.input(0).data) is None:
        raise DeclinedError(
            "the size of its output depends on the data; SELECT_V2 with a mask keeps shapes static"
        )
    return builder.constant(np.argwhere(data), "int64")
