"""Compile, load and run a model of several gigabytes, and measure the memory and time of each step.

The model is a chain of dynamic-range FULLY_CONNECTED layers, whose weights follow the flatbuffer.
By default it has 3 GiB, and the folder needs four times that. Each step runs in a new process.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from model_writer import ModelWriter

PAGE_BYTES = 4096
LARGEST_WEIGHT = 127
SAMPLE_SECONDS = 0.02
MIB = 1 << 20

COMPILE = "import tvm_tflite_ext as ext; ext.compile('model.tflite').save('model.tar')"
LOAD = "import tvm_tflite_ext as ext; ext.load('model.tar').executor().run()"
FOUR_EXECUTORS = """
import tvm_tflite_ext as ext
package = ext.load('model.tar')
for executor in [package.executor() for _ in range(4)]:
    executor.run()
"""
INTERPRET = """
import sys, numpy as np
from tvm_tflite_ext.interpreter import Interpreter
interpreter = Interpreter('model.tflite')
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]['index'], np.load('x.npy'))
interpreter.invoke()
found = interpreter.get_tensor(interpreter.get_output_details()[0]['index'])
sys.exit(not np.array_equal(found, np.load('y.npz')['output_0']))
"""
TVMC = ["-m", "tvm_tflite_ext"]
STEPS = {
    "`compile` and `save`": ["-c", COMPILE],
    "`load`, an executor and one run": ["-c", LOAD],
    "The same with four executors": ["-c", FOUR_EXECUTORS],
    "`tvmc compile`": [*TVMC, "compile", "model.tflite", "-o", "model.tar"],
    "`tvmc run`": [*TVMC, "run", "model.tar", "--inputs", "x.npy", "--outputs", "y.npz"],
    "`tvmc verify`": [*TVMC, "verify", "model.tflite", "--inputs", "x.npy", "--runs", "1"],
    "The Interpreter, the first time": ["-c", INTERPRET],
    "The Interpreter, from the cache": ["-c", INTERPRET],
}


def write_model(path, layers, width):
    # Weights that are uniform at this scale keep each layer's output as large as its input.
    scale = np.sqrt(3 / width) / LARGEST_WEIGHT
    writer = ModelWriter()
    x = writer.input((1, width), name="x")
    buffers = []
    for _ in range(layers):
        weights = writer.constant([0], "int8", q=(scale, 0))
        writer.graph.tensors[weights].shape = [width, width]
        buffers.append(writer.model.buffers[-1])
        x = writer.op("FULLY_CONNECTED", [x, weights, -1], writer.tensor(shape=(1, width)))
    writer.output(x)

    first_offset = PAGE_BYTES * (1 + layers)  # Ample room for the flatbuffer.
    for number, buffer in enumerate(buffers):
        buffer.data, buffer.size = None, width * width
        buffer.offset = first_offset + number * buffer.size
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(writer.content().ljust(first_offset, b"\0"))
        for buffer in buffers:
            low, high = -LARGEST_WEIGHT, LARGEST_WEIGHT
            file.write(generator.integers(low, high, buffer.size, np.int8, endpoint=True))


def private_bytes(process):
    """Of a process and its children: all that is resident, but for the pages of files on disk."""
    total = 0
    with contextlib.suppress(psutil.Error, OSError):
        for each in (process, *process.children(recursive=True)):
            for line in Path(f"/proc/{each.pid}/status").read_text().splitlines():
                if line.startswith(("RssAnon:", "RssShmem:")):
                    total += 1024 * int(line.split()[1])
    return total


def measure(arguments, folder):
    """The seconds and the peak of private memory. A step that fails ends the benchmark."""
    environment = {**os.environ, "TVM_TFLITE_CACHE": str(folder / "cache")}
    start, peak = time.perf_counter(), 0
    command = [sys.executable, *arguments]
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, private_bytes(process))
        time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(f"failed with status {process.returncode}: {arguments}")
    return time.perf_counter() - start, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder for the model and its packages")
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--width", type=int, default=8192)
    options = parser.parse_args()
    folder = options.folder.absolute()
    folder.mkdir(exist_ok=True)
    write_model(folder / "model.tflite", options.layers, options.width)
    x = np.random.default_rng(1).standard_normal((1, options.width), np.float32)
    np.save(folder / "x.npy", x)

    print(f"The model has {(folder / 'model.tflite').stat().st_size / MIB:,.0f} MiB.\n")
    print("| Step | Seconds | Private memory (MiB) |\n|---|--:|--:|")
    for name, arguments in STEPS.items():
        seconds, peak = measure(arguments, folder)
        print(f"| {name} | {seconds:.1f} | {peak / MIB:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
