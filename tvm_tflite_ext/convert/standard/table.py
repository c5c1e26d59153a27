"""What a standard operator is, and the table of all of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.value import Value

if TYPE_CHECKING:
    from tvm_tflite_ext.convert.builder import Builder

FLOAT32 = ("float32",)
ANY_NUMBER = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)


@dataclass(frozen=True)
class Standard:
    """`name` is the operator's path under `relax.op`, and `types` those on which Relax's is exact.

    `expand` takes a builder, then Relax's arguments, then Relax's attributes as keywords. It raises
    `DeclinedError` for a form that it does not know. If the operator `rounds`, TVM may differ
    from LiteRT in the last bit.
    """

    name: str
    expand: Callable[..., Value]
    types: Collection[str]
    rounds: bool

    def __call__(self, builder: Builder, *arguments: object, **attributes: object) -> Value:
        return builder.apply(self, arguments, attributes)


TABLE: dict[str, Standard] = {}


def standard(
    name: str, types: Collection[str] = FLOAT32, rounds: bool = True
) -> Callable[[Callable[..., Value]], Standard]:
    """Define a standard operator by its expansion."""

    def define(expand: Callable[..., Value]) -> Standard:
        TABLE[name] = Standard(name, expand, types, rounds)
        return TABLE[name]

    return define


def tensors_in(arguments: Sequence[object]) -> Iterator[Value]:
    """The arguments that are tensors, also those inside a tuple."""
    for argument in arguments:
        if isinstance(argument, Value):
            yield argument
        elif isinstance(argument, tuple):
            yield from tensors_in(argument)
