"""Decode an operator's options table into a dictionary with the schema's field names."""

import functools
import inspect
import re
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

# Operators whose table is not named after them.
_TABLE_USERS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}
_CASE_OPTIONS = 23
_TABLE_OF = {operator: table for table, users in _TABLE_USERS.items() for operator in users.split()}


def enum_names(enum: type) -> dict[int, str]:
    return {
        code: name
        for name, code in vars(enum).items()
        if isinstance(code, int) and not name.startswith("_")
    }


_FIRST_UNION, _SECOND_UNION = enum_names(tflite.BuiltinOptions), enum_names(tflite.BuiltinOptions2)


def table_name(operator_name: str) -> str | None:
    """The options table that belongs to a builtin operator."""
    wanted = _TABLE_OF.get(operator_name, operator_name).replace("_", "").lower() + "options"
    return _tables_by_lower_name().get(wanted)


@functools.cache
def _tables_by_lower_name() -> dict[str, str]:
    return {name.lower(): name for name in (*_FIRST_UNION.values(), *_SECOND_UNION.values())}


def decode(operator: Any, operator_name: str) -> dict[str, Any]:
    """A missing table, or one that belongs to another operator, gives an empty dictionary."""
    name = table_name(operator_name)
    if name is None:
        is_case = (
            operator_name == "STABLEHLO_CASE" and operator.BuiltinOptions2Type() == _CASE_OPTIONS
        )
        return _case_options(operator.BuiltinOptions2()) if is_case else {}
    if _FIRST_UNION.get(operator.BuiltinOptionsType()) == name:
        table = operator.BuiltinOptions()
    elif _SECOND_UNION.get(operator.BuiltinOptions2Type()) == name:
        table = operator.BuiltinOptions2()
    else:
        table = None
    if table is None:
        return {}
    options = getattr(tflite, name)()
    options.Init(table.Bytes, table.Pos)
    fields = {}
    for field, getter in _getters(name).items():
        value = getattr(options, getter)()
        if not getter.endswith("AsNumpy"):
            fields[field] = value
        elif isinstance(value, np.ndarray):
            fields[field] = tuple(value.tolist())
    return fields


def _case_options(table: Any) -> dict[str, Any]:
    """This table is newer than the tflite package's schema."""
    offset = table and table.Offset(4)
    return (
        {"branch_subgraph_indices": tuple(table.GetVectorAsNumpy(Int32Flags, offset).tolist())}
        if offset
        else {}
    )


@functools.cache
def _getters(name: str) -> dict[str, str]:
    return {
        re.sub(r"(?<=.)(?=[A-Z])", "_", getter.removesuffix("AsNumpy")).lower(): getter
        for getter, function in vars(getattr(tflite, name)).items()
        if inspect.isfunction(function)
        and function.__code__.co_argcount == 1
        and not getter.endswith(("Length", "IsNone"))
    }
