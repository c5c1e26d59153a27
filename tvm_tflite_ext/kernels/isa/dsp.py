"""The DSP extension of the Cortex-M4, M7 and M33, which has no vector registers."""

from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.base import Factors, Rescaling, RescalingForm
from tvm_tflite_ext.kernels.isa.bundles import each
from tvm_tflite_ext.kernels.isa.dsp_dots import DirectDot, StagedDot
from tvm_tflite_ext.kernels.isa.microcontroller import Microcontroller
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot
from tvm_tflite_ext.kernels.language import thumb
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr

# As a multiplier.
_HALF = 1 << 30
_SIGN_BIT = 31


@dataclass(frozen=True)
class Dsp(Microcontroller):
    def window_dots(self, input_type: str, pixels: int) -> list[WindowDot]:
        direct = DirectDot(input_type)
        return [direct] if pixels == 1 else [StagedDot(input_type), direct]

    def rescaling(self, factors: Factors) -> Rescaling | None:
        """A rounding high multiply, and a right shift whose last bit rounds."""
        multipliers, shifts, rectified, _ = factors
        is_zero = multipliers == 0
        if (multipliers[~is_zero] < _HALF).any():
            return None
        # SMMLAR gives x + x * fraction / 2**32, so the fraction is the multiplier less one.
        fractions = 2 * np.maximum(multipliers, _HALF).astype(np.int64) - (1 << 32)
        # A shift by 32 in all leaves zero.
        first_shifts = np.where(is_zero, _SIGN_BIT, np.maximum(-shifts - 1, 0))
        tables = [fractions, first_shifts]
        all_shrink = bool(shifts.max() < 0)
        if not all_shrink:
            tables += [shifts < 0, np.maximum(shifts, 0)]
        form = RescalingForm("by smmlar", len(tables), rectified, all_shrink)
        return Rescaling(form, [table.astype(np.int32) for table in tables])

    def rescale(self, code: Code, form: RescalingForm, sums: Expr, tables: Bundle) -> Expr:
        fraction, first_shift = tables[:2]
        last_shift = v.like(sums, 1)
        if not form.all_shrink:
            last_shift = code.let(tables[2])
            sums = tirx.LShift(sums, tables[3])
        sums = code.let(sums)
        product = thumb.instruction(code, "smmlar", sums, fraction, sums)
        if not form.rectified:
            # The shift rounds halves up, so negative numbers first lose one.
            sign = tirx.RShift(product, v.like(product, _SIGN_BIT))
            product = tirx.Sub(product, tirx.BitwiseAnd(sign, last_shift))
        return tirx.RShift(tirx.Add(tirx.RShift(product, first_shift), last_shift), last_shift)

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        is_word = v.type_of(args[0][0]) == "int32"
        if is_word and instruction.op == "saturate":
            zero, low, high = instruction.params
            if _spans_whole_bits(low, high):
                stored = each(code, lambda x: _saturate(x, low - zero, high - zero) + zero, args)
                return code.let_all(v.cast(x, instruction.dtype) for x in stored)
        if is_word and instruction.op == "clamp" and _spans_whole_bits(*instruction.params):
            return each(code, lambda x: _saturate(x, *instruction.params), args)
        return super().lower(code, instruction, args)


def _spans_whole_bits(low: int | None, high: int | None) -> bool:
    """Whether the range has as many values as some number of bits."""
    if low is None or high is None:
        return False
    return -_HALF < low < high < _HALF and (high - low + 1).bit_count() == 1


def _saturate(x: Expr, low: int, high: int) -> Expr:
    """A clamp to a range that `_spans_whole_bits`."""
    bits = v.like(x, (high - low).bit_length())
    if low == 0:
        return v.lanewise("llvm.arm.usat", x, bits)
    middle = (low + high + 1) // 2
    if middle:
        x = v.lanewise("llvm.sadd.sat", x, v.like(x, -middle))
    return v.lanewise("llvm.arm.ssat", x, bits) + middle
