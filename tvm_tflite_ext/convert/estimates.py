"""Floats that are computed quickly, and in the reference's order only where a quantizer could tell.

A dynamic-range layer sees of its input only the ends of the range, and the step of each value. So
an `Estimate` will do, except near those ends and near the middle between two steps.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.value import Estimate, Value
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, multiply_add, where
from tvm_tflite_ext.ir.functions import EVEN_ROUNDER


def for_quantizer(builder: Builder, estimate: Estimate, count: Size, asymmetric: bool) -> Value:
    """So many rows, which quantize to int8 just as the reference's floats do."""
    rows = builder.reshape(estimate.rough, (count, -1))
    low = builder.map(lambda e: minimum(e, 0), builder.reduce("min", rows, [1]))
    high = builder.map(lambda e: maximum(e, 0), builder.reduce("max", rows, [1]))
    largest = builder.map(lambda bottom, top: maximum(top, -bottom), low, high)

    def margin_of(partial_sum: Element, result: Element) -> Element:
        # Sums of nothing but zeros are exact.
        return where(partial_sum == 0, 0, (partial_sum + result) * estimate.relative_error)

    def gain_of(bottom: Element, top: Element, magnitude: Element) -> Element:
        steps, width = (255, top - bottom) if asymmetric else (127, magnitude)
        return steps / where(width == 0, 1, width)

    def clear_of(end: Element, margin: Element) -> Element:
        """Up to here, a value cannot be that end. An end of zero comes from no value."""
        return where(end == 0, np.inf, end - 2 * margin)

    def is_doubtful(
        e: Element, gain: Element, reach: Element, below: Element, above: Element
    ) -> Element:
        # Unlike `rint`, this needs no C library on any CPU.
        less_nearest = EVEN_ROUNDER - multiply_add(e, gain, EVEN_ROUNDER)
        is_near_its_step = abs(multiply_add(e, gain, less_nearest)) <= reach
        return ~(is_near_its_step & (below <= e) & (e <= above))

    margins = builder.map(margin_of, estimate.partial_sum, largest)
    gains = builder.map(gain_of, low, high, largest)
    reaches = builder.map(lambda margin, gain: 0.5 - margin * gain, margins, gains)
    below = builder.map(lambda end, margin: -clear_of(-end, margin), low, margins)
    above = builder.map(clear_of, high, margins)
    doubts = builder.map(is_doubtful, rows, gains, reaches, below, above)
    settled = estimate.settled(builder.reshape(doubts, estimate.rough.shape))
    return builder.reshape(settled, rows.shape)


def carried(
    builder: Builder,
    operation: Callable[..., Value],
    operands: Sequence[Value],
    share_out: Callable[[Value], Sequence[Value]] = lambda doubts: [doubts],
) -> Value:
    """The result of an operation that makes no error larger. An operand's estimate carries over.

    `share_out` takes a tensor like the result to one like each operand.
    """
    result = operation(*operands)
    estimates = [x.estimate for x in operands if x.estimate]
    if not estimates:
        return result

    def settled(doubts: Value) -> Value:
        shares = zip(operands, share_out(doubts), strict=True)
        return operation(*(x.estimate.settled(share) if x.estimate else x for x, share in shares))

    partial_sums = (each.partial_sum for each in estimates)
    estimate = Estimate(
        rough=operation(*(x.estimate.rough if x.estimate else x for x in operands)),
        partial_sum=functools.reduce(functools.partial(builder.map, maximum), partial_sums),
        relative_error=max(each.relative_error for each in estimates),
        settled=settled,
    )
    return dataclasses.replace(result, estimate=estimate)
