"""Rounding sizes up."""

# Every buffer starts on a cache line, which is also the widest vector that a kernel loads.
ALIGNMENT = 64


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def aligned(size: int) -> int:
    """`size` bytes, rounded up so that what follows them is aligned."""
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
