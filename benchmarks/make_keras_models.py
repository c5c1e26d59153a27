"""Write four Keras networks with random weights, each as float32, dynamic-range and full int8.

Nothing else in the project needs TensorFlow. Check the results with `tvm-tflite verify`.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def unet():
    x = inputs = keras.Input((64, 64, 3))
    skips = []
    for filters in (16, 32):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        skips.append(x)
        x = layers.MaxPooling2D()(x)
    x = layers.Conv2D(64, 3, padding="same", activation="relu")(x)
    for grow in (layers.Conv2DTranspose(32, 2, 2), layers.UpSampling2D(interpolation="bilinear")):
        x = layers.Concatenate()([grow(x), skips.pop()])
        x = layers.Conv2D(32, 3, padding="same", activation="relu")(x)
    return keras.Model(inputs, layers.Conv2D(2, 1, activation="sigmoid")(x))


def transformer():
    x = inputs = keras.Input((48, 64))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        hidden = layers.Dense(256, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(64)(hidden))
    pooled = layers.GlobalAveragePooling1D()(x)
    return keras.Model(inputs, layers.Dense(10, activation="softmax")(pooled))


NETWORKS = {
    "mobilenet_v3_small": lambda: keras.applications.MobileNetV3Small((224, 224, 3), weights=None),
    "efficientnet_b0": lambda: keras.applications.EfficientNetB0(weights=None),
    "unet": unet,
    "transformer": transformer,
}


def make_lifelike(model, samples):
    # Random weights let the signal die out, unless batch normalization learns its size.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0
    model(samples, training=True)
    # LiteRT's reference softmax aborts on a thousand almost equal 8-bit logits.
    if model.output_shape[-1] == 1000:
        last = [layer for layer in model.layers if hasattr(layer, "bias")][-1]
        last.bias.assign(np.random.default_rng(0).normal(0, 2, 1000))


def convert(saved_model, form, samples):
    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    if form != "f32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "int8":
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in NETWORKS.items():
        keras.utils.set_random_seed(0)
        model = build()
        batch_shape = (4, *model.input_shape[1:])
        samples = np.random.default_rng(0).uniform(-1, 1, batch_shape).astype(np.float32)
        make_lifelike(model, samples)
        with tempfile.TemporaryDirectory() as saved:
            model.export(saved, verbose=False)
            for form in ("f32", "dynamic", "int8"):
                (folder / f"{name}_{form}.tflite").write_bytes(convert(saved, form, samples))


if __name__ == "__main__":
    main()
