"""Write the example model: a quantized convolutional network with random weights.

It takes uint8 images. CAST and DIV bring them to 0..1, and SHAPE drives the reshape before the
classifier, so that any batch size works.
"""

import sys
from pathlib import Path

import numpy as np
from model_writer import NONE, RELU, ModelWriter, type_code

SIZE = 32
CLASSES = 10
# Quantization, as (scale, zero point).
PIXELS = (1 / 255, -128)
FEATURES = (0.02, -128)
LOGITS = (0.05, 0)
PROBABILITIES = (1 / 256, -128)


def normalized(w, image):
    types = {"in_data_type": type_code("uint8"), "out_data_type": type_code("float32")}
    x = w.op("CAST", [image], w.tensor("float32"), **types)
    x = w.op("DIV", [x, w.constant(255, "float32")])
    return w.op("QUANTIZE", [x], w.tensor("int8", q=PIXELS))


def flattened(w, x):
    shape = w.op("SHAPE", [x], w.tensor("int32"), out_type=type_code("int32"))
    begin, end, stride = w.constant([0]), w.constant([1]), w.constant([1])
    batch = w.op("STRIDED_SLICE", [shape, begin, end, stride], shrink_axis_mask=1)
    flat_shape = w.op("PACK", [batch, w.constant(-1)], values_count=2)
    return w.op("RESHAPE", [x, flat_shape], table=False)


def example_model():
    w = ModelWriter()
    rng = np.random.default_rng(0)

    def layer(name, x, shape, filter_axis=0, q=FEATURES, activation=RELU, **options):
        filters = shape[filter_axis]
        scale = 3 / 127 / np.sqrt(np.prod(shape) / filters)
        bias_scale = scale * w.graph.tensors[x].quantization.scale
        weights = w.constant(rng.integers(-127, 128, shape), "int8", (scale, 0))
        bias = w.constant(rng.integers(-500, 500, filters), "int32", (bias_scale, 0))
        result = w.tensor("int8", q=q)
        options["fused_activation_function"] = activation
        return w.op(name, [x, weights, bias], result, **options)

    halving = {"stride_h": 2, "stride_w": 2}
    x = normalized(w, w.input((1, SIZE, SIZE, 3), "uint8", name="image"))
    x = layer("CONV_2D", x, (16, 3, 3, 3), **halving)
    x = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), filter_axis=3, depth_multiplier=1, **halving)
    x = layer("CONV_2D", x, (32, 1, 1, 16), stride_h=1, stride_w=1)
    features = (SIZE // 4) ** 2 * 32
    x = layer("FULLY_CONNECTED", flattened(w, x), (CLASSES, features), q=LOGITS, activation=NONE)
    x = w.op("SOFTMAX", [x], w.tensor("int8", q=PROBABILITIES), beta=1)
    scores = w.op("DEQUANTIZE", [x], w.tensor("float32", name="scores"))
    return w.output(scores).content()


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else "model.tflite").write_bytes(example_model())
