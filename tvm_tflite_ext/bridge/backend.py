"""What an import needs from a builder, beyond what converters see."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.bridge.tvm_types import Expr, ExprTable, Host
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.registry import Converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Operator

if TYPE_CHECKING:
    from tvm_tflite_ext.bridge.views import GraphView


class Adopted(NamedTuple):
    """A tensor from one of TVM's converters. Its value's shape means nothing unless it has one."""

    value: Value
    has_shape: bool = True


class Backend(Builder):
    # The operator being converted, as a short tag for profiles and as messages name it.
    tag = ""
    label = ""

    @abstractmethod
    def expr(self, value: Value) -> Expr:
        """The expression of a value, constant or not."""

    @abstractmethod
    def pack(self, exprs: Sequence[Expr]) -> Expr:
        """Several results, as an entry of TVM's table returns them."""

    @abstractmethod
    def adopt(self, result: Expr, count: int) -> list[Adopted]:
        """The `count` tensors in what an entry of TVM's table returned."""

    @abstractmethod
    def finish(self, inputs: Sequence[Expr], outputs: Sequence[Value]) -> list[Expr]:
        """The expressions that the main function returns."""

    @abstractmethod
    def new_host(self, caller: Host, view: "GraphView", table: ExprTable) -> Host:
        """A converter of the caller's class, for a subgraph that it calls."""

    @abstractmethod
    def run_loop(self, host: Host) -> None:
        """Have TVM call the host's table entry for each operator."""

    @abstractmethod
    def written_shapes(self, shapes: Sequence[Shape]) -> list[Sequence[object]]:
        """The shapes of the inputs, as TVM's `shape_dict` holds them."""

    @abstractmethod
    def trusts_tvm(self, operator: Operator, view: "GraphView") -> bool:
        """Whether TVM's entry may convert an operator that ours declined."""

    def mend_table(self, host: Host) -> None:
        """Correct the entries of TVM's table that serve when one of ours declines."""

    def prefers_tvm(self, converter: Converter, operator: Operator, view: "GraphView") -> bool:
        """Whether TVM's entry goes before ours."""
        return False

    def check_type(self, name: str, dtype: str) -> None:
        """Refuse a type that the IR cannot hold."""

    def abandon(self) -> None:
        """The main function will never be finished."""
