"""Random programs with several entries, states and nested control flow, on four floats each."""

import numpy as np
from programs import Sketch, constant

from tvm_tflite_ext.ir.program import Program, State

SHAPE = (4,)


def state(key):
    return State(key, np.array([1, 2, 3, 4], np.float32))


def pick(rng, values, count):
    """Late values more often, so that chains form and early values die."""
    weights = np.arange(1, len(values) + 1) ** 2
    return [values[i] for i in rng.choice(len(values), count, p=weights / weights.sum())]


def random_body(rng, depth, inputs, outputs, counts=False):
    f = Sketch("body")
    counter = [f.input((), "int32")] if counts else []
    values = grow(rng, f, [f.input(SHAPE) for _ in range(inputs)], depth, steps=2)
    counted = [f.map(lambda i: i + 1, i) for i in counter]
    return f.returns(*counted, *pick(rng, values, outputs))


def random_condition():
    """It also changes the last carried value, as a condition does to a state."""
    f = Sketch("condition")
    counter, first, last = f.input((), "int32"), f.input(SHAPE), f.input(SHAPE)
    return f.returns(f.map(lambda i: i < 2, counter), f.map(lambda a, b: a - b, last, first))


def grow(rng, f, values, depth, steps):
    for _ in range(steps):
        a, b = pick(rng, values, 2)
        kind = rng.integers(9 if depth else 6)
        if kind == 0:
            new = [f.map(lambda x, y: x - y, a, b)]
        elif kind == 1:
            new = [f.view(a, SHAPE, (-1,), 3)]
        elif kind == 2:
            new = [f.view(f.concatenate(a, b), SHAPE, (1,), int(rng.integers(5)))]
        elif kind == 3:
            new = [f.concatenate(f.view(a, (3,), (1,), 1), f.view(b, (1,), (1,)))]
        elif kind == 4:
            new = [f.scatter(a, constant([3, 1], "int32"), f.view(b, (2,), (1,), 1))]
        elif kind == 5:
            new = [f.map(lambda x, y: x + y, a, f.view(b, (1,), (1,), 1)), constant([5, 6, 7, 8])]
        elif kind == 6:
            flag = f.map(lambda x: x > 0, f.view(a, (), ()))
            sides = [random_body(rng, depth - 1, inputs=2, outputs=2) for _ in range(2)]
            new = f.branch(flag, *sides, a, b)
        elif kind == 7:
            body = random_body(rng, depth - 1, inputs=2, outputs=2, counts=True)
            _, *new = f.loop(random_condition(), body, constant(0, "int32"), a, b)
        else:
            body = random_body(rng, depth - 1, inputs=3, outputs=3)
            stacked, *new = f.scan(body, f.view(f.concatenate(a, b), (2, 4), (4, 1)), b, a)
            new.append(f.view(stacked, SHAPE, (1,), 2))
        values = values + new
    return values


def random_entry(rng):
    f = Sketch()
    reads = [f.state(key, SHAPE) for key in "abc" if rng.random() < 0.8]
    values = grow(rng, f, [f.input(SHAPE), *reads], depth=2, steps=rng.integers(5))
    writes = {key: pick(rng, values, 1)[0] for key in "abc" if rng.random() < 0.8}
    return f.returns(*pick(rng, values, 2), **writes)


def random_program(rng):
    return Program([random_entry(rng), random_entry(rng)], [state(key) for key in "abc"])
