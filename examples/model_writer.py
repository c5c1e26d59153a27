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
    return np.packbits(
        np.unpackbits(array.reshape(-1, 1).view(np.uint8), 1, bits, "little"), bitorder="little"
    )


class ModelWriter:
    """Tensors are their indices. Quantization `q` is (scales, zero points) or (scales, zero points, axis)."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT()
        if model is None:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs, self.model.signatureDefs = [], [], []
        self.index, self.graph = len(self.model.subgraphs), schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = (
            [],
            [],
            [],
            [],
        )
        self.model.subgraphs.append(self.graph)

    def subgraph(self):
        return ModelWriter(self.model)

    def tensor(self, dtype="float32", shape=(), q=None, name=None, variable=False):
        tensor = schema.TensorT()
        tensor.type, tensor.shape, tensor.isVariable = type_code(dtype), list(shape), variable
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        if q is not None:
            fields = tensor.quantization = schema.QuantizationParametersT()
            fields.scale = np.atleast_1d(np.float32(q[0]))
            fields.zeroPoint = np.broadcast_to(np.int64(q[1]), fields.scale.shape).copy()
            fields.quantizedDimension = q[2] if len(q) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", q=None, name=None):
        self.graph.inputs.append(self.tensor(dtype, shape, q, name))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="int32", q=None, name=None):
        array, buffer = np.asarray(values, dtypes.numpy_type(dtype)), schema.BufferT()
        index, buffer.data = self.tensor(dtype, array.shape, q, name), _packed(array, dtype)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def like(self, index, shape=()):
        """A new tensor with the type and quantization of another."""
        other, new = self.graph.tensors[index], self.tensor(shape=shape)
        self.graph.tensors[new].type, self.graph.tensors[new].quantization = (
            other.type,
            other.quantization,
        )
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
        """Without `outputs` there is one, like the first input. `table=False` leaves the options table out."""
        outputs = self.like(inputs[0]) if outputs is None else outputs
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = (
            schema.BuiltinOperator.CUSTOM
            if custom is not None
            else getattr(schema.BuiltinOperator, name)
        )
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), version
        operator.opcodeIndex, operator.inputs, operator.intermediates = (
            len(self.model.operatorCodes),
            list(inputs),
            intermediates,
        )
        operator.outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        if custom is not None:
            code.customCode, operator.customOptions = name, np.frombuffer(custom, np.uint8)
        elif table is not False and (table := table or table_name(name)):
            fields = getattr(schema, f"{table}T")()
            for key, value in options.items():
                getattr(fields, _camel(key))  # A misspelt option is an error.
                setattr(fields, _camel(key), value)
            if hasattr(schema.BuiltinOptions, table):
                operator.builtinOptionsType, operator.builtinOptions = (
                    getattr(schema.BuiltinOptions, table),
                    fields,
                )
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = (
                    getattr(schema.BuiltinOptions2, table),
                    fields,
                )
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def output(self, *tensors):
        self.graph.outputs += [
            i for each in tensors for i in (each if isinstance(each, list | tuple) else [each])
        ]
        return self

    def signature(self, key, inputs, outputs):
        def names(pairs):
            entries = [schema.TensorMapT() for _ in pairs]
            for entry, (name, index) in zip(entries, pairs.items(), strict=True):
                entry.name, entry.tensorIndex = name, index
            return entries

        definition = schema.SignatureDefT()
        definition.signatureKey, definition.subgraphIndex = key, self.index
        definition.inputs, definition.outputs = names(inputs), names(outputs)
        self.model.signatureDefs.append(definition)

    def content(self, identifier=b"TFL3"):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), identifier)
        return bytes(builder.Output())
