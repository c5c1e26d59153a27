"""Shapes, accesses and programs whose sizes vary."""

import itertools

import numpy as np
from programs import Sketch, constant

from tvm_tflite_ext.base.sizes import Symbol, lowest, product, size_of
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.formula import where
from tvm_tflite_ext.ir.primitives import STATUS
from tvm_tflite_ext.ir.program import Program, State

_SYMBOLS = Symbol("n", 1, 5), Symbol("m", 0, 3)
N, M = map(size_of, _SYMBOLS)
SAMPLES = [dict(zip(_SYMBOLS, pair, strict=True)) for pair in [(1, 1), (2, 0), (4, 2), (5, 3)]]
COUNT = Symbol("count", 0, 6, ceiling=9999)


def random_slice(rng, shape):
    """A transpose of a dense array, with each axis kept, reversed, thinned, cut or shuffled."""
    axes, offset = [], 0
    for size, stride in zip(shape, dense_strides(shape), strict=True):
        # Each is a length, a step and a start.
        choices = [(size, 1, 0)] * 4 + [(size, -1, size - 1), ((size + 1) // 2, 2, 0), (size, 0, 0)]
        if lowest(size) > 0:
            choices += [(size - 1, 1, 1), (1, 0, size - 1)]
        length, step, start = choices[rng.integers(len(choices))]
        if isinstance(size, int) and isinstance(stride, int) and rng.random() < 0.2:
            axes.append((size, tuple((rng.permutation(size) * stride).tolist())))
        elif length != 0:
            axes.append((length, step * stride))
            offset += start * stride
    order = rng.permutation(len(axes)) if rng.random() < 0.5 else range(len(axes))
    return tuple(axes[i][0] for i in order), Access(tuple(axes[i][1] for i in order), offset)


def random_regrouping(rng, shape):
    """A shape of the same size: neighbours are merged, and sometimes the order is another."""
    if rng.random() < 0.2:
        shape = shape[::-1]
    cuts = [axis for axis in range(1, len(shape)) if rng.random() < 0.7]
    return tuple(product(shape[a:b]) for a, b in itertools.pairwise([0, *cuts, len(shape)]))


def random_varying_function(rng):
    """Views, maps, sums and concatenations of an input, and of a computed count of its rows."""
    f = Sketch()
    x = f.input((N, M + 1, 2))
    count = f.set_size(COUNT, f.input((), "int32"))
    values = [x, f.map(lambda a: a + 1, x)]
    f.expect(count - N)
    values.append(f.view(values[-1], (count, M + 1, 2), dense_strides(x.shape)))
    for _ in range(6):
        a, b = values[-1], values[rng.integers(len(values))]
        kind = rng.integers(6)
        if kind < 2:
            shape, access = random_slice(rng, random_regrouping(rng, a.shape))
            values.append(f.view(a, shape, *access))
        elif kind < 4:
            values.append(f.map(lambda p, q: 2 * p - q, a, b if b.shape == a.shape else a))
        elif kind == 4 and a.shape:
            rows = (product(a.shape[:-1]), a.shape[-1])
            values.append(f.sum_rows(f.view(a, rows, dense_strides(rows))))
        else:
            values.append(f.concatenate(constant([7, 8]), *([a, b] if rng.random() < 0.5 else [a])))
    return f.returns(values[-1], values[rng.integers(len(values))])


def growing_program():
    """Appends a 1 until there are `goal` elements. A goal above 9 also fails a check before."""
    length = Symbol("length", 0, 6)

    def body_taking(name):
        body = Sketch(name)
        shapes = [((size_of(length),), "float32"), *[((), "int32")] * 3]
        values, number, goal, status = (body.input(*each) for each in shapes)
        body.set_size(length, number)
        return body, values, number, goal, status

    condition, _, number, goal, _ = body_taking("is_short")
    condition.returns(condition.map(lambda a, b: a < b, number, goal))
    body, values, _, goal, status = body_taking("append")
    longer = body.concatenate(values, constant([1]))
    body.expect(longer.size - length.high, "too long", [status])
    body.returns(longer, body.number(longer.size), goal, status)

    f = Sketch()
    x, goal = f.input((N,)), f.input((), "int32")
    checked = f.map(lambda s, g: where(g > 9, 1, s), f.state(STATUS, (), "int32"), goal)
    grown, number, _, status = f.loop(
        condition.function, body.function, x, f.number(N), goal, checked
    )
    grown.shape = (f.set_size(COUNT, number),)
    states = [State(STATUS, np.zeros((), np.int32), ("above 9",))]
    return Program([f.returns(grown, status=status)], states)


# The inputs of consecutive runs of `growing_program`, and its output or its message.
GROWING_RUNS = [
    ([np.float32(start), np.array(goal, np.int32)], wanted)
    for start, goal, wanted in [
        ([5, 4], 0, [5, 4]),
        ([5], 6, [5, 1, 1, 1, 1, 1]),
        ([5, 4, 3], 7, "too long"),
        ([5, 4, 3], 10, "above 9"),
        ([5, 4, 3, 2, 0], 6, [5, 4, 3, 2, 0, 1]),
    ]
]
