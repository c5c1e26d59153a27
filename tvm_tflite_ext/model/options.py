"""Decode an operator's options table into a dictionary with the schema's field names."""

from typing import TypeAlias

from tvm_tflite_ext.model import schema
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.table import Table

Option: TypeAlias = bool | int | float | bytes | tuple[float, ...] | None

# Operators whose table is not named after them.
_TABLE_USERS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
}
_TABLE_OF = {user: table for table, users in _TABLE_USERS.items() for user in users.split()}
_TABLES_BY_LOWER_NAME = {
    name.lower(): name for members in schema.OPTIONS_UNIONS.values() for name in members.values()
}


def table_name(operator_name: str) -> str | None:
    """The options table that belongs to a builtin operator."""
    stem = _TABLE_OF.get(operator_name, operator_name)
    return _TABLES_BY_LOWER_NAME.get(stem.replace("_", "").lower() + "options")


def decode(operator: Table, operator_name: str, budget: Budget) -> dict[str, Option]:
    """A missing table gives no options. So does another operator's, which LiteRT passes over."""
    wanted = table_name(operator_name)
    for union, members in schema.OPTIONS_UNIONS.items():
        if wanted is None or members.get(operator.integer(f"{union}_type")) != wanted:
            continue
        table = operator.table(union, wanted)
        if table is not None:
            table.refuse_unknown()
            return _values(table, budget)
    return {}


def _values(table: Table, budget: Budget) -> dict[str, Option]:
    """An absent vector is left out, and an absent string is None."""
    values: dict[str, Option] = {}
    for name, field in table.fields.items():
        if field.kind == "string":
            text = table.string(name)
            budget.spend(len(text), "decoded bytes")
            values[name] = text if table.has(name) else None
        elif field.kind.startswith("["):
            vector = table.vector(name)
            # Each element of a tuple takes a pointer.
            budget.spend(8 * vector.size, "decoded bytes")
            if table.has(name):
                values[name] = tuple(vector.tolist())
        elif field.kind != "retired":
            values[name] = table.scalar(name)
    return values
