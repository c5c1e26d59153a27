"""One small model with all that an interface can offer."""

import functools

import numpy as np
from control_cases import handle
from model_writer import ModelWriter
from support import F32, I32

import tvm_tflite_ext as ext

# It would end a C string or comment, or start a trigraph or a template's placeholder.
AWKWARD = 'b"*/??/\n$x é'
SHAPES = {"a": ("n=0..5", 2), AWKWARD: ("n=0..5", 2), "steps": (1, "1..4", 1)}


def _add(g):
    """Gives a + b, and adds its rows to the variable "total"."""
    a, b = g.input((1, 2), name="a"), g.input((1, 2), name=AWKWARD)
    total = handle(g)
    sums = g.op("ADD", [a, b], g.tensor(name="sums"))
    rows = g.op("SUM", [sums, g.constant([0])])
    before = g.op("READ_VARIABLE", [total], g.tensor(F32, (2,)))
    g.op("ASSIGN_VARIABLE", [total, g.op("ADD", [before, rows])], [])
    g.output(sums).signature("add", {"a": a, "b": b}, {"sums": sums})


def _repeat(g):
    """Gives the first `count` of three copies of the total."""
    count = g.input((1,), I32, name="count")
    total = g.op("READ_VARIABLE", [handle(g)], g.tensor(F32, (2,)))
    copies = g.op("TILE", [total, g.constant([3])])
    first = g.op("SLICE", [copies, g.constant([0]), count])
    g.output(first, total).signature("repeat", {"count": count}, {"first": first, "total": total})


def _recur(g):
    """Gives the running sums of its steps, which go on from the variable tensor "hidden"."""
    steps = g.input((1, 1, 1), name="steps")
    one, bias = g.constant([[1]], F32), g.constant([0], F32)
    hidden = g.tensor(F32, (1, 1), name="hidden", variable=True)
    sums = g.op("UNIDIRECTIONAL_SEQUENCE_RNN", [steps, one, one, bias, hidden])
    g.output(sums).signature("recur", {"steps": steps}, {"sums": sums})


def _initialize(g):
    g.op("ASSIGN_VARIABLE", [handle(g), g.constant([10, 20], F32)], [])
    return g.index


def three_signatures():
    m = ModelWriter()
    graphs = [m, m.subgraph(), m.subgraph()]
    start = _initialize(m.subgraph())
    for graph, write in zip(graphs, (_add, _repeat, _recur), strict=True):
        graph.op("CALL_ONCE", [], [], init_subgraph_index=start)
        write(graph)
    return m.content()


@functools.cache
def compiled(target):
    options = {"signatures": "all", "runner": target == "native"}
    return ext.compile(three_signatures(), target, SHAPES, **options)


def rows(count):
    return np.arange(2 * count, dtype=F32).reshape(count, 2)
