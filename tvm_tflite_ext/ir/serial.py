"""Primitives as JSON, so that an IRModule can carry them in attributes.

A tuple is a list. A dataclass or named tuple is `{class name: [its fields]}`.
"""

import dataclasses
import json
from typing import Any

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.ir import access, control, formula, primitives

_CLASSES = {
    name: value
    for module in (sizes, access, control, formula, primitives)
    for name, value in vars(module).items()
    if isinstance(value, type) and value.__module__ == module.__name__
}


def dumps(primitive: primitives.Primitive) -> str:
    return json.dumps(_encode(primitive), separators=(",", ":"))


def loads(text: str) -> primitives.Primitive:
    return _decode(json.loads(text))


def _encode(value: object) -> object:
    if type(value) is tuple:
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        fields = list(value)
    elif dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        return value
    return {type(value).__name__: [_encode(field) for field in fields]}


def _decode(value: object) -> Any:
    if isinstance(value, dict):
        ((name, fields),) = value.items()
        return _CLASSES[name](*_decode(fields))
    if isinstance(value, list):
        return tuple(map(_decode, value))
    return value
