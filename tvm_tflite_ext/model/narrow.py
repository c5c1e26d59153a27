"""Constants of which several elements share a byte."""

import functools
import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.spilling import release_pages, spilled


class NarrowData:
    """The bytes `raw` of a `file`. They are unpacked on first use, which a cached model spares."""

    def __init__(self, file: Content, raw: Array, type_name: str, shape: FixedShape) -> None:
        self.file = file
        self.raw = raw
        self.type = type_name
        self.shape = shape

    @functools.cached_property
    def unpacked(self) -> Array:
        elements = unpack(self.raw, self.type, math.prod(self.shape))
        release_pages(self.file)
        return spilled(elements.reshape(self.shape))


def unpack(raw: Array, type_name: str, count: int) -> Array:
    bits = dtypes.SUB_BYTE_BITS[type_name]
    per_byte, spare_bits = 8 // bits, 8 - bits
    fields = np.empty(raw.size * per_byte, dtypes.held_as(type_name))
    for number in range(per_byte):
        # Move each field to the top of its byte, so that shifting back extends the sign.
        raised = raw << (spare_bits - number * bits)
        fields[number::per_byte] = raised.view(fields.dtype) >> spare_bits
    return fields[:count]
