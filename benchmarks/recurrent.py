"""Time Keras LSTMs with Flex tensor lists against the same networks with a fixed batch.

`--make` writes the models, and needs TensorFlow and tf_keras, but not this package. With a fixed
batch, Keras 2 gives the fused LSTM operator, and Keras 3 a WHILE of builtin operators.
"""

import argparse
from pathlib import Path

# Time steps, input features and units, of two stacked LSTMs.
NETWORKS = {"tiny": (50, 3, 16), "small": (100, 9, 32), "medium": (50, 64, 128)}
LARGEST_BATCH = 8


def make_models(folder):
    import keras
    import tensorflow as tf
    import tf_keras

    def converted(library, time, features, units, batch, is_quantized):
        library.utils.set_random_seed(0)
        layers = library.layers
        stack = [layers.LSTM(units, return_sequences=True), layers.LSTM(units), layers.Dense(10)]
        network = library.Sequential([library.Input((time, features), batch), *stack])
        converter = tf.lite.TFLiteConverter.from_keras_model(network)
        if batch is None:
            operators = tf.lite.OpsSet
            converter.target_spec.supported_ops = [
                operators.TFLITE_BUILTINS,
                operators.SELECT_TF_OPS,
            ]
            converter._experimental_lower_tensor_list_ops = False
        if is_quantized:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return converter.convert()

    folder.mkdir(parents=True, exist_ok=True)
    kinds = (
        ("keras2", tf_keras, False),
        ("keras3", keras, False),
        ("keras2_dynamic", tf_keras, True),
    )
    for kind, library, is_quantized in kinds:
        for name, sizes in NETWORKS.items():
            for form, batch in (("fixed", 1), ("flex", None)):
                content = converted(library, *sizes, batch, is_quantized)
                (folder / f"{kind}_{name}.{form}.tflite").write_bytes(content)


def time_models(folder, seconds):
    from common import fed_executor, least_times, microseconds, print_header, print_row

    import tvm_tflite_ext as ext

    print_header("Network", "Fixed batch, µs", "Flex", f"Flex, for batches to {LARGEST_BATCH}")
    for path in sorted(folder.glob("*.flex.tflite")):
        name = path.name.removesuffix(".flex.tflite")
        fixed, (x,) = fed_executor(ext.compile(folder / f"{name}.fixed.tflite"))
        executors = [fixed]
        for batch in (1, f"1..{LARGEST_BATCH}"):
            executors.append(ext.compile(path, input_shapes={0: [batch, -1, -1]}).executor(1))
            executors[-1].set_input(0, x)
        base, *others = least_times([executor.run for executor in executors], seconds)
        print_row(name, microseconds(base), *(f"{time / base:.2f}" for time in others))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--make", action="store_true", help="write the models into the folder")
    parser.add_argument("--seconds", type=float, default=2, help="for each network")
    options = parser.parse_args()
    if options.make:
        make_models(options.folder)
    else:
        time_models(options.folder, options.seconds)


if __name__ == "__main__":
    main()
