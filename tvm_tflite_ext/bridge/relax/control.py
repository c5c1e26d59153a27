"""Control flow in Relax: private functions, each marked with the primitive that it stands for.

States, and with them the outcome of run-time checks, travel through bodies as extra values.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tvm import relax

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.relax import exprs, recursion
from tvm_tflite_ext.bridge.relax.builder import PortableBody, RelaxBuilder, Scope, parameter
from tvm_tflite_ext.bridge.tvm_types import Binding, Blocks, Expr, Variable
from tvm_tflite_ext.bridge.views import SharedStates
from tvm_tflite_ext.convert.builder import Body, TensorSpec
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import serial
from tvm_tflite_ext.ir.control import Branch, Control, Loop, Scan


@dataclass(frozen=True)
class _Trace:
    """What a body emitted. It becomes a function once its siblings' states are known too."""

    parameters: list[Value]
    bindings: list[Binding]
    results: list[Value]
    scope: Scope


class _Callee(NamedTuple):
    """A control function, which takes and gives these states after its own values."""

    function: Variable
    state_keys: list[str]


def _specs(values: Sequence[Value]) -> list[TensorSpec]:
    return [(value.shape, value.dtype) for value in values]


def _variables(specs: Sequence[TensorSpec]) -> list[Variable]:
    return [parameter(*spec).expr for spec in specs]


def _state_keys(*traces: _Trace) -> list[str]:
    return list(dict.fromkeys(key for trace in traces for key in trace.scope.state_parameters))


def _require_same(first: Sequence[Value], second: Sequence[Value], what: str) -> None:
    def listed(values: Sequence[Value]) -> str:
        return ", ".join(f"{value.dtype} {list(value.shape)}" for value in values)

    if _specs(first) != _specs(second):
        found = f"({listed(first)}) and ({listed(second)})"
        raise UnsupportedModelError(f"{what} must have static shapes and types, but are {found}")


class ControlBuilder(RelaxBuilder):
    def __init__(self, blocks: Blocks, portable_body: PortableBody, shared: SharedStates) -> None:
        super().__init__(blocks, portable_body, shared)
        # Equal bodies are converted once. Nested ones would otherwise double with each level.
        self._callees: dict[Hashable, _Callee] = {}

    def branch(
        self, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
    ) -> list[Value]:
        return self._call(self._define_branch, (if_true, if_false), [condition, *values])

    def loop(self, condition: Body, body: Body, values: Sequence[Value]) -> list[Value]:
        return self._call(self._define_loop, (condition, body), values)

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        return self._call(self._define_scan, (body,), [sequence, *carried])

    def _call(
        self, define: Callable[..., _Callee], bodies: tuple[Body, ...], values: Sequence[Value]
    ) -> list[Value]:
        specs = _specs(values)
        identity = (define, bodies, tuple(specs), self.is_faithful)
        if identity not in self._callees:
            self._callees[identity] = define(specs, *bodies)
        function, keys = self._callees[identity]

        arguments = [*values, *map(self.state, keys)]
        results = self.results(relax.Call(function, list(map(self.expr, arguments))))
        count = len(results) - len(keys)
        self.scope.states.update(zip(keys, results[count:], strict=True))
        return results[:count]

    def _define_branch(self, specs: list[TensorSpec], if_true: Body, if_false: Body) -> _Callee:
        traces = [self._trace(body, specs[1:]) for body in (if_true, if_false)]
        _require_same(traces[0].results, traces[1].results, "the results of its branches")
        keys = _state_keys(*traces)
        first, second = (self._define_body(trace, keys) for trace in traces)

        flag, *rest = parameters = _variables(specs + self._state_specs(keys))
        choice = relax.If(flag, relax.Call(first, rest), relax.Call(second, rest))
        with self._function(parameters, Branch(first.name_hint, second.name_hint)) as blocks:
            return _Callee(blocks.emit_func_output(choice), keys)

    def _define_loop(self, specs: list[TensorSpec], condition: Body, body: Body) -> _Callee:
        test_trace, step_trace = self._trace(condition, specs), self._trace(body, specs)
        what = "the values before and after its body"
        _require_same(step_trace.parameters, step_trace.results, what)
        keys = _state_keys(test_trace, step_trace)
        test, step = self._define_body(test_trace, keys), self._define_body(step_trace, keys)

        parameters = _variables(specs + self._state_specs(keys))
        result = recursion.while_loop(self.root.blocks, test, step, parameters, len(keys))
        with self._function(parameters, Loop(test.name_hint, step.name_hint)) as blocks:
            return _Callee(blocks.emit_func_output(result), keys)

    def _define_scan(self, specs: list[TensorSpec], body: Body) -> _Callee:
        ((length, *item_shape), dtype), *carried_specs = specs
        trace = self._trace(body, [(tuple(item_shape), dtype), *carried_specs])
        what = "the values before and after its body"
        _require_same(trace.parameters[1:], trace.results[1:], what)
        keys = _state_keys(trace)
        step = self._define_body(trace, keys)
        carried_specs += self._state_specs(keys)

        def scan_over(count: int, mark: Control | None = None) -> Variable:
            """By halves and then the odd item, so that the VM's stack stays shallow."""
            half_count = count // 2
            half = scan_over(half_count) if half_count else None
            sequence = parameter((count, *item_shape), dtype)
            carried = [parameter(*spec) for spec in carried_specs]
            with self._function([x.expr for x in (sequence, *carried)], mark) as blocks:
                first, second, odd = self.split(sequence, 0, [half_count, half_count, count % 2])
                calls = [(half, first), (half, second)] if half_count else []
                if count % 2:
                    calls.append((step, self.reshape(odd, item_shape)))
                pieces = []
                for callee, part in calls:
                    arguments = [self.expr(value) for value in (part, *carried)]
                    piece, *carried = self.results(relax.Call(callee, arguments))
                    pieces.append(self.reshape(piece, (-1, *trace.results[0].shape)))
                results = [self.concatenate(pieces, 0), *carried]
                return blocks.emit_func_output(self._tuple(results))

        return _Callee(scan_over(length, Scan(step.name_hint, length)), keys)

    def _trace(self, body: Body, specs: Sequence[TensorSpec]) -> _Trace:
        parameters = [parameter(*spec) for spec in specs]
        with self._new_scope() as scope:
            scope.blocks._begin_dataflow_block()
            try:
                results = list(body(parameters))
            finally:
                block = scope.blocks._end_block()
        return _Trace(parameters, list(block.bindings), results, scope)

    def _define_body(self, trace: _Trace, keys: list[str]) -> Variable:
        """A function that takes and gives every one of the states, used or not."""
        starts, ends = [], []
        for key, spec in zip(keys, self._state_specs(keys), strict=True):
            starts.append(trace.scope.state_parameters.get(key) or parameter(*spec))
            ends.append(trace.scope.states.get(key, starts[-1]))
        with self._function([value.expr for value in trace.parameters + starts]) as blocks:
            with blocks.dataflow():
                for binding in trace.bindings:
                    blocks.emit_normalized(binding)
                results = blocks.emit_output(self._tuple(trace.results + ends))
            return blocks.emit_func_output(results)

    def _state_specs(self, keys: Sequence[str]) -> list[TensorSpec]:
        return [(self._initial[key].shape, self._initial[key].dtype.name) for key in keys]

    def _tuple(self, values: Sequence[Value]) -> Expr:
        return relax.Tuple(list(map(self.expr, values)))

    @contextmanager
    def _function(
        self, parameters: list[Variable], mark: Control | None = None
    ) -> Iterator[Blocks]:
        attributes = {exprs.PRIMITIVE: serial.dumps(mark)} if mark else None
        with (
            self._new_scope() as scope,
            scope.blocks.function("body", parameters, attributes, private=True),
        ):
            yield scope.blocks

    @contextmanager
    def _new_scope(self) -> Iterator[Scope]:
        outer, blocks = self.scope, relax.BlockBuilder()
        blocks.add_func = self.root.blocks.add_func  # Every function belongs to the one module.
        self.scope = Scope(blocks)
        try:
            yield self.scope
        finally:
            self.scope = outer
