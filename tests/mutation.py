"""Damaged models. For a longer run than the tests': python tests/mutation.py IMPORTS COMPILES"""

import os
import resource
import signal
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests" / "helpers")]

import control_cases
import numpy as np
from audit import CASES, model_for
from founding_cases import shape_chain
from guarded import run_guarded
from make_model import example_model

import tvm_tflite_ext as ext
from tvm_tflite_ext.verification.reference import varied_input

ODD_NUMBERS = (0, 1, -1, 2, 3, 5, 17, 255, 65536, 2**31 - 1, -(2**31))
ODD_SCALES = (0, -1, np.inf, np.nan, 1e-40, 1e30)
KEYS = sorted(CASES)
OTHERS = (
    shape_chain,
    control_cases.branch,
    control_cases.composite,
    control_cases.variable_in_a_loop,
    control_cases.list_written_in_a_loop,
)


def change_a_field(model, rng):
    """Leaves the flatbuffer sound, so that the damage reaches the converters."""
    graph = rng.choice([graph for graph in model.subgraphs if graph.operators])
    tensor, operator, number = (
        rng.choice(graph.tensors),
        rng.choice(graph.operators),
        int(rng.choice(ODD_NUMBERS)),
    )
    buffer, kind = model.buffers[tensor.buffer], rng.integers(9)
    if kind == 0 and tensor.shape:
        tensor.shape[rng.integers(len(tensor.shape))] = number
    elif kind == 1:
        tensor.shape = tensor.shape[1:] if rng.random() < 0.5 else [1, *tensor.shape]
    elif kind == 2:
        tensor.type = int(rng.integers(24))
    elif kind == 3 and operator.inputs:
        operator.inputs[rng.integers(len(operator.inputs))] = int(
            rng.integers(-1, len(graph.tensors))
        )
    elif kind == 4 and (
        fields := [
            k for k, x in getattr(operator.builtinOptions, "__dict__", {}).items() if type(x) is int
        ]
    ):
        field = rng.choice(fields)
        setattr(
            operator.builtinOptions,
            field,
            number
            if field.startswith(("stride", "dilation", "filter", "axis", "block"))
            else number % 7,
        )
    elif kind == 5 and tensor.quantization:
        field, value = (
            ("scale", rng.choice(ODD_SCALES)) if rng.random() < 0.6 else ("zeroPoint", number)
        )
        getattr(tensor.quantization, field)[0] = value
    elif kind == 6 and buffer.data is not None and buffer.data.size >= 4:
        buffer.data = np.concatenate([np.int32([number]).view(np.uint8), buffer.data[4:]])
    elif kind == 7:
        code = model.operatorCodes[operator.opcodeIndex]
        code.builtinCode, code.deprecatedBuiltinCode = int(rng.integers(210)), 0
    else:
        tensor.quantization = None


def mutant(seed):
    rng = np.random.default_rng(seed)
    writer = (
        OTHERS[seed // 10 % len(OTHERS)]()
        if seed % 10 == 0
        else model_for(*KEYS[rng.integers(len(KEYS))])
    )
    if seed % 3:
        for _ in range(rng.integers(1, 4)):
            change_a_field(writer.model, rng)
        return writer.content()
    content = bytearray(example_model() if seed % 33 == 0 else writer.content())
    if seed % 4 == 0:
        return bytes(content[: rng.integers(len(content))])
    for place in rng.integers(len(content), size=rng.integers(1, 5)):
        content[place] = rng.choice([0, 1, 127, 128, 255, content[place] ^ 1 << rng.integers(8)])
    return bytes(content)


def _run_between_guard_pages(package, executor):
    """On the heap, a stray write would show much later, if at all."""
    if (
        package.manifest.executor == "static"
        and sum(info.bytes for info in package.inputs + package.outputs) < 1 << 24
    ):
        inputs = [executor.get_input(index).numpy() for index in range(len(package.inputs))]
        with tempfile.TemporaryDirectory() as folder:
            list(run_guarded(package, inputs, Path(folder)))


def attempt(seed, compiles):
    """Whether it worked. Anything but `ext.Error` escapes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if not compiles:
                return bool(ext.from_tflite(mutant(seed)))
            package = ext.compile(mutant(seed))
            executor = package.executor()
            for index, info in enumerate(package.inputs):
                if info.bytes < 1 << 24:
                    executor.set_input(index, varied_input(info, np.random.default_rng(0)))
            # A WHILE may rightly never end.
            if seed % 10:
                executor.run()
                _run_between_guard_pages(package, executor)
            return True
        except ext.Error as error:
            if str(error).startswith("the model could not be compiled"):
                raise AssertionError(f"seed {seed} got past the converters") from error
            return False


def in_capped_children(seeds, compiles):
    """A child takes one seed after another, until one kills it."""
    seeds, worked, failures = list(seeds), 0, []
    while seeds:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
            for seed in seeds:
                signal.alarm(60)
                try:
                    os.write(writing, bytes([attempt(seed, compiles)]))
                except Exception as error:
                    print(seed, repr(error), repr(error.__cause__)[:300], flush=True)
                    os._exit(1)
            os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            done = pipe.read()
        worked, seeds = worked + sum(done), seeds[len(done) :]
        if status := os.waitpid(child, 0)[1]:
            failures.append((seeds.pop(0), status))
    print(
        f"{'compiled and ran' if compiles else 'imported'} {worked}; failures as (seed, wait status): {failures}",
        flush=True,
    )
    return failures


if __name__ == "__main__":
    ext.from_tflite(example_model())
    imports, compiles = map(int, sys.argv[1:3])
    sys.exit(
        bool(in_capped_children(range(imports), False) + in_capped_children(range(compiles), True))
    )
