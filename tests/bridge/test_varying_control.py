"""Loops and branches whose values vary in size, on the static executor and on TVM's VM."""

import numpy as np
import pytest
from control_cases import subgraph
from support import F32, I32, RandomModel, assert_equal, litert, run, run_on_vm

import tvm_tflite_ext as ext


def joined(g, a, b):
    return g.op("CONCATENATION", [a, b])


def without_first_row(g, x):
    return g.op("STRIDED_SLICE", [x, *map(g.constant, ([1, 0], [99, 2], [1, 1]))])


def repeated(m, graph, count, values, body, types=None):
    """`body` maps the values, all of rank two, to new ones, `count` times."""
    specs = [((), I32), ((), I32), *(types or [((1, 2),)] * len(values))]

    def goes_on(g, turn, turns, *_):
        return g.op("LESS", [turn, turns], g.tensor("bool"))

    def step(g, turn, turns, *carried):
        return [g.op("ADD", [turn, g.constant(1)]), turns, *body(g, *carried)]

    graphs = {
        "cond_subgraph_index": subgraph(m, specs, goes_on),
        "body_subgraph_index": subgraph(m, specs, step),
    }
    outputs = [graph.tensor(spec[1] if spec[1:] else F32) for spec in specs]
    graph.op("WHILE", [graph.constant(0), count, *values], outputs, **graphs)
    return outputs[2:]


def chosen(m, count, x, if_positive, otherwise):
    graphs = {
        "then_subgraph_index": subgraph(m, [((1, 2),)], if_positive),
        "else_subgraph_index": subgraph(m, [((1, 2),)], otherwise),
    }
    flag = m.op("GREATER", [count, m.constant(0)], m.tensor("bool"))
    return m.op("IF", [flag, x], m.tensor(F32), **graphs)


def keeps_its_size(m, count, x):
    return repeated(m, m, count, [x], lambda g, x: [g.op("SIN", [x])])


def doubles(m, count, x):
    return repeated(m, m, count, [x], lambda g, x: [joined(g, x, g.op("NEG", [x]))])


def grows_from_nothing(m, count, x):
    nothing = m.op("SLICE", [x, m.constant([0, 0]), m.constant([0, 2])])
    return repeated(m, m, count, [nothing, x], lambda g, so_far, x: [joined(g, so_far, x), x])


def shrinks(m, count, x):
    longer = joined(m, x, m.c((3, 2)))
    return repeated(m, m, count, [longer], lambda g, x: [without_first_row(g, x)])


def swaps_two_sizes(m, count, x):
    return repeated(
        m, m, count, [x, m.c((3, 2))], lambda g, a, b: [g.op("NEG", [x]) for x in (b, a)]
    )


def grows_in_an_inner_loop(m, count, x):
    def add_row(g, x):
        return [joined(g, x, g.constant([[1, 2]], F32))]

    def inner(g, x):
        return repeated(m, g, g.constant(2), [x], add_row)

    return repeated(m, m, count, [x], inner)


def two_loops_that_are_alike(m, count, x):
    first = doubles(m, count, x)
    return [*first, *doubles(m, m.constant(1), first[0])]


def keeps_a_shape_for_its_body(m, count, x):
    def body(g, x, shape):
        as_at_first = g.op("RESHAPE", [x, shape], table=False)
        return [g.op("TRANSPOSE", [as_at_first, g.constant([1, 0])]), shape]

    shape = m.op("SHAPE", [x], m.tensor(I32, (2,)), out_type=2)
    return repeated(m, m, count, [x, shape], body, [((1, 2),), ((2,), I32)])


def branches_of_one_size(m, count, x):
    return [chosen(m, count, x, lambda g, x: g.op("SIN", [x]), lambda g, x: g.op("NEG", [x]))]


def branches_of_two_sizes(m, count, x):
    result = chosen(m, count, x, lambda g, x: joined(g, x, x), without_first_row)
    return [m.op("NEG", [result])]


CASES = [
    keeps_its_size,
    doubles,
    grows_from_nothing,
    shrinks,
    swaps_two_sizes,
    grows_in_an_inner_loop,
    two_loops_that_are_alike,
    keeps_a_shape_for_its_body,
    branches_of_one_size,
    branches_of_two_sizes,
]
RANGE = {1: ("n=1..5", 2)}


def model_of(case):
    m = RandomModel()
    return m.output(*case(m, m.x((), I32), m.x((4, 2))))


def feed(model, count, rows):
    return [np.array(count, I32), model.values((rows, 2), F32)]


@pytest.mark.parametrize("shapes", [None, RANGE], ids=["fixed", "ranged"])
@pytest.mark.parametrize("case", CASES)
def test_equals_litert(case, shapes):
    model = model_of(case)
    executor = ext.compile(model.content(), input_shapes=shapes, max_elements=512).executor()
    for count, rows in [(3, 5), (0, 1), (1, 3), (2, 1)]:
        inputs = feed(model, count, rows if shapes else 4)
        assert_equal(run(executor, inputs), litert(model.content()).run(inputs))


@pytest.mark.parametrize("case", [grows_from_nothing, branches_of_two_sizes])
def test_equals_litert_on_tvms_vm(case):
    model = model_of(case)
    module, inputs = ext.from_tflite(model.content(), RANGE), feed(model, 2, 3)
    assert_equal(run_on_vm(module, inputs), litert(model.content()).run(inputs))


def test_a_loop_that_passes_max_elements_ends_the_run():
    model = model_of(doubles)
    executor = ext.compile(model.content(), max_elements=64).executor()
    with pytest.raises(ext.ExecutionError, match=r"WHILE.*past 64 elements; raise max_elements"):
        run(executor, feed(model, 4, 4))
    inputs = feed(model, 3, 4)
    assert_equal(run(executor, inputs), litert(model.content()).run(inputs))


def test_a_loop_that_only_shrinks_needs_no_max_elements():
    assert ext.compile(model_of(shrinks).content()).manifest.workspace_bytes < 4096
