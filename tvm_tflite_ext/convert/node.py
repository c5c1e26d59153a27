"""One operator, decoded for its converter, and the ways in which a converter refuses it."""

import math
import struct
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flatbuffers import flexbuffers

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Graph, Tensor

_LARGEST_OPTION_MAP = 1 << 16


class DeclinedError(UnsupportedModelError):
    """This converter does not handle this form, so TVM's own gets a try."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidModelError(message)


def require_same_type(*values: Value | Tensor) -> None:
    types = {value.type for value in values}
    facts = dict.fromkeys(f"{value.name!r} is {value.type}" for value in values)
    listed = " and ".join(facts)
    require(len(types) == 1, f"its tensors must have one type, but {listed}; CAST one")


def require_type(value: Value | None, *types: str) -> None:
    """An operand that is left out passes."""
    if value is not None:
        wanted = " or ".join(types)
        require(value.dtype in types, f"{value.name!r} must be {wanted}, but is {value.type}")


def require_rank(value: Value, *ranks: int) -> None:
    wanted = " or ".join(map(str, ranks))
    message = f"{value.name!r} must have rank {wanted}, but has shape {list(value.shape)}"
    require(value.rank in ranks, message)


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return axis % rank


def constant(value: Value) -> Array:
    if value.data is None:
        raise DeclinedError(f"{value.name!r} must be known at compile time; make it a constant")
    return value.data


def integers(value: Value) -> list[int]:
    message = f"{value.name!r} must hold integers, but is {value.type}"
    require(value.dtype in dtypes.INTEGERS, message)
    return constant(value).reshape(-1).tolist()


def integer(value: Value) -> int:
    message = f"{value.name!r} must hold one number, but has shape {list(value.shape)}"
    require(value.size == 1, message)
    return integers(value)[0]


@contextmanager
def flexbuffer_root(options: bytes, expected: str) -> Iterator[Any]:
    """The library checks nothing, and fails on damage in whichever way it happens to."""
    try:
        yield flexbuffers.GetRoot(options)
    except (LookupError, TypeError, ValueError, struct.error, RecursionError):
        raise InvalidModelError(f"its custom options are no FlexBuffers {expected}") from None


@dataclass(frozen=True)
class Node:
    """`outputs` are declarations: their types and quantization count, but not their shapes."""

    name: str
    index: int
    label: str
    operands: Sequence[Value | None]
    outputs: Sequence[Tensor]
    intermediates: Sequence[Tensor]
    options: Mapping[str, Any]
    custom_data: bytes
    strict: bool
    graphs: Sequence[Graph] = field(repr=False)
    # Converts a subgraph in place, from its input values to its output values.
    call_graph: Callable[[int, Sequence[Value]], list[Value]] = field(repr=False)
    # Stores a new value in the variable tensor that is the operand at a position.
    update: Callable[[int, Value], None] = field(repr=False)

    @property
    def inputs(self) -> list[Value]:
        """The operands that are present."""
        return [value for value in self.operands if value is not None]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def custom_options(self) -> Mapping[str, Any]:
        """`custom_data`, read as the FlexBuffers map that it usually is."""
        if not self.custom_data:
            return {}
        with flexbuffer_root(self.custom_data, "map") as root:
            if not root.IsMap or len(root.AsMap) > _LARGEST_OPTION_MAP:
                raise TypeError
            return root.Value

    def custom_number(self, name: str) -> float:
        """A number among the `custom_options`. LiteRT reads a missing one as zero."""
        number = self.custom_options.get(name) or 0
        is_number = isinstance(number, int | float) and math.isfinite(number)
        require(is_number, f"its option {name} must be a number")
        return number

    def input(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise InvalidModelError(f"input {position} is missing")
        return value

    def optional(self, position: int) -> Value | None:
        return self.operands[position] if position < len(self.operands) else None

    def option(self, name: str, default: Any = 0) -> Any:
        """A field of the builtin options. LiteRT reads every field of a missing table as zero."""
        return self.options.get(name, default)

    def warn(self, message: str) -> None:
        """Report an oddity that has a clear meaning: a warning, or an error in strict mode."""
        require(not self.strict, message)
        warnings.warn(f"{self.label}: {message}", stacklevel=2)
