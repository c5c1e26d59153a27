"""FULLY_CONNECTED with a `quant_spec`, a FlexBuffers map that names its arithmetic.

The known ones take 2-bit weights with a scale for each filter, and round each block of the float
input to 4 bits, with a power of two as its scale.
"""

import math
import struct
from typing import NamedTuple

from flatbuffers import flexbuffers

from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers import hybrid, integer
from tvm_tflite_ext.convert.ops.layers.layer import Layer
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where

# What each spec adds to a stored weight. One half centres the four values on zero.
_WEIGHT_OFFSETS = {"cint2_fp32_int4_e8m0_drq": 0.5, "int2_fp32_int4_e8m0_drq": 0.0}
_KEYS = ("act_dilation", "spec")
_MOST_KEYS = 64
_BLOCK = 32
_LOWEST, _HIGHEST = -8, 7
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class _Spec(NamedTuple):
    weight_offset: float
    # How many steps past the highest a block's largest magnitude may lie.
    dilation: float


def fully_connected(builder: Builder, node: Node, layer: Layer) -> Value:
    x, weights = node.input(0), node.input(1)
    spec = _read_spec(bytes(node.option("quant_spec")))
    types = (x.type, weights.type, node.output.type)
    require(types == ("float32", "int2", "float32"), "its quant_spec needs float32 and int2")
    require(layer.channels % _BLOCK == 0, f"its quant_spec needs a depth in blocks of {_BLOCK}")
    integer.require_symmetric(weights)
    factors, _ = scales.channel_scales(weights, 0)

    def real(product: Element, total: Element, step: Element) -> Element:
        centred = product.astype("float32") + total.astype("float32") * spec.weight_offset
        return (centred * step).astype("float64")

    count = layer.channels // _BLOCK
    split = builder.reshape(x, (layer.batch, count, _BLOCK))
    largest = builder.reduce("max", builder.map(abs, split), [2])
    steps = builder.map(lambda e: _step(e / (e.like(_HIGHEST) + spec.dilation)), largest)
    stored = builder.map(_quantize, split, steps)
    by_block = builder.transpose(builder.reshape(weights, (layer.filters, count, -1)), (1, 0, 2))
    # Each block is one group of a grouped layer.
    grouped = Layer.dense(layer.batch, layer.channels, count * layer.filters, groups=count)
    products = grouped.accumulate(builder, stored, by_block)
    products = builder.reshape(products, (layer.batch, count, layer.filters))
    totals = builder.reduce("sum", builder.map(lambda e: e.astype("int32"), stored), [-1])
    terms = builder.map(real, products, totals, steps)
    sums = builder.reduce("sum", terms, [1], keep_dims=False)
    weight_scales = builder.constant(factors, "float64")
    sums = builder.map(lambda total, scale: (total * scale).astype("float32"), sums, weight_scales)
    return hybrid.finish(builder, node, sums, node.optional(2))


def _step(least: Element) -> Element:
    """2 ** ceil(log2(least)), where the logarithm is rounded to float32 first.

    That rounding can pull a number just above a power of two down onto it. Only there does the
    logarithm's fraction matter, and there it is linear in the mantissa.
    """
    bits = where(least > 0, least, 1).view("int32")
    biased_exponent = bits >> _MANTISSA_BITS
    mantissa = (bits & ((1 << _MANTISSA_BITS) - 1)).astype("float32")
    whole = (biased_exponent - _EXPONENT_BIAS).astype("float32")
    logarithm = whole + mantissa * (2.0**-_MANTISSA_BITS / math.log(2))
    rounded_up = where(logarithm > whole, biased_exponent + 1, biased_exponent)
    return (rounded_up.clamp(1, 2 * _EXPONENT_BIAS) << _MANTISSA_BITS).view("float32")


def _quantize(e: Element, step: Element) -> Element:
    """Halves go to the even neighbour."""
    return (e / step).call("rint").clamp(_LOWEST, _HIGHEST).astype("int32").astype("int8")


def _read_spec(content: bytes) -> _Spec:
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        require(len(entries) <= _MOST_KEYS, "its quant_spec has too many entries")
        keys = [key.AsKey for key in entries.Keys]
        name = entries["spec"].AsString
        if name not in _WEIGHT_OFFSETS:
            raise UnsupportedModelError(f"its quant_spec names the unknown arithmetic {name!r}")
        dilation = entries["act_dilation"].AsFloat
    except (KeyError, IndexError, TypeError, ValueError, struct.error):
        message = "its quant_spec must be a FlexBuffers map with `spec` and `act_dilation`"
        raise InvalidModelError(message) from None
    if unknown := [key for key in keys if key not in _KEYS]:
        raise UnsupportedModelError(f"its quant_spec has the unknown entry {unknown[0]!r}")
    is_sound = math.isfinite(dilation) and dilation >= 0
    require(is_sound, f"its act_dilation must be finite and not negative, but is {dilation}")
    return _Spec(_WEIGHT_OFFSETS[name], dilation)
