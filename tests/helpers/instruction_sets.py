"""Running the kernels of any row of the instruction-set table on whatever CPU the tests meet."""

import functools

import pytest
from tvm import tirx

from tvm_tflite_ext.kernels.isa import table, x86
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.targets.presets import PRESETS
from tvm_tflite_ext.targets.target import resolve

_INSTRUCTION_SETS = dict.fromkeys(row.isa for row in table.TABLE)
# The first row of each instruction set.
ROWS = tuple(next(row for row in table.TABLE if row.isa == each) for each in _INSTRUCTION_SETS)
_WITHOUT_PRESET = {
    "scalar": "llvm -mtriple=armv7-linux-gnueabihf -mattr=-neon",
    "portable": "llvm -mtriple=riscv64-linux-gnu -mattr=+v",
}
_REAL_INSTRUCTION, _REAL_INTRINSIC = x86.instruction, v.intrinsic


def row_id(row):
    """Rows may share a name."""
    return f"{ROWS.index(row)}-{row.isa.name.replace(' ', '-')}"


def picked_for(target):
    checked = resolve(target)
    return table.pick(checked.architecture, checked.features)


@functools.cache
def _presets():
    return {picked_for(name): name for name in reversed(PRESETS) if not PRESETS[name].variants}


def target_of(row):
    """A target that picks the row's instruction set: for x86 one with just its features."""
    if row.architecture == "x86_64":
        return f"llvm -mtriple=x86_64-linux-gnu -mattr=+{',+'.join(sorted(row.features))}"
    return _WITHOUT_PRESET.get(row.isa.name) or _presets()[row.isa]


def use_on_host(row, monkeypatch):
    """Make the host get the row's kernels. Returns the target to compile for."""
    host = resolve("native")
    host_lanes = picked_for(host).lanes
    monkeypatch.setattr(table, "TABLE", [table.Row(host.architecture, set(), row.isa)])
    if row.isa.name in ("portable", "scalar", "Cortex-M"):
        return "native"
    if row.architecture != host.architecture:
        pytest.skip(f"this CPU is no {row.architecture}")
    if row.features <= host.features:
        return target_of(row)
    monkeypatch.setattr(x86, "instruction", functools.partial(_stand_in, host_lanes))
    if "avx512f" not in host.features:
        monkeypatch.setattr(v, "intrinsic", _intrinsic_without_avx512)
    return "native"


def _stand_in(host_lanes, name, dtype, *args):
    """An instruction for a CPU without it: from its definition, or by halves."""
    if name == "vpdpbusd":
        return _add_four_products(*args)
    if name == "vpdpwssd":
        return tirx.Add(args[0], _stand_in(host_lanes, "pmaddwd", dtype, *args[1:]))
    if name == "vpermi2b":
        return _permute_bytes(host_lanes, *args)
    if v.lanes_as(args[0], "int32") <= host_lanes:
        return _REAL_INSTRUCTION(name, dtype, *args)
    halves = zip(*(v.split(arg, v.lanes_of(arg) // 2) for arg in args), strict=True)
    return v.join([_stand_in(host_lanes, name, dtype, *half) for half in halves])


def _add_four_products(total, unsigned, signed):
    products = tirx.Mul(v.cast(unsigned, "int32"), v.cast(signed, "int32"))
    for first in range(4):
        total = tirx.Add(total, v.shuffle([products], range(first, v.lanes_of(products), 4)))
    return total


def _permute_bytes(host_lanes, first, indices, second):
    """The low seven bits of each index pick a byte of the two vectors."""
    column = tirx.BitwiseAnd(indices, v.like(indices, 0x0F))
    row_start = tirx.BitwiseAnd(indices, v.like(indices, 0x70))
    result = v.like(indices, 0)
    for number, row in enumerate(v.split(first, 16) + v.split(second, 16)):
        found = _stand_in(host_lanes, "pshufb", "int8", v.repeat_to(row, 64), column)
        result = tirx.Select(tirx.EQ(row_start, v.like(indices, 16 * number)), found, result)
    return result


def _multiply_add_downwards(*operands):
    a, b, addend = (v.cast(operand, "float64") for operand in operands)
    exact = tirx.Add(tirx.Mul(a, b), addend)
    # Clearing the bits that float32 lacks rounds towards zero, so a negative steps away first.
    spare_bits = (1 << 29) - 1
    bits = v.bits(exact, "int64")
    step = tirx.BitwiseAnd(tirx.RShift(bits, v.like(bits, 63)), v.like(bits, spare_bits))
    rounded = tirx.BitwiseAnd(tirx.Add(bits, step), v.like(bits, ~spare_bits))
    return v.cast(v.bits(rounded, "float64"), "float32")


def _floor(real):
    return v.cast(v.lanewise("llvm.floor", real), "int32")


def _intrinsic_without_avx512(name, dtype, lanes, *args):
    """Kernels mask no lane of these, and use each with one way of rounding."""
    match name.removeprefix("llvm.x86.avx512."):
        case "vfmadd.ps.512":
            return _multiply_add_downwards(*args[:3])
        case "mask.cvtps2dq.512":
            return _floor(args[0])
        case "rsqrt14.ps.512":
            return _rough_inverse_root(args[0])
        case "mask.reduce.ps.512":
            return _fraction(args[0])
        case "mask.scalef.ps.512":
            return _times_whole_power(*args[:2])
        case "mask.cvttps2dq.512":
            return v.join([x86._truncate(half) for half in v.split(args[0], 8)])
    return _REAL_INTRINSIC(name, dtype, lanes, *args)


def _rough_inverse_root(x):
    """With 14 bits after the leading one."""
    bits = v.bits(tirx.Div(v.like(x, 1), v.lanewise("llvm.sqrt", x)), "int32")
    return v.bits(tirx.BitwiseAnd(bits, v.like(bits, -(1 << 9))), "float32")


def _clamped(x, limit):
    """NaN stays."""
    return v.lanewise(
        "llvm.minimum", v.lanewise("llvm.maximum", x, v.like(x, -limit)), v.like(x, limit)
    )


def _fraction(x):
    """That of an infinity is zero."""
    finite = _clamped(x, 2.0**24)
    return tirx.Sub(finite, v.lanewise("llvm.floor", finite))


def _times_whole_power(x, exponent):
    whole = v.cast(v.lanewise("llvm.floor", _clamped(exponent, 300)), "float64")
    return v.cast(tirx.Mul(v.cast(x, "float64"), v.lanewise("llvm.exp2", whole)), "float32")
