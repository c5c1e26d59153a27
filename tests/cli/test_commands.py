"""The command line."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from bundle_writer import task
from commands import IMAGE, assert_mentions, negation
from make_model import example_model
from make_varying_models import decoder, encoder
from support import RandomModel, assert_equal, litert

import tvm_tflite_ext as ext
from tvm_tflite_ext.cli.values import input_shapes


def test_compile_then_run(command):
    summary = command("compile model.tflite").out
    assert_mentions(summary, "llvm", "image: uint8 [1, 32, 32, 3]", "scores", "module.tar")
    assert_mentions(summary, "workspace")

    reports = "--print-top 2 --print-time --repeat 2 --profile"
    printed = command(f"run module.tar -i in.npz -o out --threads 2 {reports}").out
    (scores,) = litert(example_model()).run([IMAGE])
    assert_equal([np.load("out.npz")["output_0"]], [scores])
    assert_mentions(printed, "mean (ms)", "CONV_2D#3", "GMAC/s", "##", f"[[{scores.argmax()}.")

    report = json.loads(command(f"run module.tar -i in.npz --json {reports}").out)
    assert report["top"]["indices"][0] == scores.argmax()
    assert sum(kernel["share"] for kernel in report["kernels"]) == pytest.approx(1)
    assert report["seconds"]["min"] > 0


def test_inputs_by_npy_and_by_filling(command):
    command("compile small.tflite --input-shapes a/b-c:0:[2,-1]")
    np.save("in.npy", np.arange(8.0).reshape(2, 4))
    assert command("run module.tar -i in.npy -o out.npz").err == ""
    assert np.load("out.npz")["output_0"][1, 3] == -7
    assert "'a/b-c:0' was not given" in command("run module.tar --fill-mode ones -o out.npz").err
    assert (np.load("out.npz")["output_0"] == -1).all()
    np.savez("pickled.npz", **{"a/b-c:0": np.array([None])})
    for name, message in (
        ("in.npz", "no input 'image'"),
        ("pickled.npz", "pickle"),
        ("small.tflite", "no .npz"),
        ("none", "No such"),
    ):
        assert message in command(f"run module.tar -i {name}", status=4).err


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (
            "serving_default_x:0:[1,2] my-input:[3]",
            {"serving_default_x:0": [1, 2], "my-input": [3]},
        ),
        (
            "ids:[1, n = 1 .. 512] mask:[? n 0..4]",
            {"ids": [1, "n=1..512"], "mask": [-1, "n", "0..4"]},
        ),
        (" a/b/c: [1, 0, -1] , two words:[] ", {"a/b/c": [1, -1, -1], "two words": []}),
    ],
)
def test_input_shapes_take_any_name(text, shapes):
    assert input_shapes(text) == shapes


def test_old_flags(command, tmp_path):
    target = "--target llvm --target-llvm-mtriple aarch64-linux-gnu --target-llvm-mcpu cortex-a76"
    toolchain = "--target-llvm-mattr +neon --cross-compiler aarch64-linux-gnu-g++"
    ignored = "-O 2 --tuning-records none.json --executor aot --pass-config a=1"
    accepted = "-f so --model-format tflite -v --dump-code asm,ll,tir,relay,c,program,plan"
    printed = command(f"compile model.tflite {target} {toolchain} {ignored} {accepted}")
    assert printed.err.count("is ignored") == 4
    assert "sdot" in (tmp_path / "module.tar.asm").read_text()
    for kind in ("ll", "tir", "relay", "c", "program", "plan"):
        assert (tmp_path / f"module.tar.{kind}").stat().st_size
    assert "emulated" in command("run module.tar --device cpu --print-time -i in.npz").out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 1, "usage"),
        ("compile", 2, "MODEL"),
        ("compile small.tflite --input-shapes a[1]", 2, "cannot read"),
        ("compile small.tflite --input-shapes 0:[1,n]", 4, "has no range"),
        ("compile small.tflite --carry a", 2, "cannot read"),
        ("compile small.tflite --carry a=b", 4, "carry names the output 'a'"),
        ("compile small.tflite --signatures a,b", 4, "no signature is named 'a'"),
        ("verify small.tflite --max-elements 9999999999", 4, "max_elements must be"),
        ("run x.tar --input-shapes a:[1..4]", 2, "positive number"),
        ("compile none.tflite", 4, "No such file"),
        ("compile small.tflite -o none/model.tar", 4, "folder does not exist"),
        ("compile small.tflite -o small.tflite", 4, "different files"),
        ("compile small.tflite --target cuda", 4, "cuda"),
        ("compile small.tflite --target raspberry-pi4", 4, "raspberry-pi-4"),
        ("compile small.tflite --target llvm --target graviton2", 2, "any-x86-64"),
        ("compile small.tflite --output-tensors nothing", 4, "no such tensor"),
        ("compile small.tflite --target-cuda-arch=sm_80", 4, "only llvm"),
        ("compile small.tflite -f mlf", 4, "model.a"),
        ("compile small.tflite --module-name a;b", 4, "module name"),
        ("compile small.tflite --dump-code pdf", 4, "asm"),
        ("compile small.tflite --cross-compiler no-such-cc", 4, "not found"),
        ("run small.tflite", 4, "compile it first"),
        ("run x.tar --rpc-key pi", 4, "--runner"),
        ("run x.tar --device cuda", 4, "cpu"),
        ("tune small.tflite", 4, "no tuning"),
    ],
)
def test_failures(command, line, status, message, tmp_path):
    before = sorted(tmp_path.iterdir())
    printed = command(line, status=status)
    assert message in printed.err
    assert "Traceback" not in printed.err
    assert sorted(tmp_path.iterdir()) == before


def test_inspect_and_targets(command):
    assert "this plugin" in command("inspect model.tflite").out
    assert json.loads(command("inspect model.tflite --json").out)["operators"][1]["name"] == "DIV"
    assert "cortex-m55" in command("targets").out


def test_a_bundle_is_listed_and_a_part_is_picked(command, tmp_path):
    models = {"a.tflite": negation((2,), "first"), "b.tflite": negation((3,), "second")}
    (tmp_path / "pair.task").write_bytes(task(models))
    assert_mentions(command("inspect pair.task").out, "a.tflite", "b.tflite")
    assert "--part" in command("compile pair.task", status=4).err
    assert "second" in command("compile pair.task --part b.tflite").out


def test_verify(command):
    np.save("in.npy", np.float32([[1, 2, 3, 4]]))
    assert "Equals LiteRT" in command("verify small.tflite --inputs in.npy").out
    report = json.loads(command("verify small.tflite --target raspberry-pi-4 --json").out)
    assert (report["equal"], report["emulated"], len(report["outputs"])) == (True, True, 1)
    assert "t1" not in command("verify small.tflite --output-tensors 0").out
    ext.converter("NEG")(lambda builder, node: node.input(0))
    try:
        assert "first to depart is NEG (operator 0" in command("verify small.tflite", status=3).out
    finally:
        ext.remove_converter("NEG")


def test_the_summary_shows_the_flag_for_open_sizes(command, tmp_path):
    (tmp_path / "encoder.tflite").write_bytes(encoder())
    advice = command("inspect encoder.tflite").out.partition("to let them vary, write ")[2]
    flag = shlex.split(advice.splitlines()[0])
    assert flag == ["--input-shapes", "ids:[1,1..8] mask:[1,1..8]"]
    assert "open sizes" in command("compile encoder.tflite").out
    assert (
        "--input-shapes 'ids:[1,1..5]'"
        in command("run module.tar --input-shapes ids:[1,5]", status=4).err
    )
    assert "open sizes" not in command("inspect encoder.tflite", *flag).out
    report = json.loads(command("inspect encoder.tflite --json", *flag).out)
    assert report["inputs"][0]["shape"] == [1, "ids_1=1..8"]


def test_filled_inputs_follow_the_given_sizes(command, tmp_path):
    m = RandomModel()
    m.output(m.op("ADD", [m.input((1,), name="a"), m.input((1,), name="b")]))
    (tmp_path / "sum.tflite").write_bytes(m.content())
    assert "[n=2..9]" in command("compile sum.tflite --input-shapes a:[n=2..9],b:[n]").out
    np.savez("a.npz", a=np.arange(5.0))
    for flags, wanted in (
        ("", [2] * 9),
        ("--input-shapes b:[3]", [2] * 3),
        ("-i a.npz", [1, 2, 3, 4, 5]),
    ):
        command(f"run module.tar --fill-mode ones -o out.npz {flags}")
        assert np.load("out.npz")["output_0"].tolist() == wanted
    assert "same size" in command("run module.tar -i a.npz --input-shapes b:[3]", status=4).err


def test_signatures_and_carry(command, tmp_path):
    (tmp_path / "decoder.tflite").write_bytes(decoder())
    flags = "--signatures all --carry auto --input-shapes prefill/tokens:[n=1..16]"
    summary = command(f"compile decoder.tflite {flags}").out
    assert_mentions(summary, "signature  prefill", "int32 [n=1..16]", "state 0    cache: float32")

    tokens = {"prefill/tokens": np.int32([4, 5, 6]), "decode/tokens": np.int32([7])}
    np.savez("both.npz", position=np.int32([3]), **tokens)
    assert command("run module.tar --signature decode -i both.npz -o out.npz").err == ""
    inputs = [np.int32([7]), np.int32([3]), np.zeros((64, 32), np.float32)]
    _, logits = litert(decoder(), signature="decode").run(inputs)
    assert_equal([np.load("out.npz")["output_0"]], [logits])
    assert "has no output" in command("run module.tar --print-top 1", status=4).err
    assert "'prefill', 'decode'" in command("run module.tar --signature x", status=4).err

    printed = command(f"verify decoder.tflite {flags}").out
    assert_mentions(printed, "decode/", "n=1; n=16; n=7", "Equals LiteRT over 18 runs")


def test_a_long_list_is_summed_up(command, tmp_path):
    m = RandomModel()
    caches = [m.input((2, 3), name=f"cache_{layer}") for layer in range(30)]
    m.output(m.op("ADD_N", caches), m.op("NEG", [m.input((1,), name="token")]))
    (tmp_path / "long.tflite").write_bytes(m.content())
    lines = command("inspect long.tflite").out.splitlines()
    assert lines[:2] == [
        "30 inputs  cache_0 to cache_29: each float32 [2, 3]",
        "input 30   token: float32 [1]",
    ]


def test_names_cannot_steer_the_terminal_or_the_header(command, tmp_path):
    name = '\x1b[2J[bold]*/"\\\n#error é??/'
    (tmp_path / "odd é.TFLITE").write_bytes(negation((2,), name))
    printed = command("compile -o", "lib é.so", "odd é.TFLITE").out
    printed += command("inspect", "odd é.TFLITE").out
    assert "\x1b" not in printed
    assert "[bold]" in printed
    (tmp_path / "show.c").write_text("""
        #include <stdio.h>
        #include "lib é.h"
        int main() { fputs(MODEL_INPUT_0_NAME, stdout); }""")
    subprocess.run(["cc", "-std=c99", "show.c", "-o", "show"], check=True)
    assert subprocess.check_output(["./show"]).decode() == name


def test_simultaneous_compiles_give_the_same_bytes(command, tmp_path):
    line = [sys.executable, "-m", "tvm_tflite_ext", "compile", "model.tflite", "-o"]
    processes = [
        subprocess.Popen([*line, f"{seed}.tar"], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert (tmp_path / "1.tar").read_bytes() == (tmp_path / "2.tar").read_bytes()
