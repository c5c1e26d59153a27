"""Resource variables, which all signatures of a file share by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.graph import Graph, Model, Operator, Tensor


class Variable(NamedTuple):
    container: bytes
    shared_name: bytes

    @staticmethod
    def of(handle_options: Mapping[str, Any]) -> "Variable":
        return Variable(*(handle_options.get(name) or b"" for name in Variable._fields))

    @property
    def key(self) -> str:
        """The key of the state that holds the variable."""
        return f"variable {self.container!r} {self.shared_name!r}"

    @property
    def name(self) -> str:
        return b"/".join(filter(None, self)).decode(errors="replace")


# Stands for all the caches that odml.update_kv_cache keeps, which signatures share too.
_KV_CACHE = Variable(b"odml", b"kv_cache")


def variable_tensor_key(graph: Graph, index: int) -> str:
    """The key of the state that holds a variable tensor, such as an LSTM's."""
    return f"tensor {index} of subgraph {graph.index}"


@dataclass
class Usage:
    """What a subgraph and its callees do to variables, apart from initializing them.

    It follows no handle that is passed to a subgraph.
    """

    # Each variable that has a handle, with a tensor that holds its value if any does.
    named: dict[Variable, Tensor | None] = field(default_factory=dict)
    assigned: set[Variable] = field(default_factory=set)
    read_first: set[Variable] = field(default_factory=set)
    # The subgraphs of its CALL_ONCE operators.
    initializers: set[int] = field(default_factory=set)

    def note(self, graph: Graph, operator: Operator, handles: dict[int, Variable]) -> None:
        if operator.name == "VAR_HANDLE" and operator.outputs:
            variable = handles[operator.outputs[0]] = Variable.of(operator.options)
            self.named.setdefault(variable, None)
        if not operator.inputs or operator.inputs[0] not in handles:
            return
        variable = handles[operator.inputs[0]]
        if operator.name == "ASSIGN_VARIABLE":
            self.assigned.add(variable)
        elif operator.name == "READ_VARIABLE" and operator.outputs:
            self.named[variable] = graph.tensors[operator.outputs[0]]
            if variable not in self.assigned:
                self.read_first.add(variable)


def usage_of(model: Model, graph: Graph) -> Usage:
    usage = Usage()
    _visit(model, graph, usage, visited={graph.index})
    return usage


def _visit(model: Model, graph: Graph, usage: Usage, visited: set[int]) -> None:
    handles: dict[int, Variable] = {}
    if any(operator.name == "odml.update_kv_cache" for operator in graph.operators):
        usage.named.setdefault(_KV_CACHE, None)
    for operator in _builtins(graph):
        usage.note(graph, operator, handles)
        if operator.name == "CALL_ONCE":
            usage.initializers.update(operator.called_graphs)
            continue
        for index in operator.called_graphs:
            if index not in visited:
                visited.add(index)
                _visit(model, model.graphs[index], usage, visited)


def constant_variables(model: Model) -> set[str]:
    """The keys of a model's variables, if nothing assigns any of them but its initializers."""
    operators = [(graph, operator) for graph in model.graphs for operator in _builtins(graph)]
    initializers = {i for _, op in operators if op.name == "CALL_ONCE" for i in op.called_graphs}
    assigning = {graph.index for graph, op in operators if op.name == "ASSIGN_VARIABLE"}
    if not assigning <= initializers:
        return set()
    return {Variable.of(op.options).key for _, op in operators if op.name == "VAR_HANDLE"}


def _builtins(graph: Graph) -> Iterator[Operator]:
    return (operator for operator in graph.operators if not operator.is_custom)


def _other_usages(model: Model, entries: Sequence[Entry]) -> Iterator[tuple[str, Usage]]:
    """Give the key and the usage of each signature that is not among the entries."""
    known = {entry.graph.index for entry in entries}
    for signature in model.signatures:
        if signature.graph not in known:
            known.add(signature.graph)
            yield signature.key, usage_of(model, model.graphs[signature.graph])


def _assigned_by(model: Model, graphs: set[int]) -> set[Variable]:
    return set().union(*(usage_of(model, model.graphs[index]).assigned for index in graphs))


def borrowed_initializers(entry: Entry) -> list[int]:
    """The subgraphs that initialize the entry's variables, but that only other signatures call."""
    model, own = entry.model, usage_of(entry.model, entry.graph)
    if not own.named:
        return []
    theirs = set().union(*(usage.initializers for _, usage in _other_usages(model, [entry])))
    candidates = sorted(theirs - own.initializers)
    return [index for index in candidates if _assigned_by(model, {index}) & own.named.keys()]


def check_initializers(entries: Sequence[Entry]) -> None:
    """Refuse a variable with two initializers. In LiteRT the second would set it back later."""
    if len(entries) == 1:
        return
    model = entries[0].model
    called = set().union(*(usage_of(model, entry.graph).initializers for entry in entries))
    initializers: dict[Variable, int] = {}
    for index in sorted(called):
        for variable in _assigned_by(model, {index}):
            if initializers.setdefault(variable, index) != index:
                both = f"subgraphs {initializers[variable]} and {index}"
                problem = f"{both} both initialize the variable {variable.name!r}"
                raise UnsupportedModelError(f"{problem}; compile these signatures apart")


def shared_with_others(entries: Sequence[Entry]) -> dict[str, Variable]:
    """Map each signature that is left out to a variable that it shares with these, if any."""
    model = entries[0].model
    ours = {variable for entry in entries for variable in usage_of(model, entry.graph).named}
    if not ours:
        return {}
    shared = {key: ours & usage.named.keys() for key, usage in _other_usages(model, entries)}
    return {key: min(variables) for key, variables in shared.items() if variables}


def running_order(entries: Sequence[Entry]) -> list[int]:
    """Their positions, so that a variable has a value, and so a shape, before it is read."""
    model = entries[0].model
    pending = {position: usage_of(model, entry.graph) for position, entry in enumerate(entries)}
    initialized = {
        position: _assigned_by(model, usage.initializers) for position, usage in pending.items()
    }
    known: set[Variable] = set()

    def lateness(position: int) -> tuple[bool, bool]:
        lacking = pending[position].read_first - initialized[position] - known
        return bool(lacking), not initialized[position]

    order = []
    while pending:
        position = min(pending, key=lateness)
        known |= initialized[position] | pending.pop(position).assigned
        order.append(position)
    return order
