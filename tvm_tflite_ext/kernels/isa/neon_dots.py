"""NEON's dot products."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.isa.bundles import each
from tvm_tflite_ext.kernels.isa.dot import Dot, Sums
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector


@dataclass(frozen=True)
class WideningDot(Dot):
    """Bytes multiply to 16 bits, and neighbouring products are added into the sums in pairs.

    So a unit of four bytes is taken as two parts of two.
    """

    is_64_bit: bool = True
    # Two products fit in 16 bits together unless both are -128 * -128.
    products_fit: bool = True
    weight_parts: ClassVar[int] = 2
    is_lanewise: ClassVar[bool] = False

    def takes(self, weights: Array | None, run: int) -> bool:
        if not self.products_fit or weights is None:
            return not self.products_fit
        # The products that are added in 16 bits lie two weights apart.
        is_lowest = weights == -128
        return not (is_lowest[..., 2:] & is_lowest[..., :-2]).any()

    def step(self, code: Code, sums: Sums, inputs: Bundle, unit: int, weights: Bundle) -> Sums:
        wide_weights = [self._widened(code, v.split(column, 8)) for column in weights]
        updated = []
        for row, loaded in zip(sums, inputs, strict=True):
            pairs = [v.part(v.bits(loaded, "int16"), 2 * unit + part, 1) for part in (0, 1)]
            spread = self._widened(code, [v.bits(v.splat(pair, 4), "int8") for pair in pairs])
            columns = zip(row, wide_weights, strict=True)
            updated.append([code.let(self._add(total, spread, parts)) for total, parts in columns])
        return updated

    @staticmethod
    def _widened(code: Code, parts: Bundle) -> Bundle:
        return code.let_all(v.cast(part, "int16") for part in parts)

    def _add(self, total: Vector, inputs: Bundle, weights: Bundle) -> Vector:
        first, second = map(tirx.Mul, inputs, weights)
        if self.products_fit:
            return self._add_pairs(total, tirx.Add(first, second))
        return self._add_pairs(self._add_pairs(total, first), second)

    def _add_pairs(self, total: Vector, products: Vector) -> Vector:
        if self.is_64_bit:
            return tirx.Add(total, v.intrinsic("llvm.aarch64.neon.saddlp", "int32", 4, products))
        return v.lanewise("llvm.arm.neon.vpadals", total, products)


class SignedDot(Dot):
    """`sdot` adds four products to each lane."""

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        # Only the last operand can be taken from a lane.
        return v.lanewise("llvm.aarch64.neon.sdot", total, weights, inputs)


class MatrixDot(Dot):
    """`smmla` multiplies two rows by two channels, eight bytes deep.

    So of a pair of rows, the first holds channels 0 and 1 of both, and the second 2 and 3.
    """

    row_multiple: ClassVar[int] = 2
    is_lanewise: ClassVar[bool] = False

    def takes(self, weights: Array | None, run: int) -> bool:
        return run >= 2 * self.depth

    def step(self, code: Code, sums: Sums, inputs: Bundle, unit: int, weights: Bundle) -> Sums:
        updated = []
        for first in range(0, len(sums), 2):
            units = [v.part(loaded, 8 * unit, 8) for loaded in inputs[first : first + 2]]
            two_rows = code.let(v.join(units))
            for half in (0, 1):
                row = []
                for total, column in zip(sums[first + half], weights, strict=True):
                    two_channels = v.part(column, 16 * half, 16)
                    total = v.lanewise("llvm.aarch64.neon.smmla", total, two_rows, two_channels)
                    row.append(code.let(total))
                updated.append(row)
        return updated

    def exchange(self, code: Code, sums: Sums) -> Sums:
        exchanged = []
        for first in range(0, len(sums), 2):
            pair = sums[first : first + 2]
            exchanged.append(each(code, _low_halves, pair))
            exchanged.append(each(code, _high_halves, pair))
        return exchanged


class HalfDot(Dot):
    """Its sums are float16 too, so they must soon be added to wider ones."""

    most_units: ClassVar[int | None] = 32


def _low_halves(a: Vector, b: Vector) -> Vector:
    return v.shuffle([a, b], (0, 1, 4, 5))


def _high_halves(a: Vector, b: Vector) -> Vector:
    return v.shuffle([a, b], (2, 3, 6, 7))


_BYTES = ("int8", "int8", "int32")
FMLA = Dot("fmla", "float32", "float32", "float32", units_per_load=4, side_by_side=2)
HALF_FMLA = HalfDot("fmla", "float16", "float16", "float16", units_per_load=8)
SMLAL = Dot("smlal", "int16", "int16", "int32", units_per_load=4, cost=1, side_by_side=2)
SDOT = SignedDot("sdot", *_BYTES, depth=4, units_per_load=4, side_by_side=2)
SMMLA = MatrixDot("smmla", *_BYTES, depth=8, units_per_load=2, temporaries=4)
SADALP = WideningDot("smlal and sadalp", *_BYTES, depth=4, units_per_load=4, temporaries=4, cost=2)
SADALP_APART = replace(SADALP, name="smull and sadalp", products_fit=False)
# ARMv7 takes an operand from the lanes of half a register only.
VMLA = Dot("vmla", "float32", "float32", "float32", units_per_load=2)
VPADAL = replace(SADALP, name="vmlal and vpadal", units_per_load=2, temporaries=2, is_64_bit=False)
VPADAL_APART = replace(VPADAL, name="vmull and vpadal", products_fit=False)
