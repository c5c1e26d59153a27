"""Dataclasses and named tuples as JSON values, and back by their type annotations.

A record is an object with its fields' names, and a tuple is a list. A size that varies is the list
of its terms.
"""

import dataclasses
import functools
import reprlib
import types
import typing
from collections.abc import Mapping
from typing import Any

from tvm_tflite_ext.base.sizes import Term, Varying

# What JSON may hold for each annotation. Python lets an int stand for a float.
_SCALARS: dict[object, tuple[type | tuple[type, ...], str]] = {
    int: (int, "whole number"),
    bool: (int, "truth value"),
    float: ((int, float), "number"),
    str: (str, "text"),
    types.NoneType: (types.NoneType, "null"),
}


def to_json(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Varying):
        return to_json(value.terms)
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return [to_json(item) for item in typing.cast(tuple[object, ...], value)]
    record: type = type(value)
    return {name: to_json(getattr(value, name)) for name in _field_types(record)}


def from_json(kind: Any, written: Any) -> Any:
    """Read a value of the type `kind`. Raises ValueError or TypeError if it is not one."""
    if kind in _SCALARS:
        allowed, noun = _SCALARS[kind]
        if not isinstance(written, allowed):
            raise ValueError(f"{reprlib.repr(written)} is no {noun}")
        return written
    if kind is Any:
        return tuple(from_json(Any, item) for item in written) if type(written) is list else written
    if kind is Varying:
        terms = from_json(tuple[Term, ...], written)
        if not any(term.factors for term in terms):
            raise ValueError("a size that varies has no symbol")
        return Varying(terms)
    if origin := typing.get_origin(kind):
        return _from_generic(origin, kind.__args__, written)
    fields = _field_types(kind)
    if not isinstance(written, dict) or written.keys() - fields.keys():
        raise ValueError(f"{reprlib.repr(written)} is no {kind.__name__}")
    return kind(**{name: from_json(fields[name], item) for name, item in written.items()})


def _from_generic(origin: Any, arguments: tuple[Any, ...], written: Any) -> Any:
    if origin in (types.UnionType, typing.Union):
        problems = []
        for member in arguments:
            try:
                return from_json(member, written)
            except (ValueError, TypeError) as problem:
                problems.append(str(problem))
        raise ValueError(", and ".join(problems))
    if origin is typing.Literal:
        if written not in arguments:
            raise ValueError(f"{written!r} is none of {arguments}")
        return written
    if origin is Mapping:
        key_type, item_type = arguments
        return {key_type(key): from_json(item_type, item) for key, item in written.items()}
    if not isinstance(written, list):
        raise ValueError(f"{reprlib.repr(written)} is no list")
    is_uniform = origin is list or arguments[-1] is ...
    if is_uniform and all(type(item) is arguments[0] for item in written):
        return origin(written)
    item_types = arguments[:1] * len(written) if is_uniform else arguments
    return origin(from_json(*pair) for pair in zip(item_types, written, strict=True))


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    annotations = typing.get_type_hints(record)
    if dataclasses.is_dataclass(record):
        return {field.name: annotations[field.name] for field in dataclasses.fields(record)}
    if not annotations:
        raise TypeError(f"JSON cannot hold a {record.__name__}")
    return annotations
