"""The compile cache."""

import json
import multiprocessing
import os
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
from commands import negation
from runtime_cases import PATIENCE_SECONDS, VECTOR, unary
from support import assert_equal, run

import tvm_tflite_ext as ext
from tvm_tflite_ext import stages
from tvm_tflite_ext.cache import source
from tvm_tflite_ext.cli.main import main
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.targets.target import resolve

MODEL = negation((4,), "x")
WARM_START = """
import sys
import numpy as np
from tvm_tflite_ext.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(0, np.float32([0, 1, 2, 3]))
interpreter.invoke()
print(interpreter.get_tensor(1).sum(), bool({"tvm", "tvm_tflite_ext.cache.store"} & {*sys.modules}))
"""
RESIZE = """
interpreter.resize_tensor_input(0, [5])
interpreter.allocate_tensors()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_TFLITE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def package():
    return unary()


@pytest.fixture
def builds(package, monkeypatch):
    """Lists the compilations, which all give the same package at once."""
    jobs = []

    def build(job, selection, strict):
        jobs.append(job)
        return package

    monkeypatch.setattr(stages.Job, "build", build)
    return jobs


def assert_negates(package):
    assert_equal(run(package.executor(), [VECTOR]), [-VECTOR])


def test_a_second_process_finds_the_model_and_loads_no_compiler(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(MODEL)
    ext.interpreter.Interpreter(path).allocate_tensors()
    printed = subprocess.check_output([sys.executable, "-c", WARM_START, path], text=True)
    assert printed.split() == ["-6.0", "False"]


def test_a_process_that_started_warm_can_still_compile(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(MODEL)
    ext.interpreter.Interpreter(path).allocate_tensors()
    subprocess.run([sys.executable, "-c", WARM_START + RESIZE, path], check=True)
    assert len(ext.cache.entries()) == 2


def test_all_that_decides_the_result_is_in_the_key(builds):
    choices = [
        {},
        {"model": negation((4,), "y")},
        {"target": "llvm"},
        {"target": "llvm", "target_options": {"mcpu": "haswell"}},
        {"input_shapes": {"x": [5]}},
        {"input_shapes": {"x": ["n=1..4"]}},
        {"input_shapes": {"x": ["n=1..8"]}},
        {"input_shapes": {"x": ["n=2..8"]}},
        {"max_elements": 99},
        {"outputs": ["x"]},
        {"carry": {"t1": "x"}},
        {"module_name": "other"},
        {"rounding": "fast"},
        {"precision": "half"},
        {"strict": True},
        {"static_library": True},
        {"runner": True},
        {"cross_compiler": "cc"},
        {"cross_compiler": "cc", "cross_compiler_options": "-s"},
    ]
    for options in 2 * choices:
        ext.compile(**{"model": MODEL, **options}, cache=True)
    assert len(builds) == len(choices) == len(ext.cache.entries())


def test_a_users_converter_passes_the_cache_by():
    ext.compile(MODEL, cache=True)
    ext.converter("NEG")(lambda builder, node: node.input(0))
    try:
        assert_equal(run(ext.compile(MODEL, cache=True).executor(), [VECTOR]), [VECTOR])
    finally:
        ext.remove_converter("NEG")
    assert_negates(ext.compile(MODEL, cache=True))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"\x7fELF") + 100] ^= 1
    path.write_bytes(content)


def swap_for_another(path):
    ext.compile(MODEL, cache=True, module_name="other")
    (other,) = set(path.parent.iterdir()) - {path}
    other.replace(path)


@pytest.mark.parametrize(
    "spoil",
    [
        flip_a_bit,
        swap_for_another,
        lambda path: os.truncate(path, 2000),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_doubtful_entry_is_replaced(spoil, builds):
    ext.compile(MODEL, cache=True)
    spoil(ext.cache.entries()[0].path)
    assert ext.cache.entries()[0].target is None
    builds.clear()
    for _ in range(2):
        assert_negates(ext.compile(MODEL, cache=True))
    assert len(builds) == 1


def test_only_its_user_can_read_it(builds, folder):
    ext.compile(MODEL, cache=True)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


def test_the_least_recently_used_goes_first(builds, monkeypatch):
    def use(*names):
        builds.clear()
        for name in names:
            ext.compile(MODEL, cache=True, module_name=name)
            for entry in ext.cache.entries():  # The clock of a file system is coarse.
                os.utime(entry.path, (0, entry.last_used - 1))
        return [job.module_name for job in builds]

    use("a")
    monkeypatch.setenv("TVM_TFLITE_CACHE_BYTES", str(2 * ext.cache.entries()[0].bytes))
    assert use("b", "a", "c", "a", "b") == ["b", "c", "b"]
    assert len(ext.cache.entries()) == 2

    monkeypatch.setenv("TVM_TFLITE_CACHE_BYTES", "0")
    assert use("a", "a") == ["a", "a"]
    monkeypatch.setenv("TVM_TFLITE_CACHE_BYTES", "1G")
    with pytest.raises(ext.TargetError, match="whole number of bytes"):
        use("a")


def test_a_cache_that_cannot_be_written_costs_only_a_warning(builds, folder):
    folder.write_text("in the way")
    with pytest.warns(UserWarning, match="not cached"):
        assert_negates(ext.compile(MODEL, cache=True))


def exit_codes(*functions):
    children = [multiprocessing.get_context("fork").Process(target=each) for each in functions]
    for child in children:
        child.start()
    for child in children:
        child.join(PATIENCE_SECONDS)
    return [child.exitcode for child in children]


@pytest.mark.filterwarnings("ignore:the compiled model is not cached")
def test_processes_fill_read_and_clear_it_at_once(builds):
    def use():
        for turn in range(20):
            assert_negates(ext.compile(MODEL, cache=True))
            if turn % 3 == 0:
                ext.cache.clear()

    assert exit_codes(use, use, use) == [0, 0, 0]


def test_workers_that_start_together_compile_once(package, monkeypatch, tmp_path):
    def build(job, selection, strict):
        (tmp_path / f"built by {os.getpid()}").touch()
        time.sleep(0.3)  # The others arrive meanwhile.
        return package

    def work():
        assert_negates(ext.compile(MODEL, cache=True))

    monkeypatch.setattr(stages.Job, "build", build)
    assert exit_codes(work, work, work) == [0, 0, 0]
    assert len(list(tmp_path.glob("built by *"))) == 1


def test_the_interpreter_takes_the_best_entry_that_this_cpu_runs(tmp_path, monkeypatch):
    path = tmp_path / "model.tflite"
    path.write_bytes(MODEL)
    monkeypatch.setattr(Executor, "__init__", noting(Executor.__init__, started := []))
    for target in ("llvm", "native"):
        assert main(["cache", "--add", str(path), "--target", "riscv64", "--target", target]) == 0
        ext.interpreter.Interpreter(path).allocate_tensors()
    assert len(ext.cache.entries()) == 3
    assert [manifest.cpu for manifest in started] == [resolve(t).cpu for t in ("llvm", "native")]


def noting(start_executor, manifests):
    def start(executor, manifest, *others):
        manifests.append(manifest)
        start_executor(executor, manifest, *others)

    return start


def test_a_kill_leaves_no_entry_and_its_draft_is_removed_later(builds, folder):
    def killed_while_writing():
        os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
        ext.compile(MODEL, cache=True)

    assert exit_codes(killed_while_writing) == [-signal.SIGKILL]
    assert ext.cache.entries() == []
    (draft,) = folder.glob(".*.part")
    os.utime(draft, (0, 0))
    assert_negates(ext.compile(MODEL, cache=True))
    assert list(folder.iterdir()) == [ext.cache.entries()[0].path]


def test_the_command_lists_and_clears_only_entries(builds, folder, tmp_path, capfd):
    def printed_by(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    (tmp_path / "digits.tflite").write_bytes(MODEL)
    printed_by("compile", tmp_path / "digits.tflite", "--cache", "-o", tmp_path / "out.tar")
    np.save(folder / "other.npy", VECTOR)
    assert "digits.tflite" in printed_by("cache")
    (listed,) = json.loads(printed_by("cache", "--json"))
    assert listed["bytes"] == os.path.getsize(listed["path"])
    printed_by("cache", "--clear")
    assert os.listdir(folder) == ["other.npy"]


def test_a_file_system_may_report_another_owner(builds, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    for _ in range(2):
        ext.compile(MODEL, cache=True)
    assert (len(builds), ext.cache.clear()) == (1, 1)


def test_a_file_system_that_is_open_to_all_is_named_and_left_empty(builds, folder, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.chmod(descriptor, 0o777))
    with pytest.warns(UserWarning, match="not cached.*lets other users write"):
        ext.compile(MODEL, cache=True)
    assert os.listdir(folder) == []


def test_a_relative_xdg_folder_does_not_count(monkeypatch, tmp_path):
    monkeypatch.delenv("TVM_TFLITE_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "here")
    assert ext.cache.folder() == tmp_path / ".cache" / "tvm-tflite-ext"


def test_a_cached_model_is_described_as_it_was_the_first_time():
    def description():
        interpreter = ext.interpreter.Interpreter(model_content=MODEL)
        interpreter.allocate_tensors()
        return repr([interpreter.get_tensor_details(), interpreter._get_ops_details()])

    first_time = description()
    assert len(ext.cache.entries()) == 1
    assert description() == first_time


def test_a_damaged_copy_of_a_cached_model_is_still_refused():
    ext.interpreter.Interpreter(model_content=MODEL).allocate_tensors()
    with pytest.raises(ValueError, match="not a valid Flatbuffer"):
        ext.interpreter.Interpreter(model_content=MODEL[:-40])


def test_the_digest_of_the_source_follows_its_content_and_the_stamp_each_write(tmp_path):
    (tmp_path / "kernels").mkdir()
    digests, stamps = [], set()
    for seconds, text in enumerate(("a = 1", "a = 2", "a = 1")):
        (tmp_path / "kernels" / "module.py").write_text(text)
        os.utime(tmp_path / "kernels" / "module.py", (seconds, seconds))
        digests.append(source.source_digest.__wrapped__(str(tmp_path)))
        stamps.add(source.source_stamp.__wrapped__(str(tmp_path)))
    assert digests[0] == digests[2] != digests[1]
    assert len(stamps) == 3


def test_the_stamp_of_an_installed_copy_follows_each_install(tmp_path):
    package = tmp_path / "site-packages" / "ours"
    package.mkdir(parents=True)
    stamps = set()
    for seconds in (1, 2):
        (package / "__init__.py").write_text("a = 1")
        os.utime(package / "__init__.py", (seconds, seconds))
        stamps.add(source.source_stamp.__wrapped__(str(package)))
    assert len(stamps) == 2


def test_only_another_content_of_the_source_compiles_again(monkeypatch):
    counts = []
    for changed in (None, "source_stamp", "source_digest"):
        if changed:
            monkeypatch.setattr(source, changed, lambda: "another")
        ext.interpreter.Interpreter(model_content=MODEL).allocate_tensors()
        counts.append(len(ext.cache.entries()))
    assert counts == [1, 1, 2]
