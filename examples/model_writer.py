"""Write small .tflite models in memory, with the schema classes that LiteRT ships."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.model.options import table_name

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)


def type_code(dtype):
    return dtypes.TYPE_NAMES.index(dtype)


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _packed(array, dtype):
    bits = dtypes.SUB_BYTE_BITS.get(dtype)
    if bits is None:
        return np.frombuffer(array.tobytes(), np.uint8)
    low_bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), 1, bits, "little")
    return np.packbits(low_bits, bitorder="little")


def _as_list(tensors):
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


def _empty_model():
    model = schema.ModelT()
    model.version = 3
    model.buffers = [schema.BufferT()]  # For all tensors without data.
    model.operatorCodes = []
    model.subgraphs = []
    model.signatureDefs = []
    return model


def _quantization(scales, zero_points, axis=0):
    fields = schema.QuantizationParametersT()
    fields.scale = np.atleast_1d(np.float32(scales))
    fields.zeroPoint = np.broadcast_to(np.int64(zero_points), fields.scale.shape).copy()
    fields.quantizedDimension = axis
    return fields


def _operator_code(name, is_custom, version):
    code = schema.OperatorCodeT()
    if is_custom:
        code.builtinCode = schema.BuiltinOperator.CUSTOM
        code.customCode = name
    else:
        code.builtinCode = getattr(schema.BuiltinOperator, name)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = version
    return code


def _set_options(operator, table, options):
    fields = getattr(schema, f"{table}T")()
    for key, value in options.items():
        getattr(fields, _camel(key))  # A misspelt option is an error.
        setattr(fields, _camel(key), value)
    if hasattr(schema.BuiltinOptions, table):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        operator.builtinOptions = fields
    else:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
        operator.builtinOptions2 = fields


def _tensor_maps(indices_by_name):
    entries = []
    for name, index in indices_by_name.items():
        entry = schema.TensorMapT()
        entry.name = name
        entry.tensorIndex = index
        entries.append(entry)
    return entries


class ModelWriter:
    """One subgraph. Tensors are their indices. `q` is (scales, zero points, optionally an axis)."""

    def __init__(self, model=None):
        self.model = model or _empty_model()
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT()
        self.graph.tensors = []
        self.graph.operators = []
        self.graph.inputs = []
        self.graph.outputs = []
        self.model.subgraphs.append(self.graph)

    def subgraph(self):
        return ModelWriter(self.model)

    def tensor(self, dtype="float32", shape=(), q=None, name=None, variable=False):
        tensor = schema.TensorT()
        tensor.type = type_code(dtype)
        tensor.shape = list(shape)
        tensor.isVariable = variable
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        if q is not None:
            tensor.quantization = _quantization(*q)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", q=None, name=None):
        self.graph.inputs.append(self.tensor(dtype, shape, q, name))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="int32", q=None, name=None):
        array = np.asarray(values, dtypes.numpy_type(dtype))
        buffer = schema.BufferT()
        buffer.data = _packed(array, dtype)
        index = self.tensor(dtype, array.shape, q, name)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def like(self, index, shape=()):
        """A new tensor with the type and quantization of another."""
        other = self.graph.tensors[index]
        new = self.tensor(shape=shape)
        self.graph.tensors[new].type = other.type
        self.graph.tensors[new].quantization = other.quantization
        return new

    def op(
        self,
        name,
        inputs,
        outputs=None,
        *,
        custom=None,
        version=1,
        intermediates=None,
        table=None,
        **options,
    ):
        """Without `outputs` there is one, like the first input.

        `custom` is a custom operator's options, as bytes. `table=False` leaves out a builtin's.
        """
        if outputs is None:
            outputs = self.like(inputs[0])
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = list(inputs)
        operator.outputs = _as_list(outputs)
        operator.intermediates = intermediates
        if custom is not None:
            operator.customOptions = np.frombuffer(custom, np.uint8)
        elif table is not False:
            table = table or table_name(name)
            if table:
                _set_options(operator, table, options)
        self.model.operatorCodes.append(_operator_code(name, custom is not None, version))
        self.graph.operators.append(operator)
        return outputs

    def output(self, *tensors):
        for one_or_several in tensors:
            self.graph.outputs += _as_list(one_or_several)
        return self

    def signature(self, key, inputs, outputs):
        definition = schema.SignatureDefT()
        definition.signatureKey = key
        definition.subgraphIndex = self.index
        definition.inputs = _tensor_maps(inputs)
        definition.outputs = _tensor_maps(outputs)
        self.model.signatureDefs.append(definition)

    def content(self, identifier=b"TFL3"):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), identifier)
        return bytes(builder.Output())
