"""Write the example model: a quantized convolutional network with random weights.

It takes uint8 images. CAST and DIV bring them to 0..1, and SHAPE drives the reshape before the classifier, so that
any batch size works.
"""

import sys
from pathlib import Path

import numpy as np
from model_writer import RELU, ModelWriter, type_code

SIZE, CLASSES = 32, 10


def example_model():
    w, rng = ModelWriter(), np.random.default_rng(0)

    def layer(name, x, shape, axis=0, **options):
        scale = 3 / 127 / np.sqrt(np.prod(shape) / shape[axis])
        weights = w.constant(rng.integers(-127, 128, shape), "int8", (scale, 0))
        bias = w.constant(
            rng.integers(-500, 500, shape[axis]),
            "int32",
            (scale * w.graph.tensors[x].quantization.scale, 0),
        )
        is_last = name == "FULLY_CONNECTED"
        result = w.tensor("int8", q=(0.05, 0) if is_last else (0.02, -128))
        return w.op(
            name,
            [x, weights, bias],
            result,
            fused_activation_function=0 if is_last else RELU,
            **options,
        )

    image = w.input((1, SIZE, SIZE, 3), "uint8", name="image")
    x = w.op(
        "CAST",
        [image],
        w.tensor("float32"),
        in_data_type=type_code("uint8"),
        out_data_type=type_code("float32"),
    )
    x = w.op("DIV", [x, w.constant(255, "float32")])
    x = w.op("QUANTIZE", [x], w.tensor("int8", q=(1 / 255, -128)))
    x = layer("CONV_2D", x, (16, 3, 3, 3), stride_h=2, stride_w=2)
    x = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), 3, stride_h=2, stride_w=2, depth_multiplier=1)
    x = layer("CONV_2D", x, (32, 1, 1, 16), stride_h=1, stride_w=1)
    shape = w.op("SHAPE", [x], w.tensor("int32"), out_type=type_code("int32"))
    batch = w.op(
        "STRIDED_SLICE",
        [shape, w.constant([0]), w.constant([1]), w.constant([1])],
        shrink_axis_mask=1,
    )
    x = w.op("RESHAPE", [x, w.op("PACK", [batch, w.constant(-1)], values_count=2)], table=False)
    x = layer("FULLY_CONNECTED", x, (CLASSES, (SIZE // 4) ** 2 * 32))
    x = w.op("SOFTMAX", [x], w.tensor("int8", q=(1 / 256, -128)), beta=1)
    return w.output(w.op("DEQUANTIZE", [x], w.tensor("float32", name="scores"))).content()


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else "model.tflite").write_bytes(example_model())
