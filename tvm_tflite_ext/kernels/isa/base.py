"""What kernels need from an instruction set, in its portable form."""

from __future__ import annotations

import functools
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.kernels.isa.bundles import each
from tvm_tflite_ext.kernels.isa.dot import FLOATS, SHORTS, WORDS, Dot
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

# `Isa.lanes` counts elements of this size.
LANE_BYTES = 4


class Factors(NamedTuple):
    """The operands of `composite.rescale` for each channel, and what is known about its sums."""

    multipliers: Array
    shifts: Array
    # Whether negative halves may round either way.
    rectified: bool = False
    # The lowest and the highest sum of each channel, as two rows. They may exceed int32.
    sum_ranges: Array | None = None


class RescalingForm(NamedTuple):
    """Which instructions rescale sums, and how many tables they read."""

    name: str
    tables: int
    # Whether negative halves may round either way.
    rectified: bool = False
    # Whether all channels shift to the right, and whether some shift to the left.
    all_shrink: bool = False
    some_grow: bool = False


class Turns(NamedTuple):
    """Vectors that go through a long formula side by side, each by one instruction in its turn.

    Left alone, LLVM saves registers by finishing one before it starts the next. The CPU cannot look
    that far ahead, and waits on each chain.
    """

    vectors: int
    # The class of their registers, as inline assembly names it.
    register: str


class Rescaling(NamedTuple):
    """A way to rescale int32 sums, each channel by its own factor."""

    form: RescalingForm
    # Of int32, with one element for each channel.
    tables: list[Array]
    # What has to come off each channel's sums first. Only `sum_ranges` allow any.
    offsets: Array | int = 0


@dataclass(frozen=True)
class Isa(Machine):
    """A machine with its instructions. These are the ones that LLVM can lower for any CPU.

    Kernels ask for the property that they depend on. They never compare instruction sets, since
    options such as `rounds_in_float` make copies that are not equal to the table's.
    """

    # The fastest first. The last for each type of sum takes any operands.
    dots: tuple[Dot, ...] = (FLOATS, SHORTS, WORDS)
    # Cycles for a load, beside `Dot.cost`.
    load_cost: float = 0.5
    # `--rounding fast`: rescale in float32, as XNNPACK does.
    rounds_in_float: bool = False
    # Whether loads widen and stores narrow, so that narrow vectors need not share a register.
    converts_in_memory: bool = False
    # Whether runs of bytes are best copied as words, by inline assembly.
    copies_by_words: bool = False
    # Whether moving lanes within and between vectors is about as cheap as adding them.
    shuffles_lanes: bool = True
    # Whether two or three instructions look a whole vector of bytes up in a table of 256.
    has_fast_tables: bool = False
    # Only in a copy from `for_long_maps`.
    turns: Turns | None = None

    @property
    def for_long_maps(self) -> Isa:
        """The form for a kernel that has all the registers for one long formula."""
        return self

    @property
    def spill_alignment(self) -> int | None:
        """What a kernel that may spill vectors aligns its frame to. That costs a register."""
        return None

    @property
    def for_scalars(self) -> Isa:
        """The set that computes one number at a time."""
        return SCALAR

    def lanes_for(self, item_size: int) -> int:
        """How many elements of that many bytes a register holds."""
        return max(self.lanes * LANE_BYTES // item_size, 1) if self.has_vectors else 1

    @property
    def lanes_at_once(self) -> int:
        """How many the CPU computes together. A wider vector takes it longer."""
        return self.lanes

    def fitting(self, channels: int) -> Isa:
        """A form with shorter vectors, where they suit so few channels better."""
        return self

    def estimates_roots(self, lanes: int) -> bool:
        """Whether `composite.inverse_root_estimate` is one instruction for such a vector."""
        return False

    def dots_for(self, sum_type: str) -> list[Dot]:
        """The rows of the table that give such sums, as wide as this machine's vectors."""
        lanes = self.lanes_for(dtypes.item_size(sum_type))
        dots = (dot for dot in self.dots if dot.sum_type == sum_type)
        return [replace(dot, lanes=lanes, registers=self.registers) for dot in dots]

    def float_dot(self, in_order: bool = False) -> Dot:
        """The form that is `in_order` rounds each product, and takes a register for it."""
        dot = self.dots_for("float32")[0]
        return replace(dot, in_order=True, temporaries=1) if in_order else dot

    @property
    def pair_dot(self) -> Dot | None:
        """The one that adds two products of int16 to each lane, if there is one."""
        for dot in self.dots_for("int32"):
            if (dot.input_type, dot.weight_type, dot.depth) == ("int16", "int16", 2):
                return dot
        return None

    def best_half_type(self, features: Set[str]) -> str | None:
        """The 16-bit type that it multiplies twice as fast as float32, given the CPU's features."""
        return "int16" if self.pair_dot else None

    def window_dots(self, input_type: str, pixels: int) -> list[WindowDot]:
        """For weights of one byte, and up to that many pixels. The last needs the least memory."""
        return []

    def rescaling(self, factors: Factors) -> Rescaling | None:
        """A short form of `composite.rescale`, if there is one for these factors."""
        return None

    def rescale(self, code: Code, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        """Writes a form that `rescaling` gave. It takes the channels' vector from each table."""
        raise TypeError(f"{self.name} cannot rescale {form.name}")

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        """A short form of a formula's instruction, or None to use its meaning."""
        if instruction.op == "multiply_add" and dtypes.is_float(instruction.dtype):
            return each(code, functools.partial(v.lanewise, "llvm.fmuladd"), args)
        if instruction.op == "clamp" and instruction.dtype in ("int16", "int32"):
            return [code.let(v.within(vector, *instruction.params)) for vector in args[0]]
        if instruction.op == "rescale" and v.lanes_of(args[0][0]) == self.lanes:
            return self._rescale_alike(code, args[0], *instruction.params)
        return None

    def add_product(self, total: Vector, a: Vector, b: Vector, in_order: bool) -> Vector:
        return v.add_product(total, a, b, in_order)

    def unmasked(self, code: Code, loaded: Bundle) -> Bundle:
        """Constants that a formula may choose, in a form whose load does not depend on that."""
        return loaded

    def guarded(self, body: tirx.Stmt) -> tirx.Stmt:
        """A kernel's statements, in a form that LLVM compiles correctly for this CPU."""
        return body

    def _rescale_alike(
        self, code: Code, bundle: Bundle, multiplier: int, shift: int
    ) -> Bundle | None:
        multipliers = np.full(self.lanes, multiplier, np.int32)
        shifts = np.full(self.lanes, shift, np.int32)
        rescaling = self.rescaling(Factors(multipliers, shifts))
        if rescaling is None:
            return None
        tables = code.let_all(map(v.const_vector, rescaling.tables))
        return [code.let(self.rescale(code, rescaling.form, sums, tables)) for sums in bundle]


PORTABLE = Isa()
SCALAR = Isa("scalar", lanes=1, registers=10)
