"""`precision="half"`: a state that is written by rows and read by attention holds float16.

A decoder's step reads its whole cache, so at a long context this halves most of its traffic.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.primitives import Map, Scatter
from tvm_tflite_ext.ir.program import Buffer, Function, Program, State, Step
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.new_steps import NewSteps

_LARGEST_HALF = float(np.finfo(np.float16).max)


class _Cache(NamedTuple):
    """A state in one function: the values that it takes, and the steps that touch them."""

    uses: Uses
    values: list[Buffer]
    updates: list[Step]
    attentions: list[Step]


def halve_caches(program: Program, machine: Machine) -> None:
    uses = {function: Uses(function, machine) for function in program.functions}
    for position, state in enumerate(program.states):
        found = [_as_cache(*each, state.key) for each in uses.items()]
        caches = [cache for cache in found if cache]
        is_attended = any(cache.attentions for cache in caches)
        if state.initial.dtype == "float32" and is_attended and None not in found:
            halves = state.initial.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
            program.states[position] = State(state.key, halves)
            for cache in caches:
                _halve(cache)
    for each in uses.values():
        each.sweep()


def _as_cache(function: Function, uses: Uses, key: str) -> _Cache | None:
    """None if the function uses the state in any other way."""
    start = function.state_reads.get(key)
    cache = _Cache(uses, [start] if start else [], [], [])
    for value in cache.values:
        for step in uses.readers(value):
            if _sets_rows_of(step, value):
                cache.updates.append(step)
                cache.values.append(step.results[0])
            elif _attends_to(step, value):
                cache.attentions.append(step)
            else:
                return None
    written = function.state_writes.get(key)
    other_states = [value for other, value in function.state_writes.items() if other != key]
    escapes = not set(cache.values).isdisjoint([*function.outputs, *other_states])
    return None if escapes or (written and written not in cache.values) else cache


def _sets_rows_of(step: Step, value: Buffer) -> bool:
    is_setting = isinstance(step.primitive, Scatter) and step.primitive.kind == "set"
    return is_setting and value not in step.reads[1:]


def _attends_to(step: Step, value: Buffer) -> bool:
    if not isinstance(step.primitive, Attention):
        return False
    given = step.primitive.split(step.operands)
    return value not in (*given.query, *given.masks, *given.reach)


def _halve(cache: _Cache) -> None:
    for value in cache.values:
        value.dtype = "float16"
    for step in cache.updates:
        before, indices, rows = step.operands
        steps = NewSteps(step.sources)
        halves = steps.map(_saturated_half, (rows.size,), rows)
        steps.add(step.primitive, [before, indices, halves], before.shape, "float16")
        steps.replace(cache.uses, step)
    for step in cache.attentions:
        attention = step.primitive
        assert isinstance(attention, Attention)
        given = attention.split(step.operands)
        keys, values = _reading(attention.key, given.key), _reading(attention.value, given.value)
        step.primitive = dataclasses.replace(attention, key=keys, value=values)


def _saturated_half(x: Element) -> Element:
    return x.clamp(-_LARGEST_HALF, _LARGEST_HALF).astype("float16")


def _reading(function: Map, operands: Sequence[Buffer]) -> Map:
    """The same map, for operands whose types have changed."""
    expected = function.formula.input_types

    def converted(*inputs: Element) -> Element:
        return function.formula(*(x.astype(expected.get(i, x.dtype)) for i, x in enumerate(inputs)))

    formula = Formula.trace(converted, [operand.dtype for operand in operands])
    return dataclasses.replace(function, formula=formula)
