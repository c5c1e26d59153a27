"""Which float tensors must round as LiteRT's reference kernels do.

An error in a float's last bit is harmless until it reaches a step: an operator that quantizes,
rounds or decides. There it can grow to a whole unit. So every float on which a step's operand
depends is *faithful*, and its converter pays for the reference's order of operations.

A ranking or a threshold after attention is the exception. A softmax never has all the reference's
bits, and attention mixes its errors into every value. So the order would be paid for in vain.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.halves import HALVES
from tvm_tflite_ext.model.graph import Graph, Model, Operator, Tensor, reachable_graphs

_WEIGHT_TYPES = (*dtypes.BYTES, *dtypes.SUB_BYTE_BITS)
# Below this many narrow weights, the reference's order is cheap, and mostly gives its very bits.
_LARGE_MODEL = 1 << 20
# The steps from floats to floats. All others show in their types.
_FLOAT_STEPS = (
    "CEIL", "FAKE_QUANT", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND", "SIGN",
    "STABLEHLO_FLOOR", "STABLEHLO_REMAINDER", "STABLEHLO_ROUND_NEAREST_EVEN",
)  # fmt: skip
_RANKINGS = ("ARG_MAX", "ARG_MIN", "TOPK_V2")
_THRESHOLDS = ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_PRODUCTS = ("BATCH_MATMUL", "STABLEHLO_DOT_GENERAL")
_SHAPE_READERS = ("SHAPE", "RANK", "ZEROS_LIKE", "FlexTensorListLength")
_BRANCHES = ("IF", "STABLEHLO_CASE")
_LOOPS = ("WHILE", "STABLEHLO_WHILE")
_CALLS = ("CALL", "CALL_ONCE", "STABLEHLO_COMPOSITE")
_VARIABLE_USERS = ("VAR_HANDLE", "ASSIGN_VARIABLE")
# These hand values on, or read none.
_NEVER_STEPS = (*_SHAPE_READERS, *_BRANCHES, *_LOOPS, *_CALLS, *_VARIABLE_USERS)


def faithful_tensors(
    model: Model, entry_graph: Graph, *, only_quantizers: bool = False
) -> dict[int, set[int]]:
    """The faithful tensors by subgraph. An operator is faithful if one of its outputs is.

    With `only_quantizers`, the only steps are QUANTIZE and the dynamic-range layers.
    """
    flow = _Flow(model)
    is_large = _narrow_weights(entry_graph) >= _LARGE_MODEL
    graphs = reachable_graphs(model, [entry_graph.index])
    for graph in graphs:
        for operator in graph.operators:
            flow.add(graph, operator)
    # LiteRT runs no tensor list, so the dynamic-range cells of such a model have no bits to match.
    has_no_reference = any(
        op.name.startswith("FlexTensorList") for g in graphs for op in g.operators
    )
    after_attention = _after_attention(flow, graphs)
    roots: list[Tensor] = []
    for graph in graphs:
        for step in _steps(graph, only_quantizers):
            if has_no_reference and step.name == "FULLY_CONNECTED":
                continue
            is_in_vain = step.name in (*_RANKINGS, *_THRESHOLDS) and step in after_attention
            if not is_in_vain and not (is_large and _is_unsettled(graph, step)):
                roots += _tensors(graph, step.inputs)
        if not only_quantizers:
            roots += _computed_halves(graph)
    found = flow.upstream_of(root for root in roots if _is_inexact(root))
    return {
        graph.index: {t.index for t in graph.tensors if t in found and _is_inexact(t)}
        for graph in model.graphs
    }


def _after_attention(flow: "_Flow", graphs: Sequence[Graph]) -> set[Hashable]:
    """All that depends on a matrix product of something that came from a softmax."""
    operators = [operator for graph in graphs for operator in graph.operators]
    softmaxes = [operator for operator in operators if operator.name == "SOFTMAX"]
    after_softmax = flow.downstream_of(softmaxes)
    mixtures = [each for each in operators if each.name in _PRODUCTS and each in after_softmax]
    return flow.downstream_of(mixtures)


def _tensors(graph: Graph, indices: Sequence[int]) -> list[Tensor]:
    return [graph.tensors[index] for index in indices if index >= 0]


def _is_inexact(tensor: Tensor) -> bool:
    """A tensor list (a variant) hands on whatever floats it holds."""
    return dtypes.is_float(tensor.type) or tensor.type.startswith(("complex", "variant"))


def _steps(graph: Graph, only_quantizers: bool) -> list[Operator]:
    candidates = [operator for operator in graph.operators if operator.name not in _NEVER_STEPS]
    steps = [operator for operator in candidates if _quantizes(graph, operator)]
    if only_quantizers:
        return steps
    guards = _zero_guards(graph)
    return steps + [op for op in candidates if _rounds_or_decides(graph, op) and op not in guards]


def _narrow_weights(graph: Graph) -> int:
    tensors = (t for t in graph.tensors if t.quantization and t.type in _WEIGHT_TYPES)
    return sum(tensor.data.size for tensor in tensors if tensor.data is not None)


def _is_unsettled(graph: Graph, operator: Operator) -> bool:
    """Whether LiteRT itself has no one result to the last bit for this dynamic-range layer.

    Its default kernels quantize a symmetric layer's input asymmetrically, which moves every value
    by more than our rounding can move a few. And a `block_size` has no reference kernel at all.
    """
    operands = _tensors(graph, operator.inputs)
    if operator.name != "FULLY_CONNECTED" or len(operands) < 2:
        return False
    x, weights = operands[:2]
    quantization = weights.quantization
    is_dynamic = x.type == "float32" and weights.type in ("int8", "int4")
    is_plain = weights.data is not None and not operator.options.get("quant_spec")
    if quantization is None or not is_dynamic or not is_plain or weights.is_sparse:
        return False
    if quantization.block_shape:
        return bool(quantization.block_size)
    return not operator.options.get("asymmetric_quantize_inputs")


def _quantizes(graph: Graph, operator: Operator) -> bool:
    """A layer with narrow weights quantizes its float input."""
    operands = _tensors(graph, operator.inputs)
    has_narrow_weights = any(t.quantization and t.type in _WEIGHT_TYPES for t in operands)
    return operator.name == "QUANTIZE" or has_narrow_weights


def _rounds_or_decides(graph: Graph, operator: Operator) -> bool:
    results = _tensors(graph, operator.outputs)
    return operator.name in _FLOAT_STEPS or not all(map(_is_inexact, results))


def _computed_halves(graph: Graph) -> list[Tensor]:
    """A 16-bit float has steps beyond the tolerance, so the operator that gives it counts too."""
    operators = [operator for operator in graph.operators if operator.name != "DENSIFY"]
    results = [result for operator in operators for result in _tensors(graph, operator.outputs)]
    return [result for result in results if result.type in HALVES]


def _zero_guards(graph: Graph) -> set[Operator]:
    """The tests for exactly zero that only steer a SELECT, as in a division that avoids 0 / 0.

    They look for silence or padding, which is zero in any order of rounding.
    """
    used_otherwise = set(graph.outputs)
    for operator in graph.operators:
        is_select = operator.name in ("SELECT", "SELECT_V2")
        used_otherwise.update(operator.inputs[1:] if is_select else operator.inputs)
    return {
        operator
        for operator in graph.operators
        if operator.name in ("EQUAL", "NOT_EQUAL")
        and used_otherwise.isdisjoint(operator.outputs)
        and any(map(_is_zero, _tensors(graph, operator.inputs)))
    }


def _is_zero(tensor: Tensor) -> bool:
    return _is_inexact(tensor) and tensor.data is not None and not tensor.data.any()


class _Flow:
    """Where the bits of each float come from. Nodes are tensors, operators and variables' names.

    A subgraph is analysed once, for all of its callers together.
    """

    def __init__(self, model: Model) -> None:
        self._graphs = model.graphs
        self._sources: dict[Hashable, list[Hashable]] = defaultdict(list)

    def add(self, graph: Graph, operator: Operator) -> None:
        operands = _tensors(graph, operator.inputs)
        results = _tensors(graph, operator.outputs)
        callees = [self._graphs[index] for index in set(operator.called_graphs)]
        if operator.name in _LOOPS:
            self._add_loop(operator, operands, results)
        elif operator.name in _BRANCHES:
            for callee in callees:
                self._add_call(callee, operands[1:], results)
        elif operator.name in _CALLS:
            for callee in callees:
                self._add_call(callee, operands, results)
        elif operator.name == "VAR_HANDLE":
            name = (operator.options.get("container"), operator.options.get("shared_name"))
            for handle in results:
                self._alias(handle, name)
        elif operator.name == "ASSIGN_VARIABLE":
            for handle in operands[:1]:
                self._sources[handle] += operands[1:]
        elif operator.name not in _SHAPE_READERS:
            self._add_computation(operator, operands, results)

    def upstream_of(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        return _reached(nodes, self._sources)

    def downstream_of(self, nodes: Sequence[Hashable]) -> set[Hashable]:
        if not nodes:
            return set()
        users = defaultdict(list)
        for node, sources in self._sources.items():
            for source in sources:
                users[source].append(node)
        return _reached(nodes, users)

    def _add_computation(
        self, operator: Operator, operands: list[Tensor], results: list[Tensor]
    ) -> None:
        self._sources[operator] += operands
        for result in results:
            self._sources[result].append(operator)
        # A recurrent layer also writes its state, by the arithmetic that gives its results.
        for state in (operand for operand in operands if operand.is_variable):
            self._sources[state] += results[:1]

    def _add_call(self, callee: Graph, arguments: list[Tensor], results: list[Tensor]) -> None:
        self._hand_over(arguments, _tensors(callee, callee.inputs))
        self._hand_over(_tensors(callee, callee.outputs), results)

    def _add_loop(self, loop: Operator, initial: list[Tensor], results: list[Tensor]) -> None:
        """The results stand for the carried values: the initial ones, or the body's."""
        self._hand_over(initial, results)
        if "body_subgraph_index" in loop.options:
            self._add_call(self._graphs[loop.options["body_subgraph_index"]], results, results)
            self._add_call(self._graphs[loop.options["cond_subgraph_index"]], results, [])

    def _hand_over(self, givers: list[Tensor], takers: list[Tensor]) -> None:
        # Counts that differ are the converter's to report.
        for giver, taker in zip(givers, takers, strict=False):
            if _is_handle(giver):
                self._alias(giver, taker)
            else:
                self._sources[taker].append(giver)

    def _alias(self, first: Hashable, second: Hashable) -> None:
        """What is assigned through one name of a variable is read through the other."""
        self._sources[first].append(second)
        self._sources[second].append(first)


def _reached(nodes: Iterable[Hashable], edges: Mapping[Hashable, list[Hashable]]) -> set[Hashable]:
    """The nodes and all that their edges lead to. An exact tensor ends a path."""
    found: set[Hashable] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        is_exact = isinstance(node, Tensor) and not (_is_inexact(node) or _is_handle(node))
        if node not in found and not is_exact:
            found.add(node)
            pending += edges.get(node, [])
    return found


def _is_handle(tensor: Tensor) -> bool:
    return tensor.type == "resource"
