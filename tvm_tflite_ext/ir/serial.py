"""Primitives as JSON, so that an IRModule can carry them in attributes."""

import dataclasses
import json
from typing import Any

from tvm_tflite_ext.ir import access, control, formula, primitives

ATTRIBUTE = "tflite_ext.primitive"
# How many of the function's arguments are the primitive's operands. Tables for its portable body follow them.
OPERANDS = "tflite_ext.operands"

_CLASSES = {
    name: value
    for module in (access, control, formula, primitives)
    for name, value in vars(module).items()
    if isinstance(value, type) and value.__module__ == module.__name__
}


def dumps(primitive: primitives.Primitive) -> str:
    return json.dumps(_encode(primitive), separators=(",", ":"))


def loads(text: str) -> primitives.Primitive:
    return _decode(json.loads(text))


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {
            type(value).__name__: [
                _encode(getattr(value, field.name)) for field in dataclasses.fields(value)
            ]
        }
    if isinstance(value, tuple):
        items = [_encode(item) for item in value]
        return items if type(value) is tuple else {type(value).__name__: items}
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        ((name, fields),) = value.items()
        return _CLASSES[name](*_decode(fields))
    return tuple(map(_decode, value)) if isinstance(value, list) else value
