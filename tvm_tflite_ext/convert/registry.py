"""The table of converters."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tflite

from tvm_tflite_ext.convert import ops
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Operator

Function = TypeVar("Function", bound=Callable[..., Any])
# An exact number, or the least and the most, where None is no limit.
Count = int | tuple[int, int | None]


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

    def check_counts(self, operator: Operator) -> None:
        for what, count, found in (
            ("input", self.inputs, operator.inputs),
            ("output", self.outputs, operator.outputs),
        ):
            least, most = (count, count) if isinstance(count, int) else count
            wanted = (
                str(least)
                if least == most
                else f"{least} or more"
                if most is None
                else f"{least} to {most}"
            )
            fits = least <= len(found) and (most is None or len(found) <= most)
            require(fits, f"it takes {wanted} {what}{'s' * (most != 1)}, but has {len(found)}")
        least = self.inputs if isinstance(self.inputs, int) else self.inputs[0]
        require(-1 not in operator.inputs[:least], "a required input is omitted")

    def check_type(self, node: Node) -> None:
        if (
            self.types is not None
            and (value := node.input(self.typed_input)).type not in self.types
        ):
            raise DeclinedError(
                f"{value.name!r} is {value.type}; the supported types are {', '.join(self.types)}"
            )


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
    """Register `function(builder, node)` for builtin or custom operators, in place of any earlier converter.

    `inputs` and `outputs` are counts, and `types` lists what input number `typed_input` may be.
    With `relay=False`, Relay's own converter is preferred.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('converter takes operator names: write @converter("MyOp")')

    def register(function: Function) -> Function:
        is_ours = getattr(function, "__module__", "").startswith(f"{ops.__name__}.")
        for name in names:
            if is_ours and name in _OURS:
                raise ValueError(f"{name} has two converters")
            entry = Converter(name, function, inputs, outputs, types, typed_input, relay, is_ours)
            (_OURS if is_ours else _USERS)[name] = entry
        return function

    return register


def remove_converter(name: str) -> None:
    """Undo `converter` for one operator."""
    _USERS.pop(name, None)


# The defaults that suit builtin operators: one output, and Relay keeps its own converter.
builtin = functools.partial(converter, outputs=1, relay=False)


@functools.cache
def our_converters() -> dict[str, Converter]:
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _OURS


def all_converters() -> dict[str, Converter]:
    return {**our_converters(), **_USERS}


def find(operator: Operator) -> Converter | None:
    if operator.name in _USERS:
        return _USERS[operator.name]
    borrowed_name = operator.is_custom and hasattr(tflite.BuiltinOperator, operator.name)
    return None if borrowed_name else our_converters().get(operator.name)
