"""Rounding sizes up."""

from typing import overload

from tvm_tflite_ext.base.sizes import Size

# Every buffer starts on a cache line, which is also the widest vector that a kernel loads.
ALIGNMENT = 64


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Size, divisor: Size) -> Size: ...
def ceil_div(dividend: Size, divisor: Size) -> Size:
    """`divisor` is positive."""
    return (dividend + divisor - 1) // divisor


def power_of_two_from(number: int) -> int:
    """The least that is `number` or more. `number` is positive."""
    return 1 << (number - 1).bit_length()


def aligned(size: int) -> int:
    """`size` bytes, rounded up so that what follows them is aligned."""
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
