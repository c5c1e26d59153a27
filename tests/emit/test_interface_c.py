"""Sizes that vary, signatures and states, as a C program and the runner meet them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from interface_cases import compiled, rows
from pages import ROOT, code_of
from settings import MODERN
from support import F32, I32, RandomModel, assert_equal, run

import tvm_tflite_ext as ext

DECODING_STEPS = 20
CALLS_ENCODE = """
int main(void) {
  _Alignas(64) static char workspace[MODEL_WORKSPACE_BYTES];
  static float embeddings[MODEL_OUTPUT_0_BYTES / sizeof(float)];
  int ids[] = {1, 1, 1}, mask[] = {1, 0, 1};
  if (model_init(workspace) || encode(ids, mask, 513, embeddings, workspace) != -1) return 1;
  return encode(ids, mask, 3, embeddings, workspace) != 3 || embeddings[5] != 3;
}
"""


def built(package, source, folder, compiler=("cc",)):
    package.save(folder / "model.so")
    flags = ["-Wall", "-Wextra", "-Werror", "-I.", "-Wl,-rpath,$ORIGIN", "-o", "main"]
    subprocess.run([*compiler, source, "-x", "none", "model.so", *flags], cwd=folder, check=True)
    return folder / "main"


@pytest.mark.parametrize("compiler", ["cc -pedantic", "c++ -x c++"])
def test_a_program_uses_all_of_it_between_guard_pages(compiler, tmp_path):
    source = Path(__file__).with_name("uses_interface.c")
    subprocess.run([built(compiled("native"), source, tmp_path, compiler.split())], check=True)


def test_the_manuals_function_works(tmp_path):
    m = RandomModel()
    ids = m.op("MUL", [m.input((1, 1), I32, name=name) for name in ("ids", "mask")])
    m.output(m.op("GATHER", [m.constant(rows(2), F32), ids]))
    package = ext.compile(m.content(), input_shapes={"ids": (1, "n=1..512"), "mask": (1, "n")})
    function = code_of(ROOT / "docs" / "c.md", "c")
    (tmp_path / "main.c").write_text(f'#include "model.h"\n{function}{CALLS_ENCODE}')
    subprocess.run([built(package, "main.c", tmp_path)], check=True)


def test_minimal_firmware_finds_a_state_by_its_offset():
    m = RandomModel()
    hidden = m.tensor(F32, (1, 1), name="hidden", variable=True)
    m.output(m.op("RNN", [m.x((1, 1)), m.c((1, 1)), m.c((1, 1)), m.c((1,)), hidden]))
    files = ext.compile(m.content(), "cortex-m4").files
    assert b"#define MODEL_STATE_0_OFFSET 0\n" in files["model.h"]
    assert b"model_read_state" not in files["model.a"]


def test_firmware_has_signatures_sizes_and_state():
    executor = compiled("cortex-m4").executor()
    assert_equal(run(executor, [rows(3), rows(3)]), [2 * rows(3)])
    _, total = run(executor.signature("repeat"), [[1]])
    assert total.tolist() == [22, 38]


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "runner").write_bytes(compiled("native").files["runner"])
    (tmp_path / "runner").chmod(0o755)
    rows(3).tofile(tmp_path / "rows")
    np.int32([3]).tofile(tmp_path / "count")

    def run(arguments):
        command = ["./runner", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("arguments", "shape", "values"),
    [
        ("--shape 0:3,2 --shape 1:3,2 rows rows out", [3, 2], [0, 2, 4, 6, 8, 10]),
        ("--signature repeat count out total", [3], [10, 20, 10]),
    ],
)
def test_the_runner_writes_the_actual_bytes(runner, arguments, shape, values, tmp_path):
    assert f"output 0 has shape {shape}" in runner(arguments).stdout
    assert np.fromfile(tmp_path / "out", F32).tolist() == values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows rows", "exactly 40 bytes, or another --shape"),
        ("--shape 0:3,2", "must have the same size"),
        *((f"--shape 0:{sizes}", "the shape [0..5, 2]") for sizes in ("6,2", "3", "3,2,1", "-1,2")),
        ("--shape 2:1", "an input's index"),
        ("--signature sub", "no such signature"),
        ("rows", "Signature 'recur':\n  input 0: float32 [1, 1..4, 1]"),
    ],
)
def test_the_runner_names_a_mistake(runner, arguments, message):
    done = runner(arguments)
    assert done.returncode in (1, 2)
    assert message in done.stderr


def literts_logits(path, prompt):
    # The reference kernels lack these blockwise weights.
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    reference = Interpreter(str(path), experimental_op_resolver_type=kernels)
    prefill, decode = map(reference.get_signature_runner, ("prefill_16", "decode"))
    details = prefill.get_input_details()
    inputs = {name: np.zeros(each["shape"], each["dtype"]) for name, each in details.items()}
    inputs["tokens"][0, : len(prompt)] = prompt
    inputs["input_pos"] = np.arange(16, dtype=I32)
    cache, token = prefill(**inputs), prompt[-1]
    for position in len(prompt) - 1 + np.arange(DECODING_STEPS):
        cache = decode(tokens=np.int32([[token]]), input_pos=np.int32([position]), **cache)
        logits = cache.pop("logits").ravel()
        token = logits.argmax()
        yield logits


@MODERN.needed
def test_the_decoder_example_gives_literts_logits(tmp_path):
    path, prompt = MODERN / "tiny_llm_int4.tflite", [492, 474, 28, 433, 294, 430, 20, 240, 100]
    package = ext.compile(path, signatures="all", carry="auto")
    program = built(package, ROOT / "examples" / "decode.c", tmp_path)
    command = [program, "prefill_16", str(DECODING_STEPS), tmp_path / "logits"]
    printed = subprocess.check_output(command, input=" ".join(map(str, prompt)), text=True)

    wanted = list(literts_logits(path, prompt))
    assert_equal(np.fromfile(tmp_path / "logits", F32).reshape(DECODING_STEPS, -1), wanted)
    assert printed.split() == [str(logits.argmax()) for logits in wanted]
