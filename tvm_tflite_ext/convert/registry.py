"""The table of converters."""

import functools
import importlib
import itertools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import tflite

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import (
    Error,
    UnsupportedModelError,
    is_out_of_memory,
    last_line,
    raise_internal,
)
from tvm_tflite_ext.convert import ops
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model import circle
from tvm_tflite_ext.model.graph import OMITTED, Operator

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])
# An exact number, or the least and the most, where None is no limit.
Count = int | tuple[int, int | None]

_FAMILIES_THAT_TAKE = {"resource": ("control",), "variant": ("control", "flex.lists")}


@dataclass(frozen=True)
class Converter:
    name: str
    function: Callable[[Builder, Node], Value | Sequence[Value]]
    inputs: Count
    outputs: Count
    types: Sequence[str] | None
    typed_input: int
    relay: bool
    is_ours: bool

    def takes(self, type_name: str) -> bool:
        """Whether it can use a handle or a list. Only their own operators and calls can."""
        family = self.function.__module__.removeprefix(f"{ops.__name__}.")
        return family in _FAMILIES_THAT_TAKE.get(type_name, ())

    def check_counts(self, operator: Operator) -> None:
        _check_count("input", self.inputs, len(operator.inputs))
        _check_count("output", self.outputs, len(operator.outputs))
        required, _ = _count_range(self.inputs)
        require(OMITTED not in operator.inputs[:required], "a required input is omitted")

    def run(self, builder: Builder, node: Node) -> list[Value]:
        """A value for each of the node's outputs. Whatever goes wrong is an `Error`."""
        self._check_types(node)
        try:
            with np.errstate(all="ignore"):
                returned = self.function(builder, node)
        except Exception as error:
            if isinstance(error, Error | Warning) or is_out_of_memory(error):
                raise
            if self.is_ours:
                raise_internal(error, f"the converter of {node.label}")
            raise UnsupportedModelError(f"its converter failed ({last_line(error)})") from error

        results = [returned] if isinstance(returned, Value) else returned
        if not isinstance(results, Sequence) or not all(isinstance(x, Value) for x in results):
            kind = type(returned).__name__
            raise UnsupportedModelError(
                f"its converter must return values from the builder, not {kind}"
            )
        wanted = len(node.outputs)
        if self.is_ours and results:
            # Outputs past those that ours give are scratch space of LiteRT's kernel.
            return list(itertools.islice(itertools.cycle(results), wanted))
        require(len(results) >= wanted, f"its converter gives {len(results)} of {wanted} outputs")
        for result, declared in zip(results, node.outputs, strict=False):
            if result.dtype != dtypes.held_as(declared.type):
                found = f"its converter gives {declared.name!r} as {result.dtype}"
                raise UnsupportedModelError(f"{found}, but the file declares {declared.type}")
        return list(results[:wanted])

    def _check_types(self, node: Node) -> None:
        for value in node.inputs:
            if self.is_ours and value.type in dtypes.NON_NUMERIC and not self.takes(value.type):
                raise DeclinedError(f"{value.name!r} is a {value.type} tensor, not numbers")
        if self.types is None:
            return
        value = node.input(self.typed_input)
        if value.type not in self.types:
            listed = ", ".join(self.types)
            raise DeclinedError(f"{value.name!r} is {value.type}; the supported types are {listed}")


def _count_range(count: Count) -> tuple[int, int | None]:
    return (count, count) if isinstance(count, int) else count


def _check_count(noun: str, count: Count, found: int) -> None:
    least, most = _count_range(count)
    if most is None:
        fits, wanted = least <= found, f"{least} or more {noun}s"
    elif least < most:
        fits, wanted = least <= found <= most, f"{least} to {most} {noun}s"
    else:
        fits, wanted = found == least, f"{least} {noun if least == 1 else noun + 's'}"
    require(fits, f"it takes {wanted}, but has {found}")


_OURS: dict[str, Converter] = {}
_USERS: dict[str, Converter] = {}


def converter(
    *names: str,
    inputs: Count = (0, None),
    outputs: Count = (0, None),
    types: Sequence[str] | None = None,
    typed_input: int = 0,
    relay: bool = True,
) -> Callable[[Function], Function]:
    """Register `function(builder, node)` for builtin or custom operators, in place of any other.

    `inputs` and `outputs` are counts, and `types` lists what input number `typed_input` may be.
    With `relay=False`, Relay's own converter is preferred.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('converter takes operator names: write @converter("MyOp")')

    def register(function: Function) -> Function:
        is_builtin = getattr(function, "__module__", "").startswith(f"{ops.__name__}.")
        for name in names:
            if is_builtin and name in _OURS:
                raise ValueError(f"{name} has two converters")
            entry = Converter(
                name, function, inputs, outputs, types, typed_input, relay, is_builtin
            )
            (_OURS if is_builtin else _USERS)[name] = entry
        return function

    return register


def remove_converter(name: str) -> None:
    """Undo `converter` for one operator."""
    _USERS.pop(name, None)


# Most builtin operators have one output.
builtin = functools.partial(converter, outputs=1)


@functools.cache
def our_converters() -> dict[str, Converter]:
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _OURS


def all_converters() -> dict[str, Converter]:
    return {**our_converters(), **_USERS}


def is_ours(name: str) -> bool:
    return name not in _USERS


def find(operator: Operator) -> Converter | None:
    if operator.name in _USERS:
        return _USERS[operator.name]
    is_tflites_name = hasattr(tflite.BuiltinOperator, operator.name)
    is_circles_name = operator.name in circle.OPERATOR_NAMES.values()
    borrowed_name = operator.is_custom and (is_tflites_name or is_circles_name)
    return None if borrowed_name else our_converters().get(operator.name)


def has_users_converters() -> bool:
    return bool(_USERS)
