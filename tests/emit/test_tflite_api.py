"""A program that is written against TensorFlow Lite's C API, on our library."""

import ctypes
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from commands import negation
from interface_cases import rows, three_signatures
from support import I8, RandomModel

from tvm_tflite_ext.cli.main import main

LIBRARY = "libtensorflowlite_c.so"
# The last one's name would end a quotation in a shell, and start a conversion in printf.
MODELS = ("conv.tflite", "signatures.tflite", "it's 100%s.tflite")
SHAPES = "signatures.tflite/a:[n=1..5,2] signatures.tflite/add/1:[n,2]"
SANITIZED = "-fsanitize=address"
# For each target: the flags for the library, the C compiler, and what runs its programs.
MACHINES = {
    "native": ([f"--cross-compiler-options={SANITIZED}"], ["cc", SANITIZED], []),
    "raspberry-pi-4": (
        [],
        ["aarch64-linux-gnu-gcc"],
        ["qemu-aarch64", "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"],
    ),
}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    m = RandomModel()
    convolution = m.output(m.conv(m.x((1, 4, 4, 2), I8), 2, 3)).content()
    contents = convolution, three_signatures(), negation((4,), "x")
    monkeypatch.chdir(tmp_path)
    for name, content in zip(MODELS, contents, strict=True):
        Path(name).write_bytes(content)


def tensor_line(details, values):
    scale, zero_point = details["quantization"]
    texts = f"x{details['name'].encode().hex()}", f"x{values.tobytes().hex()}"
    words = "tensor", values.dtype.name.upper(), f"{scale:.9g}", zero_point, *texts, *values.shape
    return " ".join(map(str, words))


def literts_lines():
    kernels = OpResolverType.BUILTIN_REF
    classifier, other = (Interpreter(n, experimental_op_resolver_type=kernels) for n in MODELS[:2])
    classifier.allocate_tensors()
    (image,), (scores,) = classifier.get_input_details(), classifier.get_output_details()
    classifier.set_tensor(
        image["index"], (np.arange(32) * 37 % 256 - 128).astype(I8).reshape(image["shape"])
    )
    classifier.invoke()
    for details in (image, scores):
        yield tensor_line(details, classifier.get_tensor(details["index"]))
    add, repeat = map(other.get_signature_runner, ("add", "repeat"))
    for count in (5, 3, 1):
        sums = add(a=rows(count), b=rows(count))["sums"]
        yield tensor_line(add.get_output_details()["sums"], sums)
        first = repeat(count=np.int32([count]))["first"]
        yield tensor_line(repeat.get_output_details()["first"], first)


def advised_arguments(message):
    return shlex.split(message.partition("run: tvmc ")[2])


@pytest.mark.parametrize("target", MACHINES)
def test_a_program_equals_litert_and_survives_its_mistakes(target):
    flags, compiler, emulator = MACHINES[target]
    arguments = ["--tflite-c-api", "--target", target, "--input-shapes", SHAPES, *flags]
    assert main(["compile", *MODELS[:2], *arguments]) == 0
    source = Path(__file__).with_name("uses_tflite_api.c")
    linking = ["-I.", "-L.", "-ltensorflowlite_c", "-Wl,-rpath,$ORIGIN", "-o", "main"]
    subprocess.run([*compiler, "-Wall", "-Werror", source, *linking], check=True)
    lines = subprocess.check_output([*emulator, "./main", *MODELS], text=True).splitlines()
    assert [line for line in lines if line.startswith("tensor")] == list(literts_lines())
    assert advised_arguments(lines[-1])[:4] == ["compile", *MODELS]


def test_the_command_in_a_message_adds_the_size(capfd):
    def resizing_status(copy):
        library = ctypes.CDLL(str(Path(LIBRARY).rename(copy).absolute()))
        library.TfLiteModelCreateFromFile.restype = ctypes.c_void_p
        library.TfLiteInterpreterCreate.restype = ctypes.c_void_p
        model = ctypes.c_void_p(library.TfLiteModelCreateFromFile(MODELS[2].encode()))
        interpreter = ctypes.c_void_p(library.TfLiteInterpreterCreate(model, None))
        return library.TfLiteInterpreterResizeInputTensor(interpreter, 0, (ctypes.c_int * 1)(9), 1)

    assert main(["compile", MODELS[2], "--tflite-c-api"]) == 0
    assert resizing_status("first.so") == 1
    assert main(advised_arguments(capfd.readouterr().err)) == 0
    assert resizing_status("second.so") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "only with --tflite-c-api"),
        ("--tflite-c-api -o model.tar", "writes a .so"),
        ("--tflite-c-api --carry auto", "--carry does not go"),
        ("--tflite-c-api --target cortex-m4", "needs a Linux target"),
        ("--tflite-c-api --input-shapes absent:[1]", "no model's input"),
    ],
)
def test_what_cannot_be_such_a_library_is_refused(flags, message, capfd):
    assert main(["compile", *MODELS[:2], *flags.split()]) == 4
    assert message in capfd.readouterr().err
    assert {path.name for path in Path().iterdir()} == set(MODELS)
