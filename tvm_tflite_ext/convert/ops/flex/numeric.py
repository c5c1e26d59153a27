"""Flex operators that compute on ordinary tensors."""

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import in_float32
from tvm_tflite_ext.convert.node import Node, integer, require, require_rank, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import joined
from tvm_tflite_ext.convert.ops.flex.attributes import Attributes
from tvm_tflite_ext.convert.ops.layers import images, pooling, window
from tvm_tflite_ext.convert.ops.reductions.fourier import inverse_real_transform
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import broadcast_shape
from tvm_tflite_ext.ir.primitives import Sweep

_PADDINGS = {"SAME": window.SAME, "VALID": window.VALID}


@builtin("FlexErf", inputs=1, types=("float32", "float16"))
def erf(builder: Builder, node: Node) -> Value:
    return builder.map(in_float32(lambda e: e.call("erf")), node.input(0))


@builtin("FlexComplex", inputs=2, types=("float32",))
def complex_from_parts(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    shape = broadcast_shape(builder, *(part.shape for part in node.inputs))
    return joined(builder, *(builder.broadcast_to(part, shape) for part in node.inputs))


@builtin("FlexIRFFT", inputs=2, types=("complex64",))
def irfft(builder: Builder, node: Node) -> Value:
    """A length above 4,096 must be a power of two."""
    x, length = node.input(0), integer(node.input(1))
    require(x.file_shape and length > 0, "it needs an axis, and a positive length")
    *batch, bins = x.file_shape
    spectra = builder.reshape(x, (product(batch), bins, 2))
    return builder.reshape(inverse_real_transform(builder, spectra, length), (*batch, length))


@builtin("FlexMaxPool3D", "FlexAvgPool3D", inputs=1, types=("float32",))
def pool_3d(builder: Builder, node: Node) -> Value:
    require_rank(node.input(0), 5)
    attributes = Attributes(node)
    layout = attributes.text("data_format") or "NDHWC"
    x = images.to_layout(builder, node.input(0), layout, "NDHWC")
    taps = _along_volume(attributes, "ksize", layout)
    strides = _along_volume(attributes, "strides", layout)
    padding = attributes.text("padding")
    require(padding in _PADDINGS, f"its padding must be SAME or VALID, not {padding!r}")
    depth, rows, columns = (
        pooling.without_dead_taps(window.sweep(builder, size, count, stride, 1, _PADDINGS[padding]))
        for size, count, stride in zip(x.shape[1:4], taps, strides, strict=True)
    )

    # A window is a box, so each plane is pooled first, and then the depth.
    kind = "max" if node.name == "FlexMaxPool3D" else "average"
    batch, planes, *plane_shape = x.shape
    flat = builder.reshape(x, (batch * planes, *plane_shape))
    flat = pooling.pool_floats(builder, kind, flat, rows, columns)
    pixels, channels = rows.output * columns.output, x.shape[4]
    stacked = builder.reshape(flat, (batch, planes, pixels, channels))
    pooled = pooling.pool_floats(builder, kind, stacked, depth, Sweep(pixels, pixels))
    volume = builder.reshape(pooled, (batch, depth.output, rows.output, columns.output, channels))
    return images.to_layout(builder, volume, "NDHWC", layout)


def _along_volume(attributes: Attributes, name: str, layout: str) -> list[int]:
    """The entries for the depth, the height and the width."""
    entries = attributes.integers(name)
    require(len(entries) == len(layout), f"its {name} must have five entries, but is {entries}")
    by_axis = dict(zip(layout, entries, strict=True))
    if by_axis["N"] != 1 or by_axis["C"] != 1:
        raise UnsupportedModelError(f"its {name} {entries} pools over the batch or the channels")
    return [by_axis[axis] for axis in "DHW"]
