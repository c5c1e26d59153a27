"""Control flow as Relax functions."""

import numpy as np
from control_cases import counted_loop, subgraph
from support import F32, I32, RandomModel, assert_equal, assert_like_litert, litert, run_on_vm
from tvm import relax

import tvm_tflite_ext as ext

SPECS = [((1,), "bool"), ((4,), I32)]


def nested_branches(depth, is_shared):
    """The innermost branch has a run-time check, whose state must pass through every level."""
    m = RandomModel()

    def choose(graph, flag, x, first, second):
        result = graph.tensor(I32, (4,))
        branches = {"then_subgraph_index": first, "else_subgraph_index": second}
        return graph.op("IF", [flag, flag, x], result, **branches)

    inner = subgraph(m, SPECS, lambda g, _, x: g.op("DIV", [g.constant(100), x], g.tensor(I32)))
    other = subgraph(m, SPECS, lambda g, _, x: g.op("NEG", [x], g.tensor(I32)))
    for _ in range(depth - 1):
        second = inner if is_shared else other
        inner = subgraph(m, SPECS, lambda g, flag, x: choose(g, flag, x, inner, second))
    return m.output(choose(m, m.x((1,), "bool"), m.x((4,), I32, bounds=(1, 9)), inner, other))


def test_nested_branches_are_converted_once_each():
    conversions = []

    @ext.converter("NEG")
    def counted(builder, node):
        conversions.append(node.label)
        return builder.map(lambda x: -x, node.input(0))

    try:
        assert_like_litert(nested_branches(15, is_shared=False), runs=4)
    finally:
        ext.remove_converter("NEG")
    assert len(conversions) == 15


def test_branches_that_share_a_subgraph_do_not_double_with_each_level():
    package = assert_like_litert(nested_branches(14, is_shared=True), runs=4)
    assert len(package.manifest.kernels) < 50


def test_a_long_loop_fits_the_stack_of_tvms_vm():
    m = RandomModel()

    def add(graph, value):
        return graph.op("ADD", [value, graph.constant([1, 2, 3, 4], F32)])

    content = m.output(counted_loop(m, m, m.x((), I32), m.x((4,)), add)).content()
    module, inputs = ext.from_tflite(content), [np.array(20_001, I32), np.zeros(4, F32)]
    assert relax.analysis.check_well_formed(module)
    assert_equal(run_on_vm(module, inputs), litert(content).run(inputs))
