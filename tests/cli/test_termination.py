"""SIGTERM and SIGHUP, at each place where a command holds a folder, a draft or a child.

A forked process, which need not load TVM again, is held up at that place until the signal comes.
"""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path

import pytest
from control_cases import subgraph
from support import F32, RandomModel

import tvm_tflite_ext as ext
from tvm_tflite_ext.cli.main import main
from tvm_tflite_ext.emit import objects
from tvm_tflite_ext.verification.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore:This process")

PATIENCE_SECONDS = 60
HELD_UP_SECONDS = 300
STUCK_COMPILER = f"""#!/bin/sh
touch "$TMPDIR/assembly.s"
sleep {HELD_UP_SECONDS} &
touch "$READY"
wait
"""


def negation():
    m = RandomModel()
    return m.output(m.op("NEG", [m.x((4,))])).content()


def endless_loop():
    def goes_on(g, x):
        return g.op("GREATER", [x, g.constant(-2, F32)], g.tensor("bool"))

    m = RandomModel()
    graphs = {
        "cond_subgraph_index": subgraph(m, [((),)], goes_on),
        "body_subgraph_index": subgraph(m, [((),)], lambda g, x: g.op("COS", [x])),
    }
    return m.output(m.op("WHILE", [m.x(())], **graphs)).content()


def announce():
    Path(os.environ["READY"]).touch()


def hold_up(*arguments, **keywords):
    announce()
    time.sleep(HELD_UP_SECONDS)


def while_kernels_compile(patch):
    to_llvm = objects.to_llvm

    def slow_to_llvm(*arguments):
        """A command waits for the kernels that LLVM has begun."""
        announce()
        time.sleep(1)
        return to_llvm(*arguments)

    patch.setattr(objects, "to_llvm", slow_to_llvm)
    main(["compile", "model.tflite", "-o", "old.tar"])


def while_the_c_compiler_runs(patch):
    main(["compile", "model.tflite", "-o", "old.tar", "--cross-compiler", "./stuck-cc"])


def while_the_output_is_written(patch):
    patch.setattr(os, "fsync", hold_up)
    main(["compile", "model.tflite", "-o", "old.tar"])


def while_litert_runs(patch):
    patch.setattr(Reference, "run", hold_up)
    main(["verify", "model.tflite"])


def while_a_loop_runs(patch, target="native"):
    executor = ext.compile(endless_loop(), target).executor()
    announce()
    executor.run()


def while_the_emulator_runs(patch):
    while_a_loop_runs(patch, "raspberry-pi-4")


def in_a_library_call(patch):
    def progress(stage, done, total):
        if stage == "Linking":
            hold_up()

    ext.compile("model.tflite", progress=progress)


def processes_working_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if link.readlink().is_relative_to(folder):
                found.append(int(link.parent.name))
    return found


def eventually(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "model.tflite").write_bytes(negation())
    (folder / "old.tar").write_text("old")
    (folder / "stuck-cc").write_text(STUCK_COMPILER)
    (folder / "stuck-cc").chmod(0o755)
    yield folder
    for survivor in processes_working_in(folder):
        os.kill(survivor, signal.SIGKILL)


@pytest.mark.parametrize(
    ("work", "number"),
    [
        (while_kernels_compile, signal.SIGTERM),
        (while_the_c_compiler_runs, signal.SIGTERM),
        (while_the_c_compiler_runs, signal.SIGHUP),
        (while_the_output_is_written, signal.SIGTERM),
        (while_litert_runs, signal.SIGHUP),
        (while_a_loop_runs, signal.SIGTERM),
        (while_the_emulator_runs, signal.SIGTERM),
        (in_a_library_call, signal.SIGTERM),
    ],
)
def test_nothing_is_left(work, number, folder, monkeypatch):
    ready = folder.parent / "ready"
    before = contents(folder)

    def in_folder():
        signal.signal(number, signal.SIG_DFL)  # The tests may run under nohup.
        os.chdir(folder)
        os.environ.update(READY=str(ready), TMPDIR=str(folder))
        tempfile.tempdir = None
        work(monkeypatch)

    process = multiprocessing.get_context("fork").Process(target=in_folder)
    process.start()
    eventually(lambda: ready.exists() or not process.is_alive())
    time.sleep(0.2)  # For a run to get into its loop.
    os.kill(process.pid, number)
    assert eventually(lambda: not process.is_alive())
    assert process.exitcode == -number
    assert contents(folder) == before
    assert eventually(lambda: not processes_working_in(folder), seconds=5)


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_a_program_keeps_its_handler(handler):
    seen = set()
    former = signal.signal(signal.SIGTERM, handler)
    try:
        ext.compile(negation(), progress=lambda *_: seen.add(signal.getsignal(signal.SIGTERM)))
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, former)
    if handler is not signal.SIG_DFL:
        assert seen == {handler}
