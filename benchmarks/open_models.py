"""Models with open sizes and random weights, in the forms that TensorFlow's converter writes.

Given the input's shape, each is written for that shape alone, with constants in place of SHAPE.
LiteRT is faster on that form, since XNNPACK takes no operator whose shape is computed.
"""

import math
import sys
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

from model_writer import NONE, RELU, SAME, VALID, ModelWriter, type_code


class _Network(ModelWriter):
    def __init__(self, shape):
        super().__init__()
        self.shape = shape
        self.generator = np.random.default_rng(0)

    def content_with_shapes(self):
        """XNNPACK goes by the shapes that the file declares, so LiteRT first works them out."""
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        litert = Interpreter(model_content=self.content(), experimental_op_resolver_type=resolver)
        litert.allocate_tensors()
        for details in litert.get_input_details():
            litert.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
        litert.invoke()
        for tensor, details in zip(self.graph.tensors, litert.get_tensor_details(), strict=False):
            tensor.shape = details["shape"]
        return self.content()

    def random(self, shape, deviation):
        return self.constant(self.generator.normal(0, deviation, shape), "float32")

    def sizes_of(self, x, start, stop, **options):
        shape = self.op("SHAPE", [x], self.tensor("int32"), out_type=type_code("int32"))
        bounds = [self.constant([number]) for number in (start, stop, 1)]
        return self.op("STRIDED_SLICE", [shape, *bounds], **options)


class _UNet(_Network):
    """Segments an image. Each level is resized to the shape of its skip connection."""

    CHANNELS = (16, 32, 64, 128)
    CLASSES = 8

    def write(self):
        x = self.input(self.shape or (1, 64, 64, 3), name="image")
        depth, skips = 3, []
        for level, channels in enumerate(self.CHANNELS, 1):
            x = self.convolution(x, depth, channels, stride=2)
            x = self.convolution(x, channels, channels)
            skips.append((x, channels, level))
            depth = channels
        for skip, channels, level in reversed(skips[:-1]):
            x = self.op("CONCATENATION", [self.resized_like(x, skip, level), skip], axis=3)
            x = self.depthwise(x, depth + channels)
            x = self.convolution(x, depth + channels, channels, taps=1)
            x = self.convolution(x, channels, channels)
            depth = channels
        return self.output(self.convolution(x, depth, self.CLASSES, taps=1, activation=NONE))

    def convolution(self, x, depth, filters, taps=3, stride=1, activation=RELU):
        weights = self.random((filters, taps, taps, depth), math.sqrt(2 / (taps * taps * depth)))
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
        operands = [x, weights, self.random((filters,), 0.1)]
        return self.op("CONV_2D", operands, padding=SAME if taps > 1 else VALID, **options)

    def depthwise(self, x, channels):
        operands = [x, self.random((1, 3, 3, channels), 1 / 3), self.random((channels,), 0.1)]
        options = {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1, "padding": SAME}
        return self.op("DEPTHWISE_CONV_2D", operands, **options)

    def resized_like(self, x, other, halvings):
        if self.shape:
            size = self.constant([math.ceil(side / 2**halvings) for side in self.shape[1:3]])
        else:
            size = self.sizes_of(other, 1, 3)
        return self.op("RESIZE_BILINEAR", [x, size], half_pixel_centers=True)


class _Encoder(_Network):
    """BERT with the dimensions of MiniLM-L6, but a smaller vocabulary."""

    WIDTH, HEADS, LAYERS, HIDDEN = 384, 12, 6, 1536
    VOCABULARY, POSITIONS = 1000, 512

    def write(self):
        ids = self.input(self.shape or (1, 16), "int32", name="ids")
        mask = self.input(self.shape or (1, 16), "int32", name="mask")
        x = self.normalized(self.embedded(ids))
        is_hidden = self.op(
            "SUB", [self.number(1), self.op("CAST", [mask], self.tensor(), table=False)]
        )
        bias = self.op("MUL", [is_hidden, self.number(-10000)])
        bias = self.reshaped(bias, (1, 1, 1, None), like=mask)
        for _ in range(self.LAYERS):
            x = self.normalized(self.op("ADD", [self.attention(x, bias), x]))
            inner = self.op("GELU", [self.dense(x, self.WIDTH, self.HIDDEN)])
            x = self.normalized(self.op("ADD", [self.dense(inner, self.HIDDEN, self.WIDTH), x]))
        return self.output(x)

    def number(self, value):
        return self.constant(value, "float32")

    def length_of(self, x):
        return self.sizes_of(x, 1, 2, shrink_axis_mask=1)

    def reshaped(self, x, shape, like):
        """None stands for the length of the sequence, which is read from the shape of `like`."""
        if self.shape:
            return self.op("RESHAPE", [x, self.constant([size or self.shape[1] for size in shape])])
        sizes = [self.constant(size) if size else self.length_of(like) for size in shape]
        return self.op("RESHAPE", [x, self.op("PACK", sizes, values_count=len(sizes))])

    def embedded(self, ids):
        words = self.op("GATHER", [self.random((self.VOCABULARY, self.WIDTH), 1), ids])
        if self.shape:
            places = self.constant(np.arange(self.shape[1]))
        else:
            places = self.op("RANGE", [self.constant(0), self.length_of(ids), self.constant(1)])
        positions = self.op("GATHER", [self.random((self.POSITIONS, self.WIDTH), 1), places])
        return self.op("ADD", [words, positions])

    def dense(self, x, depth, filters):
        rows = self.op("RESHAPE", [x, self.constant([-1, depth])])
        weights = self.random((filters, depth), 1 / math.sqrt(depth))
        y = self.op("FULLY_CONNECTED", [rows, weights, self.random((filters,), 0.1)])
        return self.reshaped(y, (1, None, filters), like=x)

    def normalized(self, x):
        axis = self.constant([-1])
        mean = self.op("MEAN", [x, axis], keep_dims=True)
        squares = self.op("SQUARED_DIFFERENCE", [x, mean])
        variance = self.op("MEAN", [squares, axis], keep_dims=True)
        inverse = self.op("RSQRT", [self.op("ADD", [variance, self.number(1e-12)])])
        gains = self.constant(self.generator.normal(1, 0.1, self.WIDTH), "float32")
        scale = self.op("MUL", [inverse, gains])
        shift = self.op("SUB", [self.random((self.WIDTH,), 0.1), self.op("MUL", [mean, scale])])
        return self.op("ADD", [self.op("MUL", [x, scale]), shift])

    def attention(self, x, bias):
        depth = self.WIDTH // self.HEADS
        swap = self.constant([0, 2, 1, 3])

        def by_head():
            y = self.dense(x, self.WIDTH, self.WIDTH)
            y = self.reshaped(y, (1, None, self.HEADS, depth), like=x)
            return self.op("TRANSPOSE", [y, swap])

        queries, keys, values = by_head(), by_head(), by_head()
        scores = self.op("BATCH_MATMUL", [queries, keys], adj_y=True)
        scores = self.op("MUL", [scores, self.number(1 / math.sqrt(depth))])
        shares = self.op("SOFTMAX", [self.op("ADD", [scores, bias])], beta=1)
        mixed = self.op("TRANSPOSE", [self.op("BATCH_MATMUL", [shares, values]), swap])
        mixed = self.reshaped(mixed, (1, None, self.WIDTH), like=x)
        return self.dense(mixed, self.WIDTH, self.WIDTH)


def unet(shape=None):
    return _UNet(shape).write().content_with_shapes()


def encoder(shape=None):
    return _Encoder(shape).write().content_with_shapes()


def with_open_batch(path):
    """A published classifier, whose last RESHAPE names a batch of 1. That becomes -1."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    (graph,) = model.subgraphs
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.RESHAPE:
            buffer = model.buffers[graph.tensors[operator.inputs[1]].buffer]
            shape = buffer.data.view(np.int32).copy()
            shape[0] = -1
            buffer.data = shape.view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
