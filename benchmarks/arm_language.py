"""Check encoders and decode steps under qemu-aarch64, and count their instructions.

The folder is that of language.py. Only FULLY_CONNECTED's multiply-accumulates are counted, but the
instructions are those of the whole run.
"""

import math

from arm_instructions import count_instructions
from common import chosen_models, model_parser, print_header, print_row
from language import LiteRt, stored_inputs, worst_error

import tvm_tflite_ext as ext
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model


def multiply_accumulates(graph):
    total = 0
    for operator in graph.operators:
        if operator.name == "FULLY_CONNECTED":
            x, weights = (graph.tensors[index] for index in operator.inputs[:2])
            total += math.prod(x.shape) * weights.shape[0]
    return total


def measure(path, target):
    inputs, model = stored_inputs(path), read_model(path)
    key, carry = ("decode", "auto") if "decode" in inputs else (next(iter(inputs)), None)
    feed = inputs[key]
    package = ext.compile(path, target, signature=key, carry=carry)
    executor = package.executor()
    executor.run(**feed)
    default, wanted = (
        LiteRt(model, kernels).run(key, feed) for kernels in ("default", "reference")
    )
    error = worst_error(executor, default, wanted)

    in_order = [executor.get_input(index).numpy() for index in range(len(package.inputs))]
    instructions = count_instructions(package, in_order)
    work = multiply_accumulates(choose_entry(model, key).graph)
    print_row(path.stem, f"{instructions:,}", f"{work:,}", f"{instructions / work:.3f}", error)


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--target", default="raspberry-pi-5")
    options = parser.parse_args()
    print_header("Model", "Instructions", "Multiply-accumulates", "Ratio", "Error over tolerance")
    for path in chosen_models(options):
        measure(path, options.target)


if __name__ == "__main__":
    main()
