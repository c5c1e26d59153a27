"""Subgraph calls and resource variables."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Body, Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value


def _bound(node: Node, graph: int, operands: Sequence[Value], fixed: Sequence[bool]) -> Body:
    """A subgraph as a function of the operands that are not fixed at compile time."""

    def call(values: Sequence[Value]) -> list[Value]:
        remaining = iter(values)
        arguments = [
            operand if known else next(remaining)
            for operand, known in zip(operands, fixed, strict=True)
        ]
        return node.call_graph(graph, arguments)

    require(node.options, "its options, which name its subgraphs, are missing")
    return call


def _unfixed(values: Sequence[Value], fixed: Sequence[bool]) -> list[Value]:
    require(
        len(values) == len(fixed), f"its body gives {len(values)} values for {len(fixed)} inputs"
    )
    return [value for value, known in zip(values, fixed, strict=True) if not known]


def _flag(builder: Builder, values: Sequence[Value]) -> Value:
    require(
        len(values) == 1 and values[0].dtype == "bool" and values[0].size == 1,
        "its condition must be one bool",
    )
    return builder.reshape(values[0], ())


@builtin("IF", inputs=(1, None), outputs=(0, None))
def if_(builder: Builder, node: Node) -> Sequence[Value]:
    condition, operands = _flag(builder, node.inputs[:1]), node.inputs[1:]
    fixed = [operand.data is not None for operand in operands]
    if_true, if_false = (
        _bound(node, node.option(f"{side}_subgraph_index"), operands, fixed)
        for side in ("then", "else")
    )
    if condition.data is not None:
        return (if_true if condition.data else if_false)(_unfixed(operands, fixed))
    return builder.branch(condition, if_true, if_false, _unfixed(operands, fixed))


@builtin("STABLEHLO_CASE", inputs=(1, None), outputs=(1, None), types=("int32",))
def case(builder: Builder, node: Node) -> Sequence[Value]:
    """An index that names no branch takes the last."""
    graphs, operands = node.option("branch_subgraph_indices", ()), node.inputs[1:]
    require(graphs, "its options, which name its subgraphs, are missing")
    fixed = [operand.data is not None for operand in operands]

    def among(first: int, stop: int) -> Body:
        def choose(values: Sequence[Value]) -> Sequence[Value]:
            if stop - first == 1:
                return _bound(node, graphs[first], operands, fixed)(values[1:])
            middle = (first + stop) // 2
            is_early = builder.map(lambda i: (i >= 0) & (i < middle), values[0])
            if is_early.data is not None:
                return (among(first, middle) if is_early.data else among(middle, stop))(values)
            return builder.branch(is_early, among(first, middle), among(middle, stop), values)

        return choose

    return among(0, len(graphs))([builder.reshape(node.input(0), ()), *_unfixed(operands, fixed)])


@builtin("WHILE", inputs=(1, None), outputs=(1, None))
def while_(builder: Builder, node: Node) -> Sequence[Value]:
    operands, graph = node.inputs, node.graphs[node.option("body_subgraph_index")]
    require(
        len(graph.inputs) == len(graph.outputs) == len(operands),
        "its body must take and give all of its inputs",
    )
    # A constant that the body hands through stays a constant, so that weights and shapes are known inside.
    fixed = [
        v.data is not None and i == o
        for v, i, o in zip(operands, graph.inputs, graph.outputs, strict=True)
    ]
    condition, body = (
        _bound(node, node.option(f"{part}_subgraph_index"), operands, fixed)
        for part in ("cond", "body")
    )
    results = iter(
        builder.loop(
            lambda values: [_flag(builder, condition(values))],
            lambda values: _unfixed(body(values), fixed),
            _unfixed(operands, fixed),
        )
    )
    return [
        operand if known else next(results) for operand, known in zip(operands, fixed, strict=True)
    ]


@builtin("STABLEHLO_COMPOSITE", "CALL", inputs=(0, None), outputs=(1, None), relay=True)
def call(builder: Builder, node: Node) -> Sequence[Value]:
    option = "subgraph" if node.name == "CALL" else "decomposition_subgraph_index"
    return _bound(node, node.option(option), node.inputs, [True] * len(node.inputs))([])


@builtin("CALL_ONCE", inputs=0, outputs=0)
def call_once(builder: Builder, node: Node) -> Sequence[Value]:
    """The assigned values must be constants, which become the variables' initial values."""
    require(node.options, "its options, which name its subgraph, are missing")
    index = node.option("init_subgraph_index")
    if any(operator.name.startswith("HASHTABLE") for operator in node.graphs[index].operators):
        raise DeclinedError("it fills a hash table")
    with builder.initializing():
        return node.call_graph(index, [])


@builtin("VAR_HANDLE", inputs=0)
def var_handle(builder: Builder, node: Node) -> Value:
    key = f"variable {node.option('container', None)!r} {node.option('shared_name', None)!r}"
    return Value((), "resource", np.array(key))


def _key(node: Node) -> str:
    handle = node.input(0)
    require(
        handle.dtype == "resource" and handle.data is not None,
        f"{handle.name!r} must come from a VAR_HANDLE",
    )
    return str(handle.data)


@builtin("READ_VARIABLE", inputs=1)
def read_variable(builder: Builder, node: Node) -> Value:
    return builder.state(_key(node))


@builtin(
    "ASSIGN_VARIABLE",
    inputs=2,
    outputs=0,
    types=(*dtypes.FLOATS, *dtypes.INTEGERS, "bool", "complex64"),
    typed_input=1,
)
def assign_variable(builder: Builder, node: Node) -> Sequence[Value]:
    builder.set_state(_key(node), node.input(1))
    return []
