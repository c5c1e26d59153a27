"""Time our Interpreter against LiteRT's: a script's three calls, and its start on a warm cache."""

import subprocess
import sys
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRtInterpreter
from common import (
    chosen_models,
    least_times,
    microseconds,
    model_parser,
    print_header,
    print_row,
    summarize,
)

import tvm_tflite_ext as ext
from tvm_tflite_ext.interpreter import Interpreter
from tvm_tflite_ext.verification.inputs import varied_input

COLUMNS = ("Model", "Ours (µs)", "LiteRT (µs)", "Ratio", "Start: ours (s)", "LiteRT (s)")
STARTS = 40
FIRST_RESULT = """
import sys
import numpy as np
from {package}.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
for details in interpreter.get_input_details():
    interpreter.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
assert "tvm" not in sys.modules
"""


def three_calls(interpreter, image):
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]

    def call():
        interpreter.set_tensor(input_index, image)
        interpreter.invoke()
        return interpreter.get_tensor(output_index)

    return call


def start_seconds(path):
    """For us and for LiteRT, by turns: from the start of a process to its end, at best."""
    times = {"tvm_tflite_ext": [], "ai_edge_litert": []}
    for _ in range(STARTS):
        for package, own_times in times.items():
            command = [sys.executable, "-c", FIRST_RESULT.format(package=package), path]
            start = time.perf_counter()
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            own_times.append(time.perf_counter() - start)
    return list(map(min, times.values()))


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each model")
    options = parser.parse_args()

    print_header(*COLUMNS)
    ratios = []
    for path in chosen_models(options):
        image = varied_input(ext.inspect(path).inputs[0], np.random.default_rng(0))
        interpreters = [kind(str(path), num_threads=1) for kind in (Interpreter, LiteRtInterpreter)]
        sides = [three_calls(interpreter, image) for interpreter in interpreters]
        ours, litert = least_times(sides, options.seconds)
        ratios.append(ours / litert)
        starts = start_seconds(path)
        times = microseconds(ours), microseconds(litert), f"{ratios[-1]:.2f}"
        print_row(path.stem, *times, *(f"{seconds:.3f}" for seconds in starts))
    summarize("Three calls", ratios)


if __name__ == "__main__":
    main()
