"""Programs built by hand, and what they compute. Nothing here needs TVM."""

import dataclasses
import itertools
import math
import textwrap

import numpy as np

from tvm_tflite_ext.base.sizes import Varying, evaluate, size_of
from tvm_tflite_ext.ir.access import Access, broadcast_access
from tvm_tflite_ext.ir.control import Branch, Loop, Scan
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import (
    Concatenate,
    Convolution,
    Expect,
    Map,
    Primitive,
    Reduce,
    Scatter,
    SetSize,
    Sizes,
    Sweep,
)
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step


def constant(values, dtype="float32"):
    return Buffer.constant(np.array(values, dtype))


class Sketch:
    """Each method adds to `function`, and gives the new buffer."""

    def __init__(self, name="main"):
        self.function = Function(name, [], [], [])

    def input(self, shape, dtype="float32"):
        self.function.inputs.append(Buffer(shape, dtype))
        return self.function.inputs[-1]

    def state(self, key, shape, dtype="float32"):
        self.function.state_reads[key] = Buffer(shape, dtype)
        return self.function.state_reads[key]

    def returns(self, *outputs, **state_writes):
        self.function.outputs = list(outputs)
        self.function.state_writes = state_writes
        return self.function

    def step(self, primitive, operands, shape, dtype=None, source=None):
        result = Buffer(shape, dtype or operands[0].dtype)
        sources = (source,) if source else ()
        self.function.steps.append(Step(primitive, list(operands), [result], sources))
        return result

    def map(self, function, *operands, source=None):
        columns = itertools.zip_longest(*(x.shape[::-1] for x in operands), fillvalue=1)
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]
        formula = Formula.trace(function, [operand.dtype for operand in operands])
        accesses = tuple(broadcast_access(operand.shape, shape) for operand in operands)
        return self.step(Map(shape, formula, accesses), operands, shape, formula.dtype, source)

    def view(self, x, shape, strides, offset=0):
        copy = Formula.trace(lambda element: element, [x.dtype])
        return self.step(Map(shape, copy, (Access(strides, offset),)), [x], shape)

    def concatenate(self, *parts):
        widths = tuple(part.size for part in parts)
        return self.step(Concatenate(1, widths), parts, (sum(widths),))

    def scatter(self, rows, indices, updates):
        primitive = Scatter("set", rows.size, 1, indices.size)
        return self.step(primitive, [rows, indices, updates], rows.shape)

    def sum_rows(self, x, source=None):
        rows, columns = x.shape
        return self.step(Reduce("sum", rows, columns, 1), [x], (rows,), source=source)

    def convolution(self, x, taps=1, bias=(0, 0), in_order=False, source=None):
        batch, *sizes, channels = x.shape
        y_axis, x_axis = (Sweep(size, size - taps + 1, taps) for size in sizes)
        plain = {"input_zero": 0, "weight_zero": 0, "rescaled": False, "rectified": False}
        filters = len(bias)
        layer = Convolution(
            batch, y_axis, x_axis, channels, **plain, in_order=in_order, filters=filters, groups=1
        )
        weights = constant(np.ones((filters, taps, taps, channels)))
        shape = (batch, y_axis.output, x_axis.output, filters)
        return self.step(layer, [x, weights, constant(bias)], shape, source=source)

    def number(self, size):
        return self.step(Sizes((size,)), [], (), "int32")

    def set_size(self, symbol, number, message="out of bounds", status=()):
        self.function.steps.append(Step(SetSize(symbol, message), [number, *status], []))
        return size_of(symbol)

    def expect(self, size, message="unexpected", status=()):
        self.function.steps.append(Step(Expect(size, message), list(status), []))

    def branch(self, flag, if_true, if_false, *operands):
        primitive = Branch(if_true.name, if_false.name)
        return self._control(primitive, [flag, *operands], if_true.outputs, if_true, if_false)

    def loop(self, condition, body, *operands):
        return self._control(Loop(condition.name, body.name), operands, operands, condition, body)

    def scan(self, body, sequence, *carried):
        length, piece = sequence.shape[0], body.outputs[0]
        stacked = Buffer((length, *piece.shape), piece.dtype)
        primitive = Scan(body.name, length)
        return self._control(primitive, [sequence, *carried], [stacked, *carried], body)

    def _control(self, primitive, operands, like, *bodies):
        results = [Buffer(buffer.shape, buffer.dtype) for buffer in like]
        self.function.steps.append(Step(primitive, list(operands), results, bodies=list(bodies)))
        return results


def assert_prints(function, expected):
    printed = program_text(Program([function]))
    assert printed == textwrap.dedent(expected).lstrip("\n"), printed


def at_sizes(value, sizes):
    """A size, or a tuple or a primitive that holds some, with the symbols' values put in."""
    if isinstance(value, Varying):
        return evaluate(value, sizes)
    if isinstance(value, Primitive):
        return type(value)(*(at_sizes(field, sizes) for field in vars(value).values()))
    if isinstance(value, tuple):
        parts = [at_sizes(part, sizes) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value


def compute(step, arrays, sizes=None):
    """The flat result of a step without control flow, from the arrays of its reads."""
    if sizes:
        parts = {key: getattr(step, key) for key in ("primitive", "prologue", "epilogue")}
        step = dataclasses.replace(step, **{key: at_sizes(parts[key], sizes) for key in parts})
        if not at_sizes(step.results[0].size, sizes):
            return np.zeros(0, step.results[0].dtype)
    operands, extras = arrays[: len(step.operands)], arrays[len(step.operands) :]
    if step.prologue and not math.prod(step.prologue.shape):
        operands = [np.zeros(0, step.prologue.formula.dtype)]
    elif step.prologue:
        operands = [step.prologue.fold(operands)]
    if isinstance(step.primitive, Sizes):
        result = np.int32(step.primitive.values)
    elif isinstance(step.primitive, Convolution):  # Only of one tap.
        x, weights = (each.reshape(-1, step.primitive.channels) for each in operands[:2])
        result = x @ weights.T + operands[2]
    else:
        result = step.primitive.fold(operands)
    if step.epilogue:
        result = step.epilogue.fold([result, *extras])
    return np.array(result).reshape(-1)


class GuardError(Exception):
    """Its argument is the guard's message."""


def interpret(function, inputs, states=None, sizes=None):
    """The flat outputs. `states`, and the symbols' values in `sizes`, are updated."""
    values = dict(zip(function.inputs, inputs, strict=True))
    values.update({buffer: states[key] for key, buffer in function.state_reads.items()})

    def value(buffer):
        return np.reshape(values[buffer] if buffer.data is None else buffer.data, -1)

    for step in function.steps:
        arrays = [value(buffer) for buffer in step.reads]
        if step.is_guard:
            _interpret_guard(step.primitive, arrays, sizes)
        elif step.bodies:
            values.update(zip(step.results, _interpret_control(step, arrays, sizes), strict=True))
        else:
            values[step.results[0]] = compute(step, arrays, sizes)
    for key, buffer in function.state_writes.items():
        states[key] = value(buffer)
    return [value(buffer) for buffer in function.outputs]


def _interpret_guard(guard, arrays, sizes):
    if isinstance(guard, SetSize):
        sizes[guard.symbol] = int(arrays[0][0])
        holds = guard.symbol.low <= sizes[guard.symbol] <= guard.symbol.high
    else:
        holds = evaluate(guard.size, sizes) <= 0
    if not holds:
        raise GuardError(guard.message)


def _interpret_control(step, arrays, sizes):
    def call(number, inputs):
        return interpret(step.bodies[number], inputs, sizes=sizes)

    if isinstance(step.primitive, Branch):
        flag, *given = arrays
        return call(0 if flag[0] else 1, given)
    if isinstance(step.primitive, Scan):
        sequence, *carried = arrays
        pieces = []
        for piece in np.split(sequence, step.primitive.length):
            made, *carried = call(0, [piece, *carried])
            pieces.append(made)
        return [np.concatenate(pieces), *carried]
    while True:
        flag, *states = call(0, arrays)
        arrays = arrays[: len(arrays) - len(states)] + states
        if not flag[0]:
            return arrays
        arrays = call(1, arrays)


def random_array(rng, buffer, sizes=None):
    return rng.integers(-9, 10, math.prod(at_sizes(buffer.shape, sizes))).astype(buffer.dtype)
