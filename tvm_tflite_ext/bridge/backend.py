"""What the frontend needs from a builder, beyond what converters see."""

from abc import abstractmethod
from typing import Any

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Operator


class Retrace(BaseException):
    """A body needs a state that was not handed to it, so it must be traced again. No converter may catch this."""


class Backend(Builder):
    is_relay = False
    # The operator being converted, as a short tag for profiles and as messages name it.
    tag = label = ""

    @abstractmethod
    def expr(self, value: Value) -> Any:
        """The expression of a value, constant or not."""

    @abstractmethod
    def adopt(self, expr: Any, count: int) -> list[tuple[Shape | None, str, Any]]:
        """The shape, if static, the type and the expression of each of `count` results of TVM's converter."""

    @abstractmethod
    def placeholder(self, shape: Shape, dtype: str) -> Value:
        """Stands in for the result of an operator that failed, so that the next can still be checked."""

    @abstractmethod
    def finish(self, inputs: list[Any], outputs: list[Value]) -> list[Any]:
        """The expressions that the main function returns."""

    @abstractmethod
    def converter_arguments(self, parent: Any) -> tuple[Any, ...]:
        """What TVM's OperatorConverter takes after its expression table."""

    def mend_table(self, host: Any) -> None:
        """Correct the entries of TVM's table that serve when one of ours declines. Its WHERE is really SELECT."""
        host.convert_map.pop("WHERE", None)

    def stand_in_shape(self, expr: Any, declared: Shape) -> Shape:
        """What TVM's converters are told of a shape that is known only at run time."""
        return declared

    def trusts_table(self, operator: Operator, graph: GraphView) -> bool:
        """Whether TVM's entry gives LiteRT's numbers for an operator that ours declined."""
        return True

    def abandon(self) -> None:
        """The function being built will never be finished."""

    def check_type(self, name: str, dtype: str) -> None:
        """Refuse a type that the IR cannot hold."""
