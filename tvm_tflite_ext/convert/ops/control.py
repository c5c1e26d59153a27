"""Subgraph calls and resource variables."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert import lists
from tvm_tflite_ext.convert.builder import Body, Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.variables import Variable


@dataclass(frozen=True)
class _Body:
    """Bodies with the same `identity` compute the same, so a builder need convert only one."""

    identity: Hashable
    function: Body = field(compare=False)

    def __call__(self, values: Sequence[Value]) -> Sequence[Value]:
        return self.function(values)


class _Operands:
    """What an operator passes to its subgraphs. Those that are `fixed` stay constants inside."""

    def __init__(self, node: Node, values: Sequence[Value], fixed: Sequence[bool]) -> None:
        require(node.options, "its options, which name its subgraphs, are missing")
        self._node = node
        self._values = values
        self._fixed = fixed

    @staticmethod
    def fixing_constants(node: Node, values: Sequence[Value]) -> "_Operands":
        return _Operands(node, values, list(map(_is_constant, values)))

    @property
    def varying(self) -> list[Value]:
        return self.without_fixed(self._values)

    def without_fixed(self, values: Sequence[Value]) -> list[Value]:
        count = len(self._fixed)
        require(len(values) == count, f"its body gives {len(values)} values for {count} inputs")
        return [value for value, fixed in zip(values, self._fixed, strict=True) if not fixed]

    def with_fixed(self, varying: Sequence[Value]) -> list[Value]:
        rest = iter(varying)
        pairs = zip(self._values, self._fixed, strict=True)
        return [value if fixed else next(rest) for value, fixed in pairs]

    def call(self, graph: int, varying: Sequence[Value]) -> list[Value]:
        return self._node.call_graph(graph, self.with_fixed(varying))

    def body(self, role: Hashable, function: Body) -> _Body:
        """`role` must tell which subgraphs `function` calls, and how."""
        pairs = zip(self._values, self._fixed, strict=True)
        constants = tuple(_content(value) if fixed else None for value, fixed in pairs)
        return _Body((role, constants), function)

    def subgraph(self, graph: int) -> _Body:
        return self.body(graph, functools.partial(self.call, graph))


def _is_constant(value: Value) -> bool:
    """An empty tensor has data, but a size of it that varies must be handed to a body."""
    return value.data is not None and value.is_fixed


def _content(constant: Value) -> Hashable:
    digest = hashlib.sha256(np.asarray(constant.data).tobytes()).digest()
    return constant.dtype, constant.shape, digest


def _flag(builder: Builder, values: Sequence[Value]) -> Value:
    is_one_bool = len(values) == 1 and values[0].dtype == "bool" and values[0].size == 1
    require(is_one_bool, "its condition must be one bool")
    return builder.reshape(values[0], ())


def _choose(
    builder: Builder, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
) -> Sequence[Value]:
    if condition.data is None:
        return builder.branch(condition, if_true, if_false, values)
    return if_true(values) if condition.data else if_false(values)


@builtin("IF", inputs=(1, None), outputs=(0, None))
def if_(builder: Builder, node: Node) -> Sequence[Value]:
    condition = _flag(builder, node.inputs[:1])
    operands = _Operands.fixing_constants(node, node.inputs[1:])
    if_true: Body = operands.subgraph(node.option("then_subgraph_index"))
    if_false: Body = operands.subgraph(node.option("else_subgraph_index"))
    if condition.data is None and any(map(lists.is_unwritten, node.inputs)):
        if_true, if_false = lists.with_equal_items(builder, if_true, if_false, operands.varying)
    return _choose(builder, condition, if_true, if_false, operands.varying)


@builtin("STABLEHLO_CASE", inputs=(1, None), outputs=(1, None), types=("int32",))
def case(builder: Builder, node: Node) -> Sequence[Value]:
    """A binary search among the branches. An index that names none takes the last."""
    graphs = node.option("branch_subgraph_indices", ())
    require(graphs, "its options, which name its subgraphs, are missing")
    operands = _Operands.fixing_constants(node, node.inputs[1:])

    def among(first: int, stop: int) -> Body:
        def choose(values: Sequence[Value]) -> Sequence[Value]:
            index, *varying = values
            if stop - first == 1:
                return operands.call(graphs[first], varying)
            middle = (first + stop) // 2
            is_early = builder.map(lambda i: (i >= 0) & (i < middle), index)
            return _choose(builder, is_early, among(first, middle), among(middle, stop), values)

        return operands.body(("case", first, graphs[first:stop]), choose)

    index = builder.reshape(node.input(0), ())
    return among(0, len(graphs))([index, *operands.varying])


@builtin("WHILE", inputs=(1, None), outputs=(1, None))
def while_(builder: Builder, node: Node) -> Sequence[Value]:
    test_index, step_index = node.option("cond_subgraph_index"), node.option("body_subgraph_index")
    graph, values = node.graphs[step_index], node.inputs
    takes_all = len(graph.inputs) == len(graph.outputs) == len(values)
    require(takes_all, "its body must take and give all of its inputs")
    # A constant that the body hands through stays one, so that weights and shapes are known inside.
    fixed = [
        _is_constant(value) and before == after
        for value, before, after in zip(values, graph.inputs, graph.outputs, strict=True)
    ]
    operands = _Operands(node, values, fixed)

    def test(varying: Sequence[Value]) -> list[Value]:
        return [_flag(builder, operands.call(test_index, varying))]

    def step(varying: Sequence[Value]) -> list[Value]:
        return operands.without_fixed(operands.call(step_index, varying))

    condition = operands.body(("test", test_index), test)
    body = operands.body(("step", step_index), step)
    first = lists.ready_for_loop(builder, body, operands.varying)
    return operands.with_fixed(builder.loop(condition, body, first))


@builtin("STABLEHLO_COMPOSITE", "CALL", inputs=(0, None), outputs=(1, None))
def call(builder: Builder, node: Node) -> Sequence[Value]:
    require(node.options, "its options, which name its subgraph, are missing")
    option = "subgraph" if node.name == "CALL" else "decomposition_subgraph_index"
    return node.call_graph(node.option(option), node.inputs)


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
    return Value((), "resource", np.array(Variable.of(node.options).key))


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
