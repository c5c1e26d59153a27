"""Control flow in Relax: private functions with a portable body, each marked with the primitive that it stands for.

States, and with them the outcome of run-time checks, travel through bodies as extra values.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tvm import relax

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.backend import Retrace
from tvm_tflite_ext.bridge.relax_builder import RelaxBuilder, Scope
from tvm_tflite_ext.convert.builder import Body, TensorSpec
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import serial
from tvm_tflite_ext.ir.control import Branch, Control, Loop, Scan

# A function's global variable and what it returns.
Function: TypeAlias = tuple[Any, list[TensorSpec]]


def _specs(values: Sequence[Value]) -> list[TensorSpec]:
    return [(value.shape, value.dtype) for value in values]


def _require_same(first: list[TensorSpec], second: list[TensorSpec], what: str) -> None:
    if first != second:
        listed = (
            ", ".join(f"{dtype} {list(shape)}" for shape, dtype in specs)
            for specs in (first, second)
        )
        raise UnsupportedModelError(
            f"{what} must have static shapes and types, but are ({') and ('.join(listed)})"
        )


class ControlBuilder(RelaxBuilder):
    def branch(
        self, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
    ) -> list[Value]:
        def build(keys: list[str], specs: list[TensorSpec]) -> Any:
            (first, results), (second, others) = (
                self._trace(body, specs[1:], keys) for body in (if_true, if_false)
            )
            _require_same(results, others, "the results of its branches")
            flag, *rest = parameters = self._parameters(specs)
            body = relax.If(flag, relax.Call(first, rest), relax.Call(second, rest))
            return self._define(parameters, lambda: body, Branch(first.name_hint, second.name_hint))

        return self._call(build, [condition, *values])

    def loop(self, condition: Body, body: Body, values: Sequence[Value]) -> list[Value]:
        def build(keys: list[str], specs: list[TensorSpec]) -> Any:
            test, (step, results) = (
                self._trace(condition, specs, keys)[0],
                self._trace(body, specs, keys),
            )
            _require_same(specs, results, "the values before and after its body")
            parameters = self._parameters(specs)
            result_type = relax.TupleType([parameter.ty for parameter in parameters])
            declared = relax.Function(parameters, relax.Tuple(parameters), result_type).with_attr(
                "declares", step.name_hint
            )
            itself = self.root.blocks.add_func(declared, "loop")

            def recurse() -> Any:
                flag = self.bind(self.bind(relax.Call(test, parameters))[0])
                stepped = relax.Call(step, parameters)
                again = relax.Call(
                    itself, [relax.TupleGetItem(stepped, i) for i in range(len(specs))]
                )
                return relax.If(flag, again, relax.Tuple(parameters))

            return self._define(parameters, recurse, Loop(test.name_hint, step.name_hint), itself)

        return self._call(build, values)

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        def build(keys: list[str], specs: list[TensorSpec]) -> Any:
            shape, dtype = specs[0]
            step, results = self._trace(body, [(shape[1:], dtype), *specs[1:]], keys)
            _require_same(specs[1:], results[1:], "the values before and after its body")

            def over(length: int, mark: Control | None = None) -> Any:
                """By halves, so that the VM's stack stays shallow."""
                half = over(length // 2) if length > 1 else None
                parameters = self._parameters([((length, *shape[1:]), dtype), *specs[1:]])

                def run() -> Any:
                    (whole, *state), pieces = self._values(parameters), []
                    sizes = [length // 2] * 2 * (length > 1) + [1] * (length % 2)
                    for position, part in enumerate(self.split(whole, 0, sizes)):
                        callee, part = (
                            (half, part)
                            if half and position < 2
                            else (step, self.reshape(part, shape[1:]))
                        )
                        piece, *state = self.results(
                            relax.Call(callee, [self.expr(value) for value in (part, *state)])
                        )
                        pieces.append(self.reshape(piece, (-1, *results[0][0])))
                    return relax.Tuple(
                        [self.expr(value) for value in (self.concatenate(pieces, 0), *state)]
                    )

                return self._define(parameters, run, mark)

            return over(shape[0], Scan(step.name_hint, shape[0]))

        return self._call(build, [sequence, *carried])

    def _call(
        self, build: Callable[[list[str], list[TensorSpec]], Any], values: Sequence[Value]
    ) -> list[Value]:
        keys: list[str] = []
        while True:
            arguments = [*values, *map(self.state, keys)]
            try:
                callee = build(keys, _specs(arguments))
                break
            except Retrace as missing:
                keys.append(missing.args[0])
        results = self.results(relax.Call(callee, list(map(self.expr, arguments))))
        count = len(results) - len(keys)
        self.scope.states.update(zip(keys, results[count:], strict=True))
        return results[:count]

    def _parameters(self, specs: Sequence[TensorSpec]) -> list[Any]:
        return [self.placeholder(*spec).expr for spec in specs]

    def _values(self, parameters: Sequence[Any]) -> list[Value]:
        return [self.results(parameter)[0] for parameter in parameters]

    def _trace(self, body: Body, specs: list[TensorSpec], keys: list[str]) -> Function:
        """The last of `specs` are the states that `keys` name. They follow the body's results too."""
        parameters, count, results = self._parameters(specs), len(specs) - len(keys), []

        def run() -> Any:
            with self.scope.blocks.dataflow():
                values = self._values(parameters)
                self.scope.states.update(zip(keys, values[count:], strict=True))
                try:
                    results.extend([*body(values[:count]), *map(self.state, keys)])
                except BaseException:
                    self.abandon()
                    raise
                return self.scope.blocks.emit_output(relax.Tuple(list(map(self.expr, results))))

        return self._define(parameters, run), _specs(results)

    def _define(
        self,
        parameters: list[Any],
        body: Callable[[], Any],
        mark: Control | None = None,
        declared: Any = None,
    ) -> Any:
        outer, blocks = self.scope, relax.BlockBuilder()
        blocks.add_func = self.root.blocks.add_func  # Every function belongs to the one module.
        self.scope = Scope(blocks)
        try:
            with blocks.function(
                "body",
                parameters,
                {serial.ATTRIBUTE: serial.dumps(mark)} if mark else None,
                private=True,
            ):
                result = body()
                if declared:
                    blocks.add_func = lambda function, _: self.root.blocks.update_func(
                        declared, function
                    )
                return blocks.emit_func_output(result) or declared
        finally:
            self.scope = outer
