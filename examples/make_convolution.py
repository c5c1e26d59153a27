"""Write the model that docs/architecture.md follows: one float convolution, with bias and ReLU."""

import sys
from pathlib import Path

import numpy as np
from model_writer import RELU, ModelWriter


def convolution_model():
    w = ModelWriter()
    rng = np.random.default_rng(0)
    image = w.input((1, 8, 8, 3), name="image")
    weights = w.constant(rng.normal(size=(16, 3, 3, 3)), "float32")
    bias = w.constant(rng.normal(size=16), "float32")
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": RELU}
    return w.output(w.op("CONV_2D", [image, weights, bias], w.tensor(), **options)).content()


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else "conv.tflite").write_bytes(convolution_model())
