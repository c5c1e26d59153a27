"""The analysis of which floats lead to a step. Each model has a SIN that must, or must not."""

import pytest
from control_cases import handle, subgraph
from support import F32, I8, I32, RandomModel
from weight_formats import blockwise

from tvm_tflite_ext.convert.faithful import faithful_tensors
from tvm_tflite_ext.model.reader import read_model

VECTOR = ((4,),)


def faithful_operators(writer, **flags):
    model = read_model(writer.content())
    found = faithful_tensors(model, model.graphs[0], **flags)
    return {
        operator.name
        for graph in model.graphs
        for operator in graph.operators
        if found[graph.index].intersection(operator.outputs)
    }


def after_sine(reader):
    m = RandomModel()
    return m.output(reader(m, m.op("SIN", [m.x((1, 4))])))


def is_zero(m, x):
    return m.op("EQUAL", [x, m.constant(0, F32)], m.tensor("bool"))


QUANTIZERS = {
    "QUANTIZE": lambda m, x: m.op("QUANTIZE", [x], m.y(I8)),
    "constant weights": lambda m, x: m.dense(x, 4, 3, stored=I8),
    "computed weights": lambda m, x: m.op("FULLY_CONNECTED", [x, m.x((3, 4), I8)]),
}
OTHER_STEPS = {
    **{
        name: lambda m, x, name=name: m.op(name, [x])
        for name in ("ROUND", "FLOOR", "CEIL", "SIGN", "FAKE_QUANT", "STABLEHLO_FLOOR")
    },
    **{
        f"CAST to {dtype}": lambda m, x, dtype=dtype: m.op("CAST", [x], m.tensor(dtype))
        for dtype in (I32, "bool", "float16")
    },
    "FLOOR_MOD": lambda m, x: m.op("FLOOR_MOD", [m.x((4,)), x]),
    "GREATER": lambda m, x: m.op("GREATER", [x, m.c(())], m.tensor("bool")),
    "ARG_MAX": lambda m, x: m.op("ARG_MAX", [x, m.constant(1)], m.tensor(I32)),
    "TOPK_V2": lambda m, x: m.op("TOPK_V2", [x, m.constant(1)], [m.y(), m.tensor(I32)]),
    "EQUAL": is_zero,
}
NO_STEPS = {
    "TANH": lambda m, x: m.op("TANH", [x]),
    "CAST to float64": lambda m, x: m.op("CAST", [x], m.tensor("float64")),
    "SHAPE": lambda m, x: m.op("SHAPE", [x], m.tensor(I32)),
    "ZEROS_LIKE": lambda m, x: m.op("FLOOR", [m.op("ZEROS_LIKE", [x])]),
    "guard": lambda m, x: m.op("SELECT_V2", [is_zero(m, x), x, m.op("DIV", [x, x])], m.y()),
}
READERS = {**QUANTIZERS, **OTHER_STEPS, **NO_STEPS}


@pytest.mark.parametrize("name", READERS)
def test_step(name):
    model = after_sine(READERS[name])
    assert ("SIN" in faithful_operators(model)) == (name not in NO_STEPS)
    assert ("SIN" in faithful_operators(model, only_quantizers=True)) == (name in QUANTIZERS)


def test_arithmetic_on_halves_is_itself_faithful():
    m = RandomModel()
    assert faithful_operators(m.output(m.op("TANH", [m.x((4,), "float16")]))) == {"TANH"}


def call(m, name, body, operands):
    index = subgraph(m, [VECTOR] * len(operands), body)
    results = [m.y() for _ in operands]
    if name == "IF":
        options = {"then_subgraph_index": index, "else_subgraph_index": index}
        return m.op(name, [m.x((), "bool"), *operands], results, **options)
    if name == "STABLEHLO_CASE":
        options = {"table": "StablehloCaseOptions", "branch_subgraph_indices": [index]}
        return m.op(name, [m.x((), I32), *operands], results, **options)
    if name == "CALL":
        return m.op(name, operands, results, subgraph=index)
    options = {"table": "StableHLOCompositeOptions", "decomposition_subgraph_index": index}
    return m.op(name, operands, results, **options)


@pytest.mark.parametrize("name", ["IF", "STABLEHLO_CASE", "CALL", "STABLEHLO_COMPOSITE"])
def test_each_value_crosses_a_call_by_itself(name):
    m = RandomModel()
    operands = [m.op("SIN", [m.x((4,))]), m.op("COS", [m.x((4,))])]
    results = call(m, name, lambda g, a, b: [g.op("EXP", [a]), g.op("LOG", [b])], operands)
    m.output(m.op("FLOOR", results[:1]), results[1])
    assert faithful_operators(m) == {"SIN", "EXP", name}


def test_a_step_in_a_loops_condition_reaches_around_the_back_edge():
    m = RandomModel()
    specs = [VECTOR] * 3
    condition = subgraph(m, specs, lambda g, a, *_: g.op("CAST", [a], g.tensor("bool")))
    body = subgraph(m, specs, lambda g, a, b, c: [b, g.op("EXP", [a]), g.op("LOG", [c])])
    initial = [m.x((4,)), m.op("SIN", [m.x((4,))]), m.op("COS", [m.x((4,))])]
    graphs = {"cond_subgraph_index": condition, "body_subgraph_index": body}
    m.output(m.op("WHILE", initial, [m.y() for _ in initial], **graphs))
    assert faithful_operators(m) == {"SIN", "EXP", "WHILE"}


def test_a_variable_carries_it_to_a_later_assignment_in_another_subgraph():
    m = RandomModel()
    m.output(m.op("FLOOR", [m.op("READ_VARIABLE", [handle(m)], m.y())]))
    callee = m.subgraph()
    x = callee.input((4,))
    callee.op("ASSIGN_VARIABLE", [callee.input((), "resource"), callee.op("SIN", [x])], [])
    callee.output(callee.op("COS", [x]))
    m.output(m.op("CALL", [m.x((4,)), handle(m)], m.y(), subgraph=callee.index))
    assert faithful_operators(m) == {"SIN", "READ_VARIABLE"}


def test_a_subgraph_that_is_never_called_does_not_count():
    m = after_sine(NO_STEPS["TANH"])
    subgraph(m, [VECTOR], lambda g, x: g.op("FLOOR", [g.op("COS", [x])]))
    assert not faithful_operators(m)


LARGE_LAYERS = {
    "symmetric": (False, lambda m, x: m.dense(x, 1024, 1024, stored=I8)),
    "block_size": (
        False,
        lambda m, x: m.op("FULLY_CONNECTED", [x, blockwise(m, (1024, 1024), "int4", 32)]),
    ),
    "asymmetric": (
        True,
        lambda m, x: m.dense(x, 1024, 1024, stored=I8, asymmetric_quantize_inputs=True),
    ),
    "block_shape": (
        True,
        lambda m, x: m.op("FULLY_CONNECTED", [x, blockwise(m, (1024, 1024), "int4", (1, 32))]),
    ),
}


@pytest.mark.parametrize("name", LARGE_LAYERS)
def test_in_a_large_model_a_layer_counts_only_if_litert_agrees_with_itself(name):
    counts, layer = LARGE_LAYERS[name]
    m = RandomModel()
    m.output(layer(m, m.op("SIN", [m.x((1, 1024))])))
    assert ("SIN" in faithful_operators(m)) == counts
