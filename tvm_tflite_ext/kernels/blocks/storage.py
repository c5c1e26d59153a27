"""Weights at their stored width, and their way from there into a register.

A vector of weights below 8 bits is cut into two or four equal slices, and each byte holds one
weight of every slice. So a load is repeated across the register, and each copy shifted and masked.
"""

from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Vector

BYTE_BITS = 8


@dataclass(frozen=True)
class Storage:
    dtype: str
    # How many weights share an element.
    per_item: int = 1
    # What is added to each so that none is negative, and comes off again in `decode`.
    offset: int = 0

    @staticmethod
    def of_integers(bits: int, vector_size: int) -> "Storage":
        """As narrow as whole bytes for a vector allow."""
        while vector_size * bits % BYTE_BITS:
            bits *= 2
        if bits == BYTE_BITS:
            return Storage("int8")
        return Storage("uint8", BYTE_BITS // bits, 1 << (bits - 1))

    @property
    def bits(self) -> int:
        return dtypes.item_size(self.dtype) * BYTE_BITS // self.per_item

    @property
    def _shifts(self) -> range:
        """Of each slice."""
        return range(0, BYTE_BITS, self.bits)

    def encode(self, weights: Array, vector_size: int) -> Array:
        """Flat weights, as one vector after another."""
        stored = weights.astype(self.dtype, copy=bool(self.offset))
        if self.offset:
            stored += self.offset
        if self.per_item == 1:
            return stored
        slices = stored.reshape(-1, self.per_item, vector_size // self.per_item)
        packed = slices[:, 0].copy()
        for number in range(1, self.per_item):
            packed |= slices[:, number] << self._shifts[number]
        return packed.reshape(-1)

    def decode(self, stored: Vector, dtype: str) -> Vector:
        """One vector of weights."""
        if self.per_item == 1:
            return v.cast(stored, dtype)
        # x86 has no shifts of single bytes.
        word = next(f"uint{8 * size}" for size in (4, 2, 1) if v.lanes_of(stored) % size == 0)
        words = v.bits(stored, word)
        shifts = np.repeat(self._shifts, v.lanes_of(words)).astype(word)
        shifted = tirx.RShift(v.repeat_to(words, len(shifts)), v.const_vector(shifts))
        fields = v.bits(shifted, "int8")
        fields = tirx.BitwiseAnd(fields, v.like(fields, (1 << self.bits) - 1))
        if self.offset:
            fields = tirx.Sub(fields, v.like(fields, self.offset))
        return v.cast(fields, dtype)


def converted(vector: Vector, dtype: str, offset: int) -> Vector:
    """The numbers plus `offset`, in a wider type or the other type of byte, if not yet in it."""
    if v.element_of(vector) == dtype:
        return vector
    if dtype in dtypes.BYTES:
        unsigned = v.bits(vector, "uint8")
        return v.bits(tirx.BitwiseXor(unsigned, v.like(unsigned, abs(offset))), dtype)
    wide = v.cast(vector, dtype)
    return tirx.Add(wide, v.like(wide, offset)) if offset else wide
