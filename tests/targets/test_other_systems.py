"""Libraries that serve many CPUs, and systems other than Linux."""

import functools
import subprocess

import pytest
from interface_cases import compiled, rows
from runtime_cases import unary
from settings import SWEEPS
from support import F32, I8, U8, RandomModel, assert_equal, assert_like_litert, litert, run
from transformer_cases import in_blocks, weight_only

import tvm_tflite_ext as ext

# Only on request, since zig takes two minutes to build its C library for Windows.
WINDOWS = ["windows-x86-64"] if SWEEPS else []
CALLS_WASM = """
const code = new WebAssembly.Module(require("fs").readFileSync("model.wasm"));
const model = new WebAssembly.Instance(code).exports;
const workspace = model.aligned_alloc(64, model.model_workspace_bytes() + 64);
const [x, y, lists] = [0, 1, 2].map(() => model.aligned_alloc(64, 64));
new Uint32Array(model.memory.buffer, lists, 2).set([x, y]);
new Float32Array(model.memory.buffer, x, 4).set([1, 2, 3, 4]);
if (model.model_init(workspace) || model.model_run(lists, lists + 4, workspace)) process.exit(1);
console.log(new Float32Array(model.memory.buffer, y, 4).join());
"""


@functools.cache
def every_packing():
    """Layers whose weights each instruction set lays out in its own way."""
    m = RandomModel("packings")
    for dtype in (F32, I8, U8):
        m.output(m.conv(m.x((1, 3, 4, 38), dtype), 38, 74, (2, 2), groups=2 if dtype == I8 else 1))
    m.output(m.conv(m.x((1, 3, 4, 19), I8), 19, 19, (3, 1), groups=None))
    m.output(m.conv(m.x((1, 3, 4, 7)), 7, 2, (3, 3)))
    x = m.x((1, 128))
    m.output(in_blocks(m, x, (70, 128)), weight_only(m, x, m.c((70, 128), "float16")))
    return m


@functools.cache
def for_any(target):
    return ext.compile(every_packing().content(), target)


def check_on(target, core, monkeypatch):
    if core:
        monkeypatch.setenv("QEMU_CPU", core)
    executor = for_any(target).executor()
    assert executor.is_emulated == bool(core)
    inputs = every_packing().feed()
    assert_equal(run(executor, inputs), litert(every_packing().content()).run(inputs))


@pytest.mark.parametrize(
    ("target", "cores"),
    [
        ("any-x86-64", ["", "Nehalem", "Haswell"]),
        ("any-aarch64", ["cortex-a53", "cortex-a76", "max"]),
    ],
)
def test_one_library_is_right_on_old_and_new_cpus(target, cores, monkeypatch):
    for core in cores:
        check_on(target, core, monkeypatch)


def test_one_library_picks_the_best_kernels_and_has_its_weights_once(tmp_path):
    m = RandomModel()
    m.output(m.dense(m.x((1, 1024), I8), 1024, 1024))
    ext.compile(m.content(), "any-x86-64").save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.2 * len(m.content())

    source = '#include <stdio.h>\n#include "model.h"\nint main() { puts(model_instruction_set()); }'
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["cc", "main.c", "model.so", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)
    for emulator, kernels in (
        ([], unary().manifest.instruction_set),
        (["qemu-x86_64", "-cpu", "Nehalem"], "SSE2"),
        (["qemu-x86_64", "-cpu", "Haswell"], "AVX2"),
    ):
        picked = subprocess.check_output([*emulator, tmp_path / "a.out"], text=True)
        assert picked.strip() == kernels


@pytest.mark.parametrize("target", ["wasm32", *WINDOWS])
def test_other_systems_have_the_whole_interface(target):
    assert_like_litert(every_packing(), target, runs=1)
    executor = compiled(target).executor()
    assert_equal(run(executor, [rows(3), rows(3)]), [2 * rows(3)])
    with pytest.raises(ext.ExecutionError, match="SLICE"):
        run(executor.signature("repeat"), [[7]])


def test_webassembly_needs_no_imports(tmp_path):
    unary(target="wasm32").save(tmp_path / "model.wasm")
    printed = subprocess.check_output(["node", "--eval", CALLS_WASM], cwd=tmp_path, text=True)
    assert printed == "-1,-2,-3,-4\n"


def test_a_library_for_macos_links_but_does_not_run_here(tmp_path):
    package = unary("TANH", target="macos-arm64")
    library = package.save(tmp_path / "model.dylib").read_bytes()
    assert library.startswith(b"\xcf\xfa\xed\xfe\x0c\0\0\x01")  # 64-bit Mach-O for Arm.
    assert b"@rpath/model.dylib\0" in library
    with pytest.raises(ext.PackageError, match="runs only on"):
        package.executor()
    with pytest.raises(ext.PackageError, match=r"save it as a \.dylib"):
        package.save(tmp_path / "model.so")
