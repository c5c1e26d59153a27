"""Primitives as text, so that a module of TVM's can carry them in attributes."""

import json

from tvm_tflite_ext.ir import control, primitives
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.runtime.records import from_json, to_json

_PRIMITIVES = {
    name: value
    for module in (control, primitives)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, Primitive)
}


def dumps(primitive: Primitive) -> str:
    return json.dumps([type(primitive).__name__, to_json(primitive)], separators=(",", ":"))


def loads(text: str) -> Primitive:
    name, fields = json.loads(text)
    return from_json(_PRIMITIVES[name], fields)
