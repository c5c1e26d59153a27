"""CAST, BITCAST and the parts of complex numbers."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.elementwise.complex import COMPLEX, part
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, maximum, where

_TYPES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS, "bfloat16", "complex64", *dtypes.SUB_BYTE_BITS)


@builtin("CAST", inputs=1, types=_TYPES, relay=True)
def cast(builder: Builder, node: Node) -> Value:
    x, target = node.input(0), node.output.type
    if target not in _TYPES or (target in dtypes.SUB_BYTE_BITS and x.type != "float32"):
        raise UnsupportedModelError(
            f"there is no cast from {x.type} to {target}; go through float32 or another type"
        )
    if node.options:
        named = [dtypes.type_name(node.option(side)) for side in ("in_data_type", "out_data_type")]
        if named != [x.type, target]:
            node.warn(
                f"its options say {named[0]} to {named[1]}, but the tensors say {x.type} to {target}; "
                "the tensors count, so correct or drop the options"
            )
    if x.type == target:
        return x
    if _is_plain(x.type, target):
        return elementwise.astype(builder, x, dtype=target)
    real = builder.map(
        lambda e: convert(e, "float32" if target == "complex64" else target),
        part(builder, x, 0) if x.is_complex else x,
    )
    if target != "complex64":
        return real
    return builder.pad(
        builder.reshape(real, (*real.shape, 1)), (0,) * (real.rank + 1), (*[0] * real.rank, 1)
    )


def _is_plain(source: str, target: str) -> bool:
    """Whether LiteRT's cast is C's. It saturates floats, and reaches float16 through float32."""
    if source in dtypes.FLOATS:
        return target in ("float32", "float64") or (source, target) == ("float32", "float16")
    exact_types = ("bool", *dtypes.INTEGERS)
    return source in exact_types and target in (*exact_types, "float32", "float64")


def convert(x: Element, target: str) -> Element:
    if x.dtype == "bfloat16":
        x = (x.view("uint16").astype("uint32") << 16).view("float32")
    if x.dtype == "float16" or target in ("float16", "bfloat16"):
        x = x.astype("float32")
    if target == "bfloat16":
        bits = x.view("uint32")
        rounded = where(
            x.equals(x), bits + 0x7FFF + ((bits >> 16) & 1), (bits & 0x80000000) | 0x7FC00000
        )
        return (rounded >> 16).astype("uint16").view("bfloat16")
    if not dtypes.is_float(x.dtype) or dtypes.is_float(target) or target == "bool":
        return x.astype(target)
    low, high = dtypes.finite_range(target)
    below_top = x < float(high + 1)  # False for NaN, which gives the maximum too.
    return where(
        below_top, where(below_top, maximum(x, float(low)), 0).astype(dtypes.held_as(target)), high
    )


@builtin("BITCAST", inputs=1, types=(*dtypes.INTEGERS, *dtypes.FLOATS))
def bitcast(builder: Builder, node: Node) -> Value:
    x, target = node.input(0), node.output.type
    require(target in (*dtypes.INTEGERS, *dtypes.FLOATS), f"it cannot produce {target}")
    bits, target_bits = 8 * dtypes.item_size(x.dtype), 8 * dtypes.item_size(target)
    if bits == target_bits:
        return builder.map(lambda e: e.view(target), x)
    wide, narrow = max(bits, target_bits), min(bits, target_bits)
    shifts = builder.constant(positions(wide // narrow) * narrow, f"uint{wide}")
    if bits == wide:
        column = builder.reshape(x, (*x.shape, 1))
        return builder.map(
            lambda e, n: (e.view(n.dtype) >> n).astype(f"uint{narrow}").view(target), column, shifts
        )
    require(
        x.shape[-1:] == shifts.shape,
        f"{x.name!r} must end in an axis of {shifts.size}, but is {list(x.shape)}",
    )
    pieces = builder.map(lambda e, n: e.view(f"uint{narrow}").astype(n.dtype) << n, x, shifts)
    return builder.map(
        lambda e: e.view(target), builder.reduce("sum", pieces, [-1], keep_dims=False)
    )


@builtin("REAL", "IMAG", inputs=1, types=COMPLEX)
def complex_part(builder: Builder, node: Node) -> Value:
    return part(builder, node.input(0), int(node.name == "IMAG"))


@builtin("COMPLEX_ABS", inputs=1, types=COMPLEX)
def complex_abs(builder: Builder, node: Node) -> Value:
    def magnitude(*parts: Element) -> Element:
        a, b = (
            e.astype("float64") for e in parts
        )  # Squares of float32 numbers cannot overflow here.
        return (a * a + b * b).call("sqrt").astype(parts[0].dtype)

    return builder.map(magnitude, *(part(builder, node.input(0), which) for which in (0, 1)))
