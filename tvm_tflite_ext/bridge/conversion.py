"""Converting one subgraph: each operator goes to the entry that TVM's table has for it."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import (
    Error,
    InvalidModelError,
    UnsupportedModelError,
    last_line,
    raise_all,
)
from tvm_tflite_ext.bridge import fallback, refusals
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.views import GraphView, ModelView, Outcome
from tvm_tflite_ext.convert import registry
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.ops.movement.splice import SPLICE, find_splices
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Operator, Tensor

_TVM_NAMES = {"TFLite_Detection_PostProcess": "DETECTION_POSTPROCESS"}


class Conversion:
    """`host` is TVM's OperatorConverter for this subgraph."""

    def __init__(self, host: Any, builder: Backend) -> None:
        self.host, self.builder = host, builder
        self.model: ModelView = host.model
        self.view: GraphView = host.subgraph
        self.graph, self.values = self.view.graph, self.view.values
        builder.mend_table(host)
        self._stock = dict(host.convert_map)
        self._operators = {
            self.view.Operators(op.index)._tab.Pos: op for op in self.graph.operators
        }
        self._guessed: set[int] = set()
        self._used = ""
        for name in registry.all_converters():
            if not self._is_overridden(self._stock.get(name)):
                host.convert_map[name] = self.convert
        self._splices = (
            find_splices(self.graph) if all(map(self._is_ours, ("SLICE", "CONCATENATION"))) else {}
        )

    def _is_ours(self, name: str) -> bool:
        is_in_table = not self.builder.is_relay and self.host.convert_map[name] == self.convert
        return is_in_table and registry.all_converters()[name].is_ours

    def _is_overridden(self, entry: Any) -> bool:
        """Whether a user's subclass of TVM's converter has a method of its own here."""
        return inspect.ismethod(entry) and not entry.__module__.startswith("tvm.")

    def operator_of(self, op: Any) -> Operator:
        return self._operators[op._tab.Pos]

    def run_main(self) -> None:
        """Take the inputs from TVM's expression table, and leave the outputs there."""
        table, names = self.host.exp_tab, self.view.names
        inputs = [table.get_expr(names[index]) for index in self.graph.inputs]
        try:
            for index, expr in zip(self.graph.inputs, inputs, strict=True):
                self._adopt([index], expr)
            outputs = self.builder.finish(inputs, self._run())
        except BaseException:
            self.builder.abandon()
            raise
        for index, expr in zip(self.graph.outputs, outputs, strict=True):
            table.set_expr(names[index], expr, force_override=True)

    def _call_graph(self, index: int, arguments: Sequence[Value]) -> list[Value]:
        view, tags = self.model.view_of(index), (self.builder.tag, self.builder.label)
        require(
            len(arguments) == len(view.graph.inputs),
            f"subgraph {index} takes {len(view.graph.inputs)} inputs, not {len(arguments)}",
        )
        # Names are the subgraph's own, but Relay's parameters are gathered in one table.
        table = copy.copy(self.host.exp_tab)
        table.exprs = {}
        inner: Conversion = type(self.host)(
            self.model, view, table, *self.builder.converter_arguments(self.host)
        ).conversion
        inner.builder = self.builder
        for tensor, value in zip(view.graph.inputs, arguments, strict=True):
            inner._define(tensor, value)
        try:
            return inner._run()
        finally:
            self.host.exp_tab.const_ctr = table.const_ctr
            self.builder.tag, self.builder.label = tags

    def _run(self) -> list[Value]:
        problems, is_faithful = [], self.builder.is_faithful
        faithful = self.model.faithful[self.graph.index]
        for operator in self.graph.operators:
            self.builder.tag, self.builder.label = (
                f"{operator.name}#{operator.index}",
                self.graph.describe(operator),
            )
            self.builder.is_faithful = not faithful.isdisjoint(operator.outputs)
            try:
                self._convert_through_table(operator)
                self.model.outcomes.append(Outcome(self.graph, operator, self._used))
            except Error as error:
                is_real = not self._follows_from_guess(operator, error)
                self.model.outcomes.append(
                    Outcome(
                        self.graph, operator, *((None, str(error)) if is_real else (self._used,))
                    )
                )
                kind = (
                    InvalidModelError
                    if isinstance(error, InvalidModelError)
                    else UnsupportedModelError
                )
                problems += [kind(f"{self.graph.describe(operator)}: {error}")] if is_real else []
                self._guess_outputs(operator)
            if self._guessed.intersection(operator.inputs):
                self._guessed.update(operator.outputs)
        self.builder.is_faithful = is_faithful
        raise_all(problems)
        outputs = [self._value(index) for index in self.graph.outputs]
        for value in outputs if self.view is self.model.main else ():
            if value.dtype in dtypes.NON_NUMERIC:
                raise UnsupportedModelError(
                    f"output {value.name!r} is a {value.dtype} tensor; only numbers are supported"
                )
        return outputs

    def _guess_outputs(self, operator: Operator) -> None:
        for index in operator.outputs:
            tensor = self.graph.tensors[index]
            dtype = "float32" if tensor.type in dtypes.NON_NUMERIC else dtypes.held_as(tensor.type)
            shape = tuple(min(max(size, 1), 1 << 12) for size in tensor.shape[:8])
            self._define(
                index,
                self.builder.placeholder(shape + (2,) * tensor.type.startswith("complex"), dtype),
            )
            self._guessed.add(index)

    def _follows_from_guess(self, operator: Operator, error: Error) -> bool:
        """After a failure, shapes are only what the file declares, and constants are missing."""
        is_about_shape = any(
            word in str(error)
            for word in ("shape", "rank", "axis", "compile time", "TVM's converter")
        )
        return is_about_shape and bool(self._guessed.intersection(operator.inputs))

    def _convert_through_table(self, operator: Operator) -> None:
        if operator.unsupported:
            raise UnsupportedModelError(operator.unsupported)
        entry, op = self.host.convert_map.get(operator.name), self.view.Operators(operator.index)
        if operator in self._splices:
            self._used = "plugin"
            if whole := self._splices[operator]:
                self._convert_by(SPLICE, whole)
        elif entry == self.convert:
            self._convert(operator, op)
        elif entry is None or (operator.is_custom and self._stock.get(operator.name) is entry):
            raise refusals.missing_converter(operator)
        else:
            self._convert_by_tvm(entry, operator, op)

    def convert(self, op: Any) -> Any:
        """Our entry in TVM's table."""
        operator = self.operator_of(op)
        self._convert(operator, op)
        results = [self.builder.expr(self.values[index]) for index in operator.outputs]
        return results[0] if len(results) == 1 else results or None

    def _convert(self, operator: Operator, op: Any) -> None:
        converter, stock = (
            registry.find(operator),
            self._stock.get(_TVM_NAMES.get(operator.name, operator.name)),
        )
        if converter is None:
            raise refusals.missing_converter(operator)
        converter.check_counts(operator)
        folds = all(self._is_constant(index) for index in operator.inputs)
        if stock and self.builder.is_relay and not converter.relay and not folds:
            return self._convert_by_tvm(stock, operator, op)
        try:
            self._convert_by(converter, operator)
        except DeclinedError as declined:
            if not stock or not self.builder.trusts_table(operator, self.view):
                raise
            try:
                self._convert_by_tvm(stock, operator, op)
            except Error as error:
                raise UnsupportedModelError(f"{declined} ({error})") from error

    def _is_constant(self, index: int) -> bool:
        return index < 0 or (self.values.get(index) or self.graph.tensors[index]).data is not None

    def _convert_by(self, converter: registry.Converter, operator: Operator) -> None:
        tensors, self._used = self.graph.tensors, "plugin" if converter.is_ours else "user"
        if dynamic := self.view.dynamic.keys() & operator.inputs:
            raise DeclinedError(
                f"the shape of {tensors[min(dynamic)].name!r} is known only at run time"
            )
        for tensor in (tensors[index] for index in operator.outputs):
            self.builder.check_type(tensor.name, tensor.type)

        def update(position: int, value: Value) -> None:
            if tensors[operator.inputs[position]].is_variable:
                self.builder.set_state(self._state_key(operator.inputs[position]), value)

        operands = [self._value(index) if index >= 0 else None for index in operator.inputs]
        if converter.is_ours and (
            texts := [
                value.name for value in operands if value and value.dtype in ("string", "variant")
            ]
        ):
            raise DeclinedError(f"{texts[0]!r} holds no numbers")
        node = Node(
            operator.name,
            operator.index,
            self.graph.describe(operator),
            operands,
            [tensors[index] for index in operator.outputs],
            [tensors[index] for index in operator.intermediates],
            operator.options,
            operator.custom_options,
            self.model.strict,
            self.model.entry.model.graphs,
            self._call_graph,
            update,
        )
        try:
            converter.check_type(node)
            with np.errstate(all="ignore"):
                results = converter.function(self.builder, node)
        except (Error, Warning):
            raise
        except Exception as error:
            kind, whose = (
                (InvalidModelError, "its operands or options do not fit together")
                if converter.is_ours
                else (UnsupportedModelError, "its converter failed")
            )
            raise kind(f"{whose} ({last_line(error)})") from error
        results = [results] if isinstance(results, Value) else results
        if not isinstance(results, Sequence) or not all(
            isinstance(result, Value) for result in results
        ):
            raise UnsupportedModelError(
                f"its converter must return values from the builder, not {type(results).__name__}"
            )
        require(
            len(results) >= len(operator.outputs) or converter.is_ours,
            f"its converter gives {len(results)} of {len(operator.outputs)} outputs",
        )
        for index, result in zip(operator.outputs, itertools.cycle(results)):
            self._define(index, result)

    def _convert_by_tvm(self, entry: Any, operator: Operator, op: Any) -> None:
        self._used, table = "tvm", self.host.exp_tab
        fallback.check_operands(operator, self.view)
        for index in operator.inputs:
            if index in self.values and self.values[index].data is None:
                table.set_expr(self.view.names[index], self.values[index].expr, force_override=True)
        try:
            if hasattr(self.host, "bb"):
                self.host.bb = self.builder.converter_arguments(self.host)[0]
            result = entry(op) if self.builder.is_relay else entry(op=op)
            if result is not None:
                self._adopt(operator.outputs, result)
        except Error:
            raise
        except Exception as error:
            raise UnsupportedModelError(f"TVM's converter failed: {last_line(error)}") from error

    def _adopt(self, indices: Sequence[int], expr: Any) -> None:
        for index, (shape, dtype, part) in zip(
            indices, self.builder.adopt(expr, len(indices)), strict=True
        ):
            if shape is None:
                self.view.dynamic[index] = self.builder.stand_in_shape(
                    part, self.graph.tensors[index].shape
                )
            else:
                check_shape(shape)
            is_empty = shape is not None and 0 in shape
            self._define(
                index,
                self.builder.constant(np.zeros(shape or ()), dtype)
                if is_empty
                else Value(shape or (), dtype, expr=part),
            )

    def _define(self, index: int, value: Value) -> None:
        self.values[index] = _described(value, self.graph.tensors[index])

    def _state_key(self, index: int) -> str:
        return f"tensor {index} of subgraph {self.graph.index}"

    def _value(self, index: int) -> Value:
        tensor = self.graph.tensors[index]
        if index in self.values:
            return self.values[index]
        if tensor.type in dtypes.NON_NUMERIC:
            return Value(tensor.shape, tensor.type, tensor.data, name=tensor.name)
        if tensor.data is None and not tensor.is_variable and 0 not in tensor.shape:
            raise UnsupportedModelError(f"TVM's converter gave no value for {tensor.name!r}")
        check_shape(tensor.shape)
        data = tensor.data
        if data is None:
            is_offset = tensor.quantization is not None and tensor.type == "int8"
            zero = (
                int(tensor.quantization.zero_points[0]) if tensor.quantization and is_offset else 0
            )
            data = np.full(tensor.shape, np.int64(zero).astype(dtypes.numpy_type(tensor.type)))
        if data.dtype.kind == "c":
            data = np.stack([data.real, data.imag], -1)
        if tensor.is_variable and data.size:
            return _described(self.builder.state(self._state_key(index), data), tensor)
        self._define(index, self.builder.constant(data))
        return self.values[index]


def _described(value: Value, tensor: Tensor) -> Value:
    """With the file's name and quantization. The computed type wins over the declared one."""
    is_held = tensor.type != value.dtype == dtypes.held_as(tensor.type)
    fits = is_held and (value.shape[-1:] == (2,) or not tensor.type.startswith("complex"))
    return dataclasses.replace(
        value,
        name=tensor.name,
        quantization=tensor.quantization,
        file_type=tensor.type if fits else None,
    )
