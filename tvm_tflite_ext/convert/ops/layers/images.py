"""Windows and layouts of images, as Relax's operators spell them."""

from collections.abc import Sequence

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError
from tvm_tflite_ext.convert.ops.layers.window import make_sweep, padding_after
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Sweep


def to_layout(builder: Builder, x: Value, layout: str, wanted: str) -> Value:
    """A layout names each axis by a letter, as in NHWC."""
    if sorted(layout) != sorted(wanted):
        raise DeclinedError(f"the layout {layout} is no permutation of {wanted}")
    return builder.transpose(x, [layout.index(letter) for letter in wanted])


def window_attributes(rows: Sweep, columns: Sweep) -> dict[str, tuple[int, ...]]:
    """The padding is that of the top, left, bottom and right."""
    return {
        "strides": (_stride(rows), _stride(columns)),
        "dilation": (rows.dilation, columns.dilation),
        "padding": (rows.before, columns.before, padding_after(rows), padding_after(columns)),
    }


def _stride(axis: Sweep) -> int:
    """A sweep of one window has no stride of its own. This one leaves no room for a second."""
    if axis.output > 1:
        return axis.stride
    return max(axis.before + axis.size - axis.reach + 1, 1)


def padded_sweeps(
    image: Value,
    taps: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
) -> tuple[Sweep, Sweep]:
    """The sweeps over an NHWC image that `window_attributes` describes."""

    def along(axis: int) -> Sweep:
        size, before, after = image.shape[1 + axis], padding[axis], padding[2 + axis]
        if min(before, after) < 0:
            raise DeclinedError("its padding is negative")
        reach = (taps[axis] - 1) * dilation[axis] + 1
        output = max((before + size + after - reach) // strides[axis] + 1, 0)
        return make_sweep(size, output, taps[axis], strides[axis], dilation[axis], before)

    return along(0), along(1)
