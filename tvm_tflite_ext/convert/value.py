"""A tensor, as converters see it."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, product
from tvm_tflite_ext.model.graph import Quantization

# What a builder keeps for a computed value: a Relax or Relay expression, or a program's buffer.
Handle: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Value:
    """A constant has `data`; any other value has `expr`, which only its builder reads."""

    shape: Shape
    dtype: str
    data: Array | None = field(default=None, repr=False)
    expr: Handle = field(default=None, repr=False)
    # The next four fields come from the file, so only a node's inputs have them.
    name: str = ""
    quantization: Quantization | None = None
    # The file's type, where it is not `dtype`: int4 is held as int8, complex64 as float32 pairs,
    # and a tensor list (a variant) as its stacked items.
    file_type: str | None = None
    # Whether the file stores it sparsely, for which LiteRT has other kernels. `data` is dense.
    is_sparse: bool = False
    # For a small tensor that is computed from sizes: what `known.py` can tell of each element.
    known: Array | None = field(default=None, repr=False)
    # For a large constant that DEQUANTIZE gave: its operand, which takes less memory.
    quantized: "Value | None" = field(default=None, repr=False)
    # For integers that were widened, and perhaps shifted: what a kernel takes in their place.
    centred: "Centred | None" = field(default=None, repr=False)
    # For floats that take long in the reference's order: what a quantizer can start from.
    estimate: "Estimate | None" = field(default=None, repr=False)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, numbers.Number):
            raise TypeError("a value is a whole tensor; compare its elements inside builder.map")
        return self is other

    @property
    def type(self) -> str:
        return self.file_type or self.dtype

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether its shape is the same in every run."""
        return are_fixed(self.shape)

    @property
    def fixed_shape(self) -> FixedShape:
        """The shape as plain numbers. Raises VaryingSizeError if a size varies."""
        return tuple(map(fixed, self.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.type.startswith("complex")

    @property
    def is_list(self) -> bool:
        return self.file_type == "variant"

    @property
    def file_shape(self) -> Shape:
        """The shape without the axis of two that holds a complex number's parts."""
        return self.shape[:-1] if self.is_complex else self.shape


class Centred(NamedTuple):
    """The numbers `stored - zero`."""

    stored: Value
    zero: int


class Estimate(NamedTuple):
    """Sums that differ from the reference's only by its rounding errors.

    The difference stays below `relative_error` of `partial_sum` plus the largest result.
    """

    rough: Value
    # A scalar: how large a sum gets on its way, even if its terms then cancel.
    partial_sum: Value
    relative_error: float
    # Gives `rough`, with the reference's own floats wherever a bool tensor is true.
    settled: Callable[[Value], Value]
