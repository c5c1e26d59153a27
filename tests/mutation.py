"""Damaged models. For a longer run than the tests': python tests/mutation.py IMPORTS COMPILES"""

import os
import resource
import signal
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests" / "helpers")]

import bundle_writer
import control_cases
import flex_cases
import numpy as np
from audit import CASES, model_for
from founding_cases import shape_chain
from guarded import run_guarded
from make_model import example_model

import tvm_tflite_ext as ext
from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.verification.inputs import varied_input

ODD_NUMBERS = (0, 1, -1, 2, 3, 5, 17, 255, 65536, 2**31 - 1, -(2**31))
ODD_SCALES = (0, -1, np.inf, np.nan, 1e-40, 1e30)
SIZE_OPTIONS = ("stride", "dilation", "filter", "axis", "block")
LARGEST_FED_BYTES = 1 << 24
MEMORY_CAP_BYTES = 8 << 30
SECONDS_PER_SEED = 60
KEYS = sorted(CASES)
OTHERS = (
    shape_chain,
    control_cases.branch,
    control_cases.composite,
    control_cases.variable_in_a_loop,
    control_cases.list_written_in_a_loop,
)
BUNDLES = (
    lambda model: bundle_writer.litertlm((bundle_writer.MODEL, "tf_lite_prefill_decode", model)),
    lambda model: bundle_writer.task({"outer.task": bundle_writer.task({"m.tflite": model})}),
    lambda model: bundle_writer.zipped({"m.tflite": model}, zipfile.ZIP_DEFLATED),
)
# A bundle lists its parts at its start or at its end.
LISTING_BYTES = 200


def change_a_field(model, rng):
    """Leaves the flatbuffer sound, so that the damage reaches the converters."""
    graph = rng.choice([graph for graph in model.subgraphs if graph.operators])
    tensor = rng.choice(graph.tensors)
    operator = rng.choice(graph.operators)
    number = int(rng.choice(ODD_NUMBERS))
    buffer = model.buffers[tensor.buffer]
    options = getattr(operator.builtinOptions, "__dict__", {})
    integer_options = [name for name, value in options.items() if type(value) is int]

    kind = rng.integers(9)
    if kind == 0 and tensor.shape:
        tensor.shape[rng.integers(len(tensor.shape))] = number
    elif kind == 1:
        tensor.shape = tensor.shape[1:] if rng.random() < 0.5 else [1, *tensor.shape]
    elif kind == 2:
        tensor.type = int(rng.integers(24))
    elif kind == 3 and operator.inputs:
        other_tensor = int(rng.integers(-1, len(graph.tensors)))
        operator.inputs[rng.integers(len(operator.inputs))] = other_tensor
    elif kind == 4 and integer_options:
        name = rng.choice(integer_options)
        # The other options are enumerations, of one byte.
        options[name] = number if name.startswith(SIZE_OPTIONS) else number % 7
    elif kind == 5 and tensor.quantization:
        if rng.random() < 0.6:
            tensor.quantization.scale[0] = rng.choice(ODD_SCALES)
        else:
            tensor.quantization.zeroPoint[0] = number
    elif kind == 6 and buffer.data is not None and buffer.data.size >= 4:
        buffer.data = np.concatenate([np.int32([number]).view(np.uint8), buffer.data[4:]])
    elif kind == 7:
        code = model.operatorCodes[operator.opcodeIndex]
        code.builtinCode = int(rng.integers(210))
        code.deprecatedBuiltinCode = 0
    else:
        tensor.quantization = None


def has_no_loop(seed):
    return seed % 10 not in (0, 5)


def sound_model(seed, rng):
    if seed % 10 == 0:
        return OTHERS[seed // 10 % len(OTHERS)]()
    if seed % 10 == 5:
        return rng.choice(flex_cases.LOOPS)()[0]
    if seed % 20 == 1:
        return rng.choice(flex_cases.STRAIGHT)()[0]
    return model_for(*KEYS[rng.integers(len(KEYS))])


def with_damaged_bytes(sound, places, rng):
    """Cut short, or with other bytes at a few of the places."""
    if rng.random() < 0.25:
        return sound[: rng.integers(len(sound))]
    content = bytearray(sound)
    for place in rng.choice(places, size=rng.integers(1, 5)):
        one_bit_flipped = content[place] ^ (1 << rng.integers(8))
        content[place] = rng.choice([0, 1, 127, 128, 255, one_bit_flipped])
    return bytes(content)


def mutant(seed):
    rng = np.random.default_rng(seed)
    writer = sound_model(seed, rng)
    if seed % 10 == 7:
        bundle = rng.choice(BUNDLES)(writer.content())
        return with_damaged_bytes(bundle, np.arange(-LISTING_BYTES, LISTING_BYTES), rng)
    if seed % 3:
        for _ in range(rng.integers(1, 4)):
            change_a_field(writer.model, rng)
        return writer.content()
    content = example_model() if seed % 33 == 0 else writer.content()
    return with_damaged_bytes(content, len(content), rng)


def _run_between_guard_pages(package, executor):
    """On the heap, a stray write would show much later, if at all."""
    size = sum(info.bytes for info in package.inputs + package.outputs)
    if package.manifest.executor == "static" and size < LARGEST_FED_BYTES:
        inputs = [executor.get_input(index).numpy() for index in range(len(package.inputs))]
        with tempfile.TemporaryDirectory() as folder:
            list(run_guarded(package, inputs, Path(folder)))


def _compile_and_run(seed):
    package = ext.compile(mutant(seed))
    executor = package.executor()
    for index, info in enumerate(package.inputs):
        if info.bytes < LARGEST_FED_BYTES:
            executor.set_input(index, varied_input(info, np.random.default_rng(0)))
    if has_no_loop(seed):  # A WHILE may rightly never end.
        executor.run()
        _run_between_guard_pages(package, executor)


def attempt(seed, compiles):
    """Whether it worked. Anything but `ext.Error` escapes, as a bug does under the self-check."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if compiles:
                _compile_and_run(seed)
            else:
                ext.from_tflite(mutant(seed))
        except ext.Error:
            return False
    return True


def _work_as_child(seeds, compiles, pipe):
    """Writes a byte for each seed that is done, which tells whether it worked."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    for seed in seeds:
        signal.alarm(SECONDS_PER_SEED)
        try:
            os.write(pipe, bytes([attempt(seed, compiles)]))
        except Exception as error:
            print(seed, repr(error), repr(error.__cause__)[:300], flush=True)
            os._exit(1)
    os._exit(0)


def in_capped_children(seeds, compiles):
    """A child takes one seed after another, until one kills it."""
    seeds = list(seeds)
    worked = 0
    failures = []
    while seeds:
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            _work_as_child(seeds, compiles, writing)
        os.close(writing)
        with open(reading, "rb") as pipe:
            done = pipe.read()
        worked += sum(done)
        seeds = seeds[len(done) :]
        _, status = os.waitpid(child, 0)
        if status:
            failures.append((seeds.pop(0), status))
    action = "compiled and ran" if compiles else "imported"
    print(f"{action} {worked}; failures as (seed, wait status): {failures}", flush=True)
    return failures


def main():
    os.environ[self_check.VARIABLE] = "1"
    imports, compiles = map(int, sys.argv[1:3])
    ext.from_tflite(example_model())  # So that the children need not load TVM.
    failures = in_capped_children(range(imports), compiles=False)
    failures += in_capped_children(range(compiles), compiles=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
