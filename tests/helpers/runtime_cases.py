"""Small models and child processes for tests of what happens around a run."""

import multiprocessing

import numpy as np
from control_cases import counted_loop
from support import F32, I32, RandomModel

import tvm_tflite_ext as ext

# A child that is still there after this long is taken to hang.
PATIENCE_SECONDS = 60
VECTOR = np.arange(4, dtype=F32)


def unary(operator="NEG", **options):
    m = RandomModel()
    return ext.compile(m.output(m.op(operator, [m.x((4,))])).content(), **options)


def nested_counter():
    """Takes n and x, and adds 1 to x in each of n times n turns."""
    m = RandomModel()

    def add_one(g, value):
        return g.op("ADD", [value, g.constant([1, 1, 1, 1], F32)])

    def inner(g, value):
        turns = g.graph.inputs[1]
        return counted_loop(m, g, turns, value, add_one)

    return m.output(counted_loop(m, m, m.x((), I32), m.x((4,)), inner))


def in_child(function):
    """Run `function` in a forked process, and fail if it fails or hangs."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(PATIENCE_SECONDS)
    status = child.exitcode
    child.kill()
    child.join()
    assert status is not None, "the child hangs"
    assert status == 0
