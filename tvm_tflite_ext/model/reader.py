"""Read a .tflite flatbuffer into a checked Model."""

import dataclasses
import math
import os
import stat
import struct
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import Error, InvalidModelError, UnsupportedModelError, raise_all
from tvm_tflite_ext.model import constants, options
from tvm_tflite_ext.model.check import check_shape, structural_problems
from tvm_tflite_ext.model.graph import Graph, Model, Operator, Quantization, Signature, Tensor
from tvm_tflite_ext.model.identify import foreign_kind

ModelSource: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | tflite.Model | Model"
)

_BUILTIN_NAMES = {**options.enum_names(tflite.BuiltinOperator), 209: "STABLEHLO_CASE"}
# What the flatbuffers package raises when an offset or length leaves the file.
_OUT_OF_BOUNDS = (struct.error, IndexError, ValueError, TypeError, OverflowError)
# Fields newer than the schema of the tflite package, as offsets into their tables' vtables.
_EXTERNAL_BUFFER, _BLOCK_SCALES, _BLOCK_ZERO_POINTS, _BLOCK_SIZE = 24, 4, 6, 8
_BLOCKWISE = 2


def read_model(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _parse(_read_file(Path(source)), repr(os.fspath(source)))
    if isinstance(source, tflite.Model):
        source = source._tab.Bytes
    if not isinstance(source, bytes | bytearray | memoryview):
        raise InvalidModelError(
            f"a model is a path, bytes or a tflite.Model, not {type(source).__name__}"
        )
    return _parse(bytes(source), "the model")


def _read_file(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            hint = (
                "convert the SavedModel first"
                if (path / "saved_model.pb").exists()
                else "name the .tflite file"
            )
            raise InvalidModelError(f"{str(path)!r} is a folder; {hint}")
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise InvalidModelError(f"{str(path)!r} is a device; name a .tflite file")
        _check_file_size(status.st_size)
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidModelError(
            f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}"
        ) from None


def _check_file_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise UnsupportedModelError(f"the model has {size} bytes; the limit is {limits.FILE_BYTES}")


def _parse(content: bytes, label: str) -> Model:
    _check_file_size(len(content))
    if kind := foreign_kind(content):
        raise InvalidModelError(f"{label} is not a TFLite model: it is {kind}")
    identified = content[4:8] == b"TFL3"
    try:
        root = tflite.Model.GetRootAs(content, 0)
        if root.Version() != 3:
            fault = (
                f"has schema version {root.Version()}, not 3"
                if identified
                else "is not a TFLite model"
            )
            raise InvalidModelError(f"{label} {fault}")
        model = _Reader(content, root).model()
    except _OUT_OF_BOUNDS:
        fault = (
            "is cut short or damaged: an offset points outside the file"
            if identified
            else "is not a TFLite model"
        )
        raise InvalidModelError(f"{label} {fault}") from None
    raise_all(structural_problems(model))
    return model


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _vector(value: Any) -> Array:
    """The generated accessors return 0 for an absent vector."""
    return value if isinstance(value, np.ndarray) else np.zeros(0, np.uint8)


def _int_field(table: Any, slot: int) -> int:
    return table.GetSlot(slot, 0, Int32Flags)


class _Reader:
    def __init__(self, content: bytes, root: Any) -> None:
        self._content, self._root = content, root
        self._problems: list[Error] = []
        # Tables may share vectors, so a small file could otherwise decode to any size.
        self._left = {
            "tensors": limits.TENSORS,
            "operators": limits.OPERATORS,
            "decoded bytes": limits.FILE_BYTES,
        }
        self._left["operands"] = 8 * limits.TENSORS
        self._limits = dict(self._left)

    def model(self) -> Model:
        root = self._root
        graphs = tuple(self._graph(i) for i in self._range(root.SubgraphsLength(), "operands"))
        signatures = tuple(
            self._signature(i) for i in self._range(root.SignatureDefsLength(), "operands")
        )
        raise_all(self._problems)
        return Model(self._content, graphs, signatures)

    def _spend(self, amount: int, what: str) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise UnsupportedModelError(
                f"the model has more than {self._limits[what]} {what}, which is the limit"
            )

    def _range(self, length: int, what: str) -> range:
        if 4 * length > len(self._content):
            raise IndexError
        self._spend(length, what)
        return range(length)

    def _integers(self, vector: Any) -> tuple[int, ...]:
        self._spend(_vector(vector).size, "operands")
        return tuple(_vector(vector).tolist())

    def _name(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""), "decoded bytes")
        return _text(raw)

    def _graph(self, index: int) -> Graph:
        graph = self._root.Subgraphs(index)
        operator_range = self._range(graph.OperatorsLength(), "operators")
        tables = [graph.Tensors(i) for i in self._range(graph.TensorsLength(), "tensors")]
        tensors = [self._tensor(i, table) for i, table in enumerate(tables)]
        tensors = [
            self._with_block_scales(*pair, tensors) for pair in zip(tensors, tables, strict=True)
        ]
        operators = tuple(self._operator(i, graph.Operators(i)) for i in operator_range)
        inputs, outputs = (
            self._integers(graph.InputsAsNumpy()),
            self._integers(graph.OutputsAsNumpy()),
        )
        return Graph(index, tuple(tensors), operators, inputs, outputs)

    def _tensor(self, index: int, table: Any) -> Tensor:
        name, type_name = self._name(table.Name()), dtypes.type_name(table.Type())
        shape = self._integers(table.ShapeAsNumpy())
        data = quantization = None
        try:
            if type_name not in dtypes.TYPE_NAMES:
                raise UnsupportedModelError(f"it has the {type_name}")
            data = self._data(table, type_name, shape)
            quantization = self._quantization(table.Quantization(), shape)
        except Error as error:
            if min(self._left.values()) < 0:
                raise
            self._problems.append(type(error)(f"tensor {index} ({name!r}): {error}"))
        return Tensor(index, name, type_name, shape, quantization, data, table.IsVariable())

    def _data(self, table: Any, type_name: str, shape: Shape) -> Array | None:
        if _int_field(table._tab, _EXTERNAL_BUFFER):
            raise UnsupportedModelError(
                "its data is in another file; convert the model with its weights inside"
            )
        index, count = table.Buffer(), self._root.BuffersLength()
        if index >= count:
            if index:
                raise InvalidModelError(f"it names buffer {index}, but the file has {count}")
            return None
        buffer = self._root.Buffers(index)
        raw = _vector(buffer.DataAsNumpy())
        if not raw.size and buffer.Offset() > 1:
            raw = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        sparsity = table.Sparsity()
        if not raw.size and sparsity is None:
            return None
        if type_name in dtypes.NON_NUMERIC:
            return raw
        check_shape(shape)
        if sparsity is not None or type_name in ("bool", *dtypes.SUB_BYTE_BITS):
            # A sparse tensor is decoded through 64-bit positions.
            self._spend(math.prod(shape) * (1 if sparsity is None else 8), "decoded bytes")
        return constants.decode(raw, type_name, shape, sparsity)

    def _quantization(self, table: Any, shape: Shape) -> Quantization | None:
        if table is None or not table.ScaleLength():
            return None
        scales, zero_points = table.ScaleAsNumpy(), _vector(table.ZeroPointAsNumpy())
        self._spend(scales.nbytes, "decoded bytes")
        if zero_points.size not in (0, 1, scales.size):
            raise InvalidModelError(
                f"it has {scales.size} scales but {zero_points.size} zero points"
            )
        if (zero_points != zero_points.astype(np.int32)).any():
            raise InvalidModelError("it has a zero point that does not fit 32 bits")
        zero_points = np.broadcast_to(zero_points if zero_points.size else 0, scales.shape).astype(
            np.int64
        )
        # Old converters gave a bias the axis of its weights.
        axis = table.QuantizedDimension() if len(shape) > 1 and scales.size > 1 else 0
        if scales.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scales.size):
            raise InvalidModelError(
                f"it has {scales.size} scales along axis {axis} of shape {list(shape)}"
            )
        return Quantization(scales, zero_points, axis)

    def _with_block_scales(self, tensor: Tensor, table: Any, tensors: list[Tensor]) -> Tensor:
        parameters = table.Quantization()
        if (
            parameters is None
            or parameters.DetailsType() != _BLOCKWISE
            or parameters.Details() is None
        ):
            return tensor
        index, zero_index, size = (
            _int_field(parameters.Details(), slot)
            for slot in (_BLOCK_SCALES, _BLOCK_ZERO_POINTS, _BLOCK_SIZE)
        )
        scales = tensors[index].data if 0 <= index < len(tensors) else None
        zeros = tensors[zero_index].data if 0 < zero_index < len(tensors) else None
        whole_blocks = bool(tensor.shape) and size > 0 and tensor.shape[-1] % size == 0
        if scales is None or not whole_blocks or scales.size * size != math.prod(tensor.shape):
            raise InvalidModelError(
                f"tensor {tensor.index} ({tensor.name!r}): its block scales do not fit its shape"
            )
        scales = scales.astype(np.float32).reshape(*tensor.shape[:-1], -1)
        zero_points = np.zeros(scales.shape, np.int64) if zeros is None else zeros.astype(np.int64)
        quantization = Quantization(
            scales, zero_points.reshape(scales.shape), len(tensor.shape) - 1, size
        )
        return dataclasses.replace(tensor, quantization=quantization)

    def _operator(self, index: int, table: Any) -> Operator:
        code_index, count = table.OpcodeIndex(), self._root.OperatorCodesLength()
        if code_index >= count:
            raise InvalidModelError(
                f"operator {index} names operator code {code_index}, but the file has {count}"
            )
        code = self._root.OperatorCodes(code_index)
        # The tflite package patches BuiltinCode() to prefer the old field, which new writers may leave at zero.
        builtin = max(code.DeprecatedBuiltinCode(), _int_field(code._tab, 10))
        is_custom = builtin == tflite.BuiltinOperator.CUSTOM
        name = (
            self._name(code.CustomCode())
            if is_custom
            else _BUILTIN_NAMES.get(builtin, f"BUILTIN_{builtin}")
        )
        custom = _vector(table.CustomOptionsAsNumpy())
        if table.LargeCustomOptionsOffset() > 1:
            size, offset = table.LargeCustomOptionsSize(), table.LargeCustomOptionsOffset()
            custom = np.frombuffer(self._content, np.uint8, size, offset)
        self._spend(custom.size, "decoded bytes")
        return Operator(
            index,
            name,
            is_custom,
            self._integers(table.InputsAsNumpy()),
            self._integers(table.OutputsAsNumpy()),
            self._integers(table.IntermediatesAsNumpy()),
            {} if is_custom else options.decode(table, name),
            custom.tobytes(),
        )

    def _signature(self, index: int) -> Signature:
        table = self._root.SignatureDefs(index)
        inputs = [table.Inputs(i) for i in self._range(table.InputsLength(), "operands")]
        outputs = [table.Outputs(i) for i in self._range(table.OutputsLength(), "operands")]
        names = [
            {self._name(entry.Name()): entry.TensorIndex() for entry in side}
            for side in (inputs, outputs)
        ]
        return Signature(self._name(table.SignatureKey()), table.SubgraphIndex(), *names)
