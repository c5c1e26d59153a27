"""The table of all standard operators."""

from collections.abc import Callable, Collection, Iterator, Sequence

from tvm_tflite_ext.convert.builder import ANY_NUMBER, Standard
from tvm_tflite_ext.convert.value import Value

__all__ = ["ANY_NUMBER", "FLOAT32", "TABLE", "Standard", "standard", "tensors_in"]

FLOAT32 = ("float32",)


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
