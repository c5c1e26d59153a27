"""Rescaling sums in integers where LiteRT multiplies by a float64, which a small CPU emulates.

The scale becomes a multiplier of one or more limbs. Both forms only ever rise with the sum, so they
are equal everywhere if they are on both sides of each step of the output. That is checked for every
scale, and a map that fails the check stays as it is.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.patterns import matches
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses

_WORD_BITS = 32
_DOUBLE_BITS = 53
# Up to here, a float64 quotient is well within one of the sum at which the output steps.
_LARGEST_SUM = 1 << 46
_PRODUCT = ("mul", ("cast", "total"), "scale")
_RESCALINGS = (
    ("saturate", ("round_to_int", _PRODUCT)),
    ("saturate", ("round_to_int", ("clamp", _PRODUCT))),
)


class _Form(NamedTuple):
    """How sums are multiplied, which all scales of a map share."""

    # Sums are clamped to this magnitude, if they have to be, and then shifted left.
    reach: int | None
    growth: int
    is_word: bool
    limb_bits: int
    limbs: int

    def steps(self, total: Element, shift: Element, *limbs: Element) -> Element:
        """The rounded product. The lowest limb comes first."""
        if self.reach is not None:
            total = total.clamp(-self.reach, self.reach)
        if self.is_word:
            total = total.astype("int32")
        if self.growth:
            total <<= self.growth
        product, *higher = (total.astype("int64") * limb.astype("int64") for limb in limbs)
        for part in higher:
            product = (product >> self.limb_bits) + part
        halves = (product >> _WORD_BITS).astype("int32") >> shift
        return (halves + 1) >> 1

    def candidates(self, scale: float) -> Iterator[list[int]]:
        """Operands for `steps` that may be exact for the scale."""
        if not scale:
            yield [0] * (1 + self.limbs)
            return
        _, exponent = math.frexp(scale)
        shift = min(self.limb_bits - exponent + self.growth - (_WORD_BITS + 1), _WORD_BITS - 1)
        point = shift + _WORD_BITS + 1 + self.limb_bits * (self.limbs - 1) - self.growth
        below = math.floor(Fraction(scale) * 2**point)
        # Halves round away from zero under a multiplier that is a little too large. So do the
        # products that only float64's own rounding makes halves.
        for multiplier in (below + 1, below, below + 1 + (below >> _DOUBLE_BITS)):
            starts = range(0, self.limbs * self.limb_bits, self.limb_bits)
            yield [shift, *((multiplier >> start) % (1 << self.limb_bits) for start in starts)]


def rescale_in_integers(uses: Uses, step: Step) -> None:
    function = step.primitive
    if not isinstance(function, Map) or (scales := _scales_of(step, function.formula)) is None:
        return
    distinct, positions = np.unique(scales.reshape(-1), return_inverse=True)
    for form in _forms(function.formula, distinct):
        rows = _exact_operands(function.formula, form, distinct)
        if rows is not None:
            tables = [column[positions].reshape(scales.shape) for column in rows.T]
            uses.replace(step, _integer_step(step, function, form, tables))
            return


def _scales_of(step: Step, formula: Formula) -> Array | None:
    """Those of a map that scales its first operand in float64, rounds it and saturates."""
    found = next((each for pattern in _RESCALINGS for each in matches(formula, pattern)), None)
    if found is None or formula.dtype not in dtypes.QUANTIZED:
        return None
    total, scale = formula.instructions[found["total"]], formula.instructions[found["scale"]]
    is_sum = total.op == "input" and total.params == (0,) and total.dtype in dtypes.INDICES
    if not is_sum or scale.dtype != "float64":
        return None
    scales: Array | None = None
    if scale.op == "literal" and len(step.operands) == 1:
        scales = np.array(scale.params[0])
    elif (scale.op, scale.params) == ("input", (1,)) and len(step.operands) == 2:
        scales = step.operands[1].data
    are_sound = scales is not None and (np.isfinite(scales) & (scales >= 0)).all()
    return scales if are_sound else None


def _most_steps(formula: Formula) -> int:
    """From the zero point to the further end of the output."""
    zero, low, high = formula.instructions[-1].params
    return max(abs(high - zero), abs(low - zero))


def _forms(formula: Formula, scales: Array) -> Iterator[_Form]:
    """The cheapest first."""
    smallest = scales[scales > 0].min(initial=1)
    _, exponent = math.frexp(scales.max())
    is_word = formula.input_types[0] == "int32"
    # The high word of a product has to keep a bit for rounding.
    growth = max(exponent + 2, 0)
    reach, limb_bits = None, _WORD_BITS - 1
    if growth or not is_word:
        reach = math.ceil(min((_most_steps(formula) + 1) / smallest, _LARGEST_SUM))
        is_word = reach << growth < 1 << limb_bits
    if reach is not None and not is_word:
        limb_bits = min(2 * limb_bits - reach.bit_length(), limb_bits)
        if reach == _LARGEST_SUM or exponent + _WORD_BITS + 1 > limb_bits:
            return
    for limbs in range(1, _DOUBLE_BITS // limb_bits + 2):
        yield _Form(reach, growth, is_word, limb_bits, limbs)


def _exact_operands(real: Formula, form: _Form, scales: Array) -> Array | None:
    """A row of int32 for each scale."""
    types = [real.input_types[0], *["int32"] * (1 + form.limbs)]
    integer = Formula.trace(lambda *operands: _stored(real, form.steps(*operands)), types)
    rows = []
    for scale in scales.tolist():
        sums = _deciding_sums(real, scale)
        wanted = evaluate(real, sums, np.array(scale))
        for candidate in form.candidates(scale):
            operands = [np.array(number, np.int32) for number in candidate]
            if np.array_equal(evaluate(integer, sums, *operands), wanted):
                rows.append(candidate)
                break
        else:
            return None
    return np.array(rows, np.int32)


def _deciding_sums(formula: Formula, scale: float) -> Array:
    """Those on both sides of each step of the output, and the ends of their type."""
    dtype = formula.input_types[0]
    lowest, highest = dtypes.finite_range(dtype)
    halves = np.arange(_most_steps(formula)) + 0.5
    with np.errstate(all="ignore"):
        nearest = np.rint(halves / scale).clip(0, _LARGEST_SUM).astype(np.int64)
    around = np.concatenate([nearest - 1, nearest, nearest + 1])
    sums = np.concatenate([around, -around, [lowest, highest]])
    return sums.clip(lowest, highest).astype(dtype)


def _stored(real: Formula, steps: Element) -> Element:
    zero, low, high = real.instructions[-1].params
    return saturate(steps, real.dtype, zero, (low, high))


def _integer_step(step: Step, function: Map, form: _Form, tables: Sequence[Array]) -> Step:
    """A table that has one value throughout becomes a literal."""
    sums = step.operands[0]
    is_loaded = [table.min() != table.max() for table in tables]
    loaded = [
        Buffer.constant(table) for table, is_so in zip(tables, is_loaded, strict=True) if is_so
    ]

    def rescale(total: Element, *elements: Element) -> Element:
        remaining = iter(elements)
        operands = [
            next(remaining) if is_so else literal(table.max(), "int32")
            for table, is_so in zip(tables, is_loaded, strict=True)
        ]
        return _stored(function.formula, form.steps(total, *operands))

    formula = Formula.trace(rescale, [each.dtype for each in (sums, *loaded)])
    accesses = (function.accesses[0], *function.accesses[1:] * len(loaded))
    return Step(Map(function.shape, formula, accesses), [sums, *loaded], step.results, step.sources)
