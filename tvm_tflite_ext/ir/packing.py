"""How a kernel's weights lie in memory, in enough detail to make one packing from another.

A library for several CPUs stores each matrix once, and repacks it for the CPU that it meets.
schedule/packing.py defines the order, and emit/c/repack.h follows it.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Array

_INTEGERS = {"int8", "uint8", "int16"}


class Packing(NamedTuple):
    # The matrix is [group, channel, run, element]. Each run is filled up to whole units.
    groups: int
    channels: int
    runs: int
    length: int
    # As in `Dot` and `Panels`. The first three are powers of two.
    lanes: int
    depth: int
    parts: int
    columns: int
    # As in `Storage`.
    dtype: str
    per_item: int
    offset: int
    # What has come off each weight, but not off the filling.
    excess: int

    def can_be_made_from(self, source: "Packing") -> bool:
        types = source.dtype, self.dtype
        is_widened = types == ("float16", "float32")
        is_same_float = types in (("float16", "float16"), ("float32", "float32"))
        return is_widened or is_same_float or set(types) <= _INTEGERS


class Packed(NamedTuple):
    """Weights that are yet to be packed. `matrix` is equal for packings of the same weights."""

    matrix: Hashable
    packing: Packing
    make: Callable[[], Array]
