"""Our handlers in the converter table of one subgraph. TVM's own loop calls them.

Every handler, ours or not, runs under `_Supervised`. That records a failure and marks the outputs
unknown, so that the loop goes on and the last handler can report all problems at once.
"""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tvm_tflite_ext.base import dtypes, generation
from tvm_tflite_ext.base.errors import (
    Error,
    InternalError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedModelError,
    is_out_of_memory,
    raise_all,
)
from tvm_tflite_ext.bridge import refusals
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.frontend_forms import POSITIONS
from tvm_tflite_ext.bridge.tensors import ReadsUnknown, Tensors
from tvm_tflite_ext.bridge.tvm_types import Expr, Handler, Host
from tvm_tflite_ext.bridge.views import GraphView, ModelView, OperatorView, Outcome
from tvm_tflite_ext.convert import registry
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.ops.movement.splice import SPLICE, SPLICED, find_splices
from tvm_tflite_ext.convert.result_types import as_computed
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import OMITTED, Operator, reachable_graphs
from tvm_tflite_ext.model.variables import borrowed_initializers

# TVM's keys for the custom operators that it knows.
_TVM_NAMES = {"TFLite_Detection_PostProcess": "DETECTION_POSTPROCESS"}


@dataclass(frozen=True)
class _Supervised:
    conversion: "Conversion"
    handler: Handler

    def __call__(self, op: OperatorView) -> Expr:
        return self.conversion.run_handler(self.handler, op)


class Conversion:
    """`host` is TVM's converter for the subgraph, whose table this fills."""

    def __init__(self, host: Host, builder: Backend) -> None:
        self.builder = builder
        self._host = host
        self._model: ModelView = host.model
        self._view: GraphView = host.subgraph
        self._graph = self._view.graph
        self._tensors = Tensors(self._view, host.exp_tab, builder)
        self._problems: list[Error] = []
        self._current: Operator | None = None
        self._converted_by = ""
        # The tensors that TVM has stored since our last look at its table.
        self._unread = list(self._graph.inputs)
        self._next_position = 0
        self._positions = {each: place for place, each in enumerate(self._graph.operators)}
        self._parameters = [host.exp_tab.exprs.get(self._view.names[i]) for i in self._graph.inputs]

        self._tvms_handlers = dict(host.convert_map)
        names = {*registry.all_converters(), *(op.name for op in self._graph.operators)}
        ours = {name for name in names if not _is_overridden(host.convert_map.get(name))}
        host.convert_map.update(dict.fromkeys(ours, _Supervised(self, self._convert)))
        can_splice = all(name in ours and registry.is_ours(name) for name in SPLICED)
        self._splices = find_splices(self._graph) if can_splice else {}

    def start(self) -> None:
        """Called just before TVM's loop, when a subclass has made its changes to the table."""
        for name, handler in self._host.convert_map.items():
            if not isinstance(handler, _Supervised):
                foreign = functools.partial(self._convert_by_handler, handler, is_tvms=False)
                self._host.convert_map[name] = _Supervised(self, foreign)
        if not self._graph.operators:
            self._catch_up(0)
            self._finish()

    def run_handler(self, handler: Handler, op: OperatorView) -> Expr:
        operator = op.operator
        if operator is self._current:  # A user's handler wraps one of ours.
            handler(op)
            return self._tensors.as_result(operator.outputs)
        try:
            if operator is self._graph.operators[0] and self._view is self._model.main:
                self._borrow_initial_values()
            self._catch_up(self._positions[operator])
            result = self._attempt(handler, op)
            if operator is self._graph.operators[-1]:
                self._finish()
        except BaseException:
            if self._view.callers_builder is None:
                self.builder.abandon()
            raise
        return result

    def _borrow_initial_values(self) -> None:
        """A variable starts from the same value, whichever signature holds its CALL_ONCE."""
        for index in borrowed_initializers(self._model.entry):
            with self.builder.initializing():
                self._call_graph(index, [])

    def _catch_up(self, position: int) -> None:
        """Take from TVM's table the results of the operators before this one."""
        for operator in self._graph.operators[self._next_position : position]:
            self._unread += operator.outputs
        self._tensors.take_from_table(self._unread)
        self._unread, self._next_position = [], position

    def _attempt(self, handler: Handler, op: OperatorView) -> Expr:
        """Run a handler and record the outcome. A problem is kept for `_finish` to report."""
        operator = op.operator
        label = self._graph.describe(operator)
        faithful = self._model.faithful[self._graph.index]
        self.builder.tag = f"{operator.name}#{operator.index}"
        self.builder.label = label
        self.builder.is_faithful = not faithful.isdisjoint(operator.outputs)
        self._current, self._converted_by = operator, "tvm"
        result = None
        try:
            if operator.unsupported:
                raise UnsupportedModelError(operator.unsupported)
            handler(op)
            result = self._tensors.as_result(operator.outputs)
            outcome = Outcome(self._graph, operator, self._converted_by)
        except ReadsUnknown:
            self._tensors.mark_unknown(operator.outputs)
            outcome = Outcome(self._graph, operator, self._converted_by)
        except (OutOfMemoryError, InternalError):
            raise
        except Error as error:
            self._tensors.mark_unknown(operator.outputs)
            self._problems.append(refusals.labelled(error, label))
            outcome = Outcome(self._graph, operator, None, str(error))
        self._current = None
        self._model.outcomes.append(outcome)
        if not self._tensors.are_known(operator.outputs):
            self._name_unreached(operator)
        return result

    def _name_unreached(self, caller: Operator) -> None:
        """A failure may hide an operator's subgraphs. Report what in them has no converter."""
        if not caller.called_graphs:
            return
        reached = {outcome.operator for outcome in self._model.outcomes}
        for graph in reachable_graphs(self._model.entry.model, caller.called_graphs):
            for operator in graph.operators:
                if operator in reached or self._has_converter(operator):
                    continue
                error = refusals.missing_converter(operator)
                self._problems.append(refusals.labelled(error, graph.describe(operator)))
                self._model.outcomes.append(Outcome(graph, operator, None, str(error)))

    def _has_converter(self, operator: Operator) -> bool:
        return bool(registry.find(operator) or self._tvms_handler(operator))

    def _finish(self) -> None:
        """Report all problems after the last operator, or else hand TVM the outputs."""
        raise_all(self._problems)
        if self._view.callers_builder is not None:
            return
        outputs = [self._tensors.value(index) for index in self._graph.outputs]
        for value in outputs:
            if value.type in dtypes.NON_NUMERIC and self._view is self._model.main:
                raise UnsupportedModelError(
                    f"output {value.name!r} is a {value.type} tensor; only numbers are supported"
                )
        exprs = self.builder.finish(self._parameters, outputs)
        for index, expr in zip(self._graph.outputs, exprs, strict=True):
            self._host.exp_tab.exprs[self._view.names[index]] = expr

    # Who converts an operator

    def _convert(self, op: OperatorView) -> None:
        """Our handler, for every operator."""
        operator = op.operator
        if operator in self._splices:  # Several operators that are converted as one.
            self._converted_by = "plugin"
            whole = self._splices[operator]
            if whole is not None:
                self._convert_by(SPLICE, whole)
            return

        converter, tvms = registry.find(operator), self._tvms_handler(operator)
        if converter is None:
            if tvms is None:
                raise refusals.missing_converter(operator)
            self._convert_by_handler(tvms, op)
            return

        converter.check_counts(operator)
        folds = all(self._tensors.is_constant(i) for i in operator.inputs if i != OMITTED)
        if tvms and not folds and self.builder.prefers_tvm(converter, operator, self._view):
            self._convert_by_tvm_first(tvms, converter, op)
        else:
            self._convert_by_ours_first(converter, tvms, op)

    def _convert_by_ours_first(
        self, converter: registry.Converter, tvms: Handler | None, op: OperatorView
    ) -> None:
        try:
            self._convert_by(converter, op.operator)
        except DeclinedError as declined:
            if tvms is None or not self.builder.trusts_tvm(op.operator, self._view):
                raise
            try:
                self._convert_by_handler(tvms, op)
            except (InvalidModelError, UnsupportedModelError) as error:
                raise refusals.after_fallback(declined, error) from error

    def _convert_by_tvm_first(
        self, tvms: Handler, converter: registry.Converter, op: OperatorView
    ) -> None:
        try:
            self._convert_by_handler(tvms, op)
        except UnsupportedModelError as refusal:
            try:
                self._convert_by(converter, op.operator)
            except DeclinedError as declined:
                raise UnsupportedModelError(f"{refusal}, and for ours {declined}") from refusal

    def _tvms_handler(self, operator: Operator) -> Handler | None:
        name = _TVM_NAMES.get(operator.name) if operator.is_custom else operator.name
        return self._tvms_handlers.get(name or "")

    def _convert_by(self, converter: registry.Converter, operator: Operator) -> None:
        declared = self._graph.tensors
        self._converted_by = "plugin" if converter.is_ours else "user"
        for index in operator.inputs:
            if index in self._view.shapeless:
                name = declared[index].name
                raise DeclinedError(f"TVM's converter gives {name!r} no shape before a run")
        for index in operator.outputs:
            self.builder.check_type(declared[index].name, declared[index].type)
        results = converter.run(self.builder, self._node(operator))
        for index, result in zip(operator.outputs, results, strict=False):
            self._tensors.define(index, result)

    def _node(self, operator: Operator) -> Node:
        declared, tensors = self._graph.tensors, self._tensors
        operands = [None if i == OMITTED else tensors.value(i) for i in operator.inputs]
        outputs = [
            declared[index]
            if index in self._graph.outputs
            else as_computed(operator.name, operands, declared[index])
            for index in operator.outputs
        ]
        return Node(
            name=operator.name,
            index=operator.index,
            label=self._graph.describe(operator),
            operands=operands,
            outputs=outputs,
            intermediates=[declared[index] for index in operator.intermediates],
            options=operator.options,
            custom_data=operator.custom_options,
            strict=self._model.strict,
            graphs=self._model.entry.model.graphs,
            call_graph=self._call_graph,
            update=lambda position, value: tensors.update(operator.inputs[position], value),
        )

    def _convert_by_handler(self, handler: Handler, op: OperatorView, is_tvms: bool = True) -> None:
        """Convert an operator with TVM's own handler, or with one that a user put in its table."""
        operator = op.operator
        if is_tvms:
            self._converted_by = "tvm"
            refusals.check_for_tvm(operator, self._view)
        self._tensors.put_in_table(operator.inputs)
        try:
            result = handler(op) if generation.is_relay() else handler(op=op)
            if is_tvms and operator.name in POSITIONS:  # TVM ignores the file's type for these.
                result = self.builder.with_type(result, self._graph.tensors[op.Outputs(0)].type)
            if result is not None:
                self._tensors.adopt(operator.outputs, result)
        except Exception as error:
            if isinstance(error, Error | Warning) or is_out_of_memory(error):
                raise
            raise refusals.handler_failed(error, operator, self._view, is_tvms) from error

    def _call_graph(self, index: int, arguments: Sequence[Value]) -> list[Value]:
        """Convert a subgraph in place, again through TVM's loop."""
        view = self._model.view_of(index)
        view.callers_builder = self.builder
        inputs = view.graph.inputs
        message = f"subgraph {index} takes {len(inputs)} inputs, not {len(arguments)}"
        require(len(arguments) == len(inputs), message)

        # Names are the subgraph's own, but Relay's parameters are gathered in one table.
        table = copy.copy(self._host.exp_tab)
        table.exprs = {}
        host = self.builder.new_host(self._host, view, table)
        tensors: Tensors = host.conversion._tensors
        for tensor, value in zip(inputs, arguments, strict=True):
            tensors.define(tensor, value)

        builder = self.builder
        tag, label, is_faithful = builder.tag, builder.label, builder.is_faithful
        try:
            host.check_unsupported_ops()
            builder.run_loop(host)
            host.conversion._catch_up(len(view.graph.operators))
        finally:
            self._host.exp_tab.const_ctr = table.const_ctr
            builder.tag, builder.label, builder.is_faithful = tag, label, is_faithful
        return [tensors.value(tensor) for tensor in view.graph.outputs]


def _is_overridden(handler: Handler | None) -> bool:
    """Whether a user's subclass of TVM's converter has a method of its own for this handler."""
    method = handler.func if isinstance(handler, functools.partial) else handler
    return hasattr(method, "__self__") and not method.__module__.startswith("tvm.")
