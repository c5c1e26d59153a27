"""Names for TVM's objects. It ships no type annotations, and its two generations share none."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

Expr: TypeAlias = Any
Variable: TypeAlias = Any
Binding: TypeAlias = Any
TensorType: TypeAlias = Any
Function: TypeAlias = Any  # A Relax function or a PrimFunc.
Module: TypeAlias = Any
Blocks: TypeAlias = Any  # A relax.BlockBuilder.
Pass: TypeAlias = Any
# A function in TVM's converter table. It takes `op`, and gives an expression, several or None.
Handler: TypeAlias = Callable[..., Expr]


class ExprTable(Protocol):
    """The expression of each converted tensor, by its name."""

    exprs: dict[str, Expr]
    const_ctr: int


class Host(Protocol):
    """TVM's OperatorConverter, of which there is one for each subgraph."""

    model: Any
    subgraph: Any
    exp_tab: ExprTable
    convert_map: dict[str, Handler]
    conversion: Any  # Ours, which the hook adds.

    def check_unsupported_ops(self) -> None: ...
    def has_expr(self, index: int) -> bool: ...
    def get_expr(self, index: int) -> Expr: ...
    def get_tensors(self, indices: Sequence[int]) -> list[object]: ...
    def get_tensor_expr(self, tensor: object) -> Expr: ...

    # Only Relax has these.
    bb: Blocks
    conversion_state: dict[str, object]

    def convert_op_to_relax(self) -> None: ...

    # Only Relay has this.
    def convert_op_to_relay(self) -> None: ...
