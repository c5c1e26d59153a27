"""Control flow in Relax: private functions, each marked with the primitive that it stands for.

A function takes its values, then a vector of sizes if any of them varies, then the states that it
uses, and with those the outcome of run-time checks. A parameter or result whose shape varies has
only a rank, until the side that receives it has set the symbols from the vector.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tvm import relax

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.sizes import Symbol
from tvm_tflite_ext.bridge import serial
from tvm_tflite_ext.bridge.relax import crossing, exprs, recursion
from tvm_tflite_ext.bridge.relax.builder import RelaxBuilder, Scope, parameter
from tvm_tflite_ext.bridge.relax.crossing import OpenAxis, Spec
from tvm_tflite_ext.bridge.tvm_types import Binding, Blocks, Expr, Variable
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Body, TensorSpec
from tvm_tflite_ext.convert.scan import scan_by_loop
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.control import Branch, Control, Loop, Scan

_OUT_OF_BOUNDS = "a size is outside its bounds"


@dataclass(frozen=True)
class _Trace:
    """What a body emitted. It becomes a function once its siblings' states are known too."""

    parameters: list[Value]
    bindings: list[Binding]
    results: list[Value]
    scope: Scope

    @property
    def specs(self) -> list[Spec]:
        return list(map(Spec.of, self.results))


class _Callee(NamedTuple):
    """A control function. The sizes of its results' `opened` axes lead the vector that it gives."""

    function: Variable
    results: list[Spec]
    state_keys: list[str]
    opened: dict[OpenAxis, Symbol]
    # Whether it also takes those sizes, ahead of its operands' symbols, and gives those back too.
    carries_sizes: bool = False


def _variables(values: Sequence[Value]) -> list[Variable]:
    return [parameter(value.shape, value.dtype).expr for value in values]


def _state_keys(*traces: _Trace) -> list[str]:
    return list(dict.fromkeys(key for trace in traces for key in trace.scope.state_parameters))


class ControlBuilder(RelaxBuilder):
    @functools.cached_property
    def _callees(self) -> dict[Hashable, _Callee]:
        """Equal bodies are converted once. Nested ones would otherwise double with each level."""
        return {}

    def branch(
        self, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
    ) -> list[Value]:
        return self._call(self._define_branch, (if_true, if_false), [condition, *values])

    def loop(self, condition: Body, body: Body, values: Sequence[Value]) -> list[Value]:
        return self._call(self._define_loop, (condition, body), values)

    def result_specs(self, body: Body, values: Sequence[Value]) -> list[TensorSpec]:
        specs = list(map(Spec.of, values))
        results = self._trace(body, specs, crossing.symbols_of(specs)).results
        return [(result.shape, result.dtype) for result in results]

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        values = [sequence, *carried]
        if all(value.is_fixed and value.known is None for value in values):
            return self._call(self._define_scan, (body,), values)
        specs = [Spec(sequence.shape[1:], sequence.dtype), *map(Spec.of, carried)]
        item = self._trace(body, specs, crossing.symbols_of(specs)).results[0]
        return scan_by_loop(self, body, sequence, carried, (item.shape, item.dtype))

    def _call(
        self, define: Callable[..., _Callee], bodies: tuple[Body, ...], values: Sequence[Value]
    ) -> list[Value]:
        specs = list(map(Spec.of, values))
        identity = (define, bodies, tuple(specs), self.is_faithful)
        if identity not in self._callees:
            self._callees[identity] = define(specs, *bodies)
        callee = self._callees[identity]

        places = list(callee.opened) if callee.carries_sizes else []
        vector = self._vector(values, places, crossing.symbols_of(specs))
        arguments = [*values, *vector, *map(self.state, callee.state_keys)]
        whole = self.bind(relax.Call(callee.function, list(map(self.expr, arguments))))
        parts = [self.bind(whole[position]) for position in range(len(whole.ty.fields))]

        first_state = len(parts) - len(callee.state_keys)
        for key, part in zip(callee.state_keys, parts[first_state:], strict=True):
            self.scope.states[key] = dataclasses.replace(self.state(key), expr=part)
        # Each call has symbols of its own, since its results may outlive the next.
        opened = {
            place: dataclasses.replace(symbol, name=self.new_name())
            for place, symbol in callee.opened.items()
        }
        if opened:
            self._set_sizes(list(opened.values()), parts[len(callee.results)])
        results = crossing.with_sizes(callee.results, opened)
        return list(map(self._received, results, parts))

    # The three kinds

    def _define_branch(self, specs: list[Spec], if_true: Body, if_false: Body) -> _Callee:
        symbols = crossing.symbols_of(specs)
        traces = [self._trace(body, specs[1:], symbols) for body in (if_true, if_false)]
        sides = [trace.specs for trace in traces]
        crossing.require_alike(sides[0], sides[1], "the results of its branches")
        places = crossing.differing_axes(*sides)
        opened = {place: crossing.covering("", place, *sides) for place in places}
        keys = _state_keys(*traces)
        traces = [self._giving_sizes(trace, places, []) for trace in traces]
        first, second = (self._define_body(trace, keys) for trace in traces)

        flag = parameter((), "bool").expr
        rest = _variables([*traces[0].parameters, *self._initial_values(keys)])
        choice = relax.If(flag, relax.Call(first, rest), relax.Call(second, rest))
        with self._function([flag, *rest], Branch(first.name_hint, second.name_hint)) as blocks:
            return _Callee(
                blocks.emit_func_output(choice), crossing.without_facts(sides[0]), keys, opened
            )

    def _define_loop(self, specs: list[Spec], condition: Body, body: Body) -> _Callee:
        given = crossing.symbols_of(specs)
        carried = crossing.Carried(specs, self.new_name, self.max_elements)
        step_trace = self._trace(body, specs, given)
        while carried.widen(step_trace.specs):
            step_trace = self._trace(body, carried.specs, [*carried.opened.values(), *given])
        test_trace = self._trace(condition, carried.specs, [*carried.opened.values(), *given])
        step_trace = self._expecting_room(step_trace, carried)
        step_trace = self._giving_sizes(step_trace, list(carried.opened), given)
        keys = _state_keys(test_trace, step_trace)
        test, step = self._define_body(test_trace, keys), self._define_body(step_trace, keys)

        parameters = _variables([*step_trace.parameters, *self._initial_values(keys)])
        result = recursion.while_loop(self.root.blocks, test, step, parameters, len(keys))
        with self._function(parameters, Loop(test.name_hint, step.name_hint)) as blocks:
            function = blocks.emit_func_output(result)
        return _Callee(function, carried.specs, keys, carried.opened, carries_sizes=True)

    def _define_scan(self, specs: list[Spec], body: Body) -> _Callee:
        sequence_spec, *carried_specs = specs
        length, *item_shape = map(sizes.fixed, sequence_spec.shape)
        dtype = sequence_spec.dtype
        trace = self._trace(body, [Spec(tuple(item_shape), dtype), *carried_specs], [])
        made, *results = crossing.without_facts(trace.specs)
        crossing.require_same(carried_specs, results, "the values before and after its body")
        keys = _state_keys(trace)
        step = self._define_body(trace, keys)
        like = [*trace.parameters[1:], *self._initial_values(keys)]

        def scan_over(count: int, mark: Control | None = None) -> Variable:
            """Scan each half and then the odd item, so that the VM's stack stays shallow."""
            half_count = count // 2
            half = scan_over(half_count) if half_count else None
            sequence = parameter((count, *item_shape), dtype)
            carried = [parameter(value.shape, value.dtype) for value in like]
            with self._function([x.expr for x in (sequence, *carried)], mark) as blocks:
                first, second, odd = self.split(sequence, 0, [half_count, half_count, count % 2])
                calls = [(half, first), (half, second)] if half_count else []
                if count % 2:
                    calls.append((step, self.reshape(odd, item_shape)))
                pieces = []
                for callee, part in calls:
                    arguments = [self.expr(value) for value in (part, *carried)]
                    piece, *carried = self.results(relax.Call(callee, arguments))
                    pieces.append(self.reshape(piece, (-1, *made.shape)))
                return blocks.emit_func_output(self._tuple([self.concatenate(pieces, 0), *carried]))

        stacked = Spec((length, *made.shape), made.dtype)
        function = scan_over(length, Scan(step.name_hint, length))
        return _Callee(function, [stacked, *results], keys, opened={})

    # Sizes on their way in and out

    def _vector(
        self, values: Sequence[Value], places: Sequence[OpenAxis], symbols: Sequence[Symbol]
    ) -> list[Value]:
        """One vector, or none where it would be empty."""
        found = [crossing.size_at(values, place) for place in places]
        found += map(sizes.size_of, symbols)
        return [varying.from_sizes(self, found)] if found else []

    def _set_sizes(self, symbols: Sequence[Symbol], vector: Variable) -> None:
        numbers = self._adopted(vector).value
        for position, symbol in enumerate(symbols):
            number = self.slice(numbers, slice(position, position + 1))
            self.set_size(symbol, self.reshape(number, ()), _OUT_OF_BOUNDS)

    def _received(self, spec: Spec, variable: Variable) -> Value:
        if not sizes.product(spec.shape):
            return self.empty(spec.shape, spec.dtype)
        if not sizes.are_fixed(spec.shape):
            shaped = self.tensor_type(spec.shape, spec.dtype)
            variable = self.scope.blocks.match_cast(variable, shaped, exprs.name_for(self.tag))
        return Value(spec.shape, spec.dtype, expr=variable, known=spec.known_array)

    def _expecting_room(self, trace: _Trace, carried: crossing.Carried) -> _Trace:
        """What a loop's body gives must fit where its values are carried."""
        limit = self.max_elements
        message = f"a value grows past {limit} elements; {varying.RAISE_LIMIT}"
        with self._continuing(trace):
            for place, symbol in carried.opened.items():
                size = crossing.size_at(trace.results, place)
                varying.expect_at_most(self, size, symbol.high, message, "max_elements")
                room = sizes.capacity(sizes.product(carried.specs[place.position].shape))
                varying.expect_elements(self, trace.results[place.position].shape, room, message)
        return trace

    def _giving_sizes(
        self, trace: _Trace, places: Sequence[OpenAxis], symbols: Sequence[Symbol]
    ) -> _Trace:
        with self._continuing(trace):
            vector = self._vector(trace.results, places, symbols)
        return dataclasses.replace(trace, results=[*trace.results, *vector])

    # Bodies and functions

    def _trace(self, body: Body, specs: Sequence[Spec], symbols: Sequence[Symbol]) -> _Trace:
        parameters = [parameter(spec.shape, spec.dtype) for spec in specs]
        vector = [parameter((len(symbols),), "int32")] if symbols else []
        trace = _Trace([*parameters, *vector], [], [], self._new_scope())
        with self._continuing(trace):
            if symbols:
                self._set_sizes(symbols, vector[0].expr)
            received = map(self._received, specs, (value.expr for value in parameters))
            trace.results.extend(body(list(received)))
        return trace

    @contextmanager
    def _continuing(self, trace: _Trace) -> Iterator[None]:
        """Add to a body's bindings."""
        with self._entering(trace.scope) as blocks:
            blocks._begin_dataflow_block()
            try:
                yield
            finally:
                trace.bindings.extend(blocks._end_block().bindings)

    def _define_body(self, trace: _Trace, keys: list[str]) -> Variable:
        """A function that takes and gives every one of the states, used or not."""
        starts, ends = [], []
        for key, like in zip(keys, self._initial_values(keys), strict=True):
            unused = parameter(like.shape, like.dtype)
            starts.append(trace.scope.state_parameters.get(key, unused))
            ends.append(trace.scope.states.get(key, starts[-1]))
        with self._function([value.expr for value in trace.parameters + starts]) as blocks:
            with blocks.dataflow():
                for binding in trace.bindings:
                    blocks.emit_normalized(binding)
                results = blocks.emit_output(self._tuple(trace.results + ends))
            return blocks.emit_func_output(results)

    def _initial_values(self, keys: Sequence[str]) -> list[Value]:
        return [self.constant(self._initial[key]) for key in keys]

    def _tuple(self, values: Sequence[Value]) -> Expr:
        return relax.Tuple(list(map(self.expr, values)))

    @contextmanager
    def _function(
        self, parameters: list[Variable], mark: Control | None = None
    ) -> Iterator[Blocks]:
        attributes = {exprs.PRIMITIVE: serial.dumps(mark)} if mark else None
        with (
            self._entering(self._new_scope()) as blocks,
            blocks.function("body", parameters, attributes, private=True),
        ):
            yield blocks

    def _new_scope(self) -> Scope:
        blocks = relax.BlockBuilder()
        blocks.add_func = self.root.blocks.add_func  # Every function belongs to the one module.
        return Scope(blocks)

    @contextmanager
    def _entering(self, scope: Scope) -> Iterator[Blocks]:
        outer, self.scope = self.scope, scope
        try:
            yield scope.blocks
        finally:
            self.scope = outer
