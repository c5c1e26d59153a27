"""Quantizing floats by two products, where LiteRT divides by the scale.

The scale's inverse is held in two floats. That form and the quotient only ever rise with the input,
so they give the same result everywhere if they do on both sides of each step. That is checked, and
a scale that fails the check keeps its division.
"""

import dataclasses

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.composite import round_before_saturating, saturate, saturate_halved
from tvm_tflite_ext.ir.formula import Element, Formula, multiply_add
from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.patterns import matches
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses

_QUANTIZING = ("saturate", ("round_before_saturating", ("div", "real", "scale")))
# Within these, no product near a step overflows or becomes subnormal.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-60, 2.0**60
# A step lies within so many floats of the product that is meant to hit it.
_NEIGHBOURS = 2


def quantize_by_products(uses: Uses, step: Step) -> None:
    if step.epilogue:
        step.epilogue = _without_division(step.epilogue, uses.machine)
    elif isinstance(step.primitive, Map):
        step.primitive = _without_division(step.primitive, uses.machine)


def _without_division(function: Map, machine: Machine) -> Map:
    formula = function.formula
    found = next(matches(formula, _QUANTIZING), None)
    if found is None or formula.instructions[found["scale"]].op != "literal":
        return function
    (scale,) = formula.instructions[found["scale"]].params
    zero, low, high = formula.instructions[-1].params
    parts = _inverse_parts(scale, most_steps=max(high - zero, zero - low))
    if parts is None:
        return function
    is_halved = machine.rounds_by_halving and formula.dtype in dtypes.BYTES
    coarse, fine = parts * 2 if is_halved else parts
    real = Formula(formula.instructions[: found["real"] + 1])

    def quantize(*inputs: Element) -> Element:
        x = real(*inputs)
        steps = multiply_add(x, coarse, x * fine) if fine else x * coarse
        if is_halved:
            return saturate_halved(steps, formula.dtype, zero, (low, high))
        return saturate(round_before_saturating(steps), formula.dtype, zero, (low, high))

    return dataclasses.replace(function, formula=Formula.trace(quantize, formula.signature))


def _inverse_parts(scale: float, most_steps: int) -> Array | None:
    """A large and a small float32, neither negative, if they give the quotient's steps."""
    if not _SMALLEST_SCALE <= scale <= _LARGEST_SCALE:
        return None
    coarse = np.float32(1 / scale)
    if float(coarse) > 1 / scale:
        coarse = np.nextafter(coarse, np.float32(0))
    fine = np.float32(1 / scale - float(coarse))

    halves = np.arange(most_steps)[:, None] + 0.5
    nearest = (halves * scale).astype(np.float32).view(np.int32)
    offsets = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1, dtype=np.int32)
    reals = (nearest + offsets).view(np.float32)
    is_past = reals / np.float32(scale) >= halves
    fused = reals.astype(np.float64) * float(coarse) + reals * fine
    # The CPU does not round that sum to float64 first, so it may lie a little to either side.
    sides = (np.nextafter(fused, side).astype(np.float32) for side in (0, np.inf))
    is_exact = all(np.array_equal(steps >= halves, is_past) for steps in sides)
    return np.array([coarse, fine]) if is_exact else None
