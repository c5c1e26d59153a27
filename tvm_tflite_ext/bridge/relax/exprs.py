"""Reading and writing small pieces of Relax."""

import functools
import math
import re
from types import SimpleNamespace

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, relax, tirx

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.bridge import serial
from tvm_tflite_ext.bridge.tvm_types import Binding, Expr, Function, Module, TensorType
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.model.spilling import spilled

# The attribute in which a function of ours carries the primitive that it stands for.
PRIMITIVE = "tflite_ext.primitive"
# How many of a PrimFunc's arguments are that primitive's operands. Its own tables follow them.
OPERANDS = "tflite_ext.operands"

_LARGE = 1 << 12
_SHARED_TYPES = ("int8", "uint8", "int16", "int32", "float16", "float32")

_load_primitive = functools.lru_cache(maxsize=512)(serial.loads)
_TAGGED_NAME = re.compile(r"(\w+)_op(\d+)_\d*")
_ESCAPED = re.compile(r"_u([0-9a-f]{1,5})_")


def constant_expr(data: Array) -> Expr:
    dense = np.require(data, requirements=("C", "A"))
    is_shareable = dense.flags.writeable and dense.ctypes.data % ALIGNMENT == 0
    if is_shareable and is_large(dense):
        return relax.const(tvm.runtime.from_dlpack(dense), data.dtype.name)
    return relax.const(tvm.runtime.tensor(dense), data.dtype.name)


def borrowed_constant_expr(data: Array) -> Expr:
    """Wrap a large array without a copy. It may be unaligned, so TVM must never run on it."""
    if not (data.flags.c_contiguous and data.flags.aligned):
        data = spilled(np.array(data, order="C"))
    # DLPack refuses an array that is marked as read-only. Nothing writes to a constant.
    interface = {**data.__array_interface__, "data": (data.ctypes.data, False)}
    unmarked = np.asarray(SimpleNamespace(__array_interface__=interface, owner=data))
    return relax.const(tvm_ffi.from_dlpack(unmarked), data.dtype.name)


def is_large(data: Array) -> bool:
    """Whether NumPy and TVM should share its memory."""
    return data.size >= _LARGE and data.dtype.name in _SHARED_TYPES


def constant_data(expr: Expr) -> Array | None:
    if not isinstance(expr, ir.GenericConst) or not isinstance(expr.ty, relax.TensorType):
        return None
    tensor = expr.value
    if math.prod(tensor.shape) >= _LARGE and str(tensor.dtype) in _SHARED_TYPES:
        shared = np.from_dlpack(tensor)
        shared.flags.writeable = False  # It may be a part of the model's file.
        return shared
    return tensor.numpy()


def sizes_of(tensor_type: TensorType) -> list[Expr] | None:
    """A tensor's sizes, as numbers or symbols, if it has any."""
    return getattr(getattr(tensor_type, "shape", None), "values", None)


def static_shape(tensor_type: TensorType) -> Shape | None:
    sizes = sizes_of(tensor_type)
    if sizes is None or not all(isinstance(size, tirx.IntImm) for size in sizes):
        return None
    return tuple(map(int, sizes))


def tensor_types(expr_type: TensorType) -> list[TensorType]:
    """The type itself, or the fields of a tuple's type, however they are nested."""
    if not isinstance(expr_type, relax.TupleType):
        return [expr_type]
    return [part for field in expr_type.fields for part in tensor_types(field)]


def is_static(expr_type: TensorType) -> bool:
    return all(static_shape(part) is not None for part in tensor_types(expr_type))


def operator_name(expr: Expr) -> str | None:
    """The path under `relax.op` of the operator that an expression calls."""
    if isinstance(expr, ir.Call) and isinstance(expr.op, ir.Op):
        return expr.op.name.removeprefix("relax.")
    return None


def called_kernel(expr: Expr, module: Module) -> Function | None:
    """The PrimFunc of a `call_tir`."""
    if operator_name(expr) == "call_tir" and isinstance(expr.args[0], ir.GlobalVar):
        return module[expr.args[0]]
    return None


def marked_primitive(function: Function | None) -> Primitive | None:
    if function is None or not function.attrs or PRIMITIVE not in function.attrs:
        return None
    return _load_primitive(str(function.attrs[PRIMITIVE]))


def bindings_of(function: Function) -> list[Binding]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def identifier(text: str) -> str:
    """Escape text for the name of a variable, which TVM may write into CUDA or C."""
    return re.sub(r"^\d|\W", lambda found: f"_u{ord(found[0]):x}_", text, flags=re.ASCII)


def name_for(tag: str) -> str:
    """A variable's name keeps its operator's tag. TVM appends a number to a name that it knows."""
    name, _, index = tag.rpartition("#")
    return f"{identifier(name)}_op{index}_" if name else tag or "value"


def _tag_in(variable_name: str) -> str | None:
    parts = _TAGGED_NAME.fullmatch(variable_name)
    if parts is None:
        return None
    name = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), parts[1])
    return f"{name}#{parts[2]}"


def tags_of(bindings: list[Binding]) -> list[str]:
    """The tag of each binding. One that has none is on the way to the next that has."""
    tags, tag = [], ""
    for binding in reversed(bindings):
        tag = _tag_in(binding.var.name) or tag
        tags.append(tag)
    return tags[::-1]
