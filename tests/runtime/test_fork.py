"""A child must be able to run and to compile, whatever other threads were doing at the fork."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from control_cases import variable_in_a_loop
from runtime_cases import VECTOR, in_child, unary
from support import RandomModel, assert_equal, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.base import locks

pytestmark = pytest.mark.filterwarnings("ignore:This process")


@contextmanager
def meanwhile(function):
    """Another thread calls `function` again and again."""
    is_over = threading.Event()

    def repeat():
        while not is_over.is_set():
            function()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        repeating.result()


def compile_and_run():
    assert_equal(run(unary().executor(), [VECTOR]), [-VECTOR])


@pytest.mark.parametrize("target", ["native", "aarch64"])
def test_fork_while_another_thread_runs(target):
    m = RandomModel()
    package = ext.compile(m.output(m.conv(m.x((1, 16, 16, 16)), 16, 32)).content(), target)
    executor = package.executor(threads=3)
    parents, childs = m.feed(), m.feed()
    for_child = run(executor, childs)
    for_parent = run(executor, parents)

    def check_in_child():
        for each in (executor, package.executor(threads=2)):
            assert_equal(run(each, childs), for_child)
        executor._engine = None  # Freeing the pool must not wait for the parent's threads.

    with meanwhile(executor.run):
        for _ in range(3):
            in_child(check_in_child)
    assert_equal([executor.get_output(0).numpy()], for_parent)


def test_a_child_has_the_state_or_is_told_that_it_does_not():
    content, inputs = variable_in_a_loop().content(), [2, VECTOR]
    native, emulated = (ext.compile(content, target).executor() for target in ("native", "aarch64"))
    first, second = run(native, inputs), run(native, inputs)
    native.reset()
    for executor in (native, emulated):
        run(executor, inputs)

    def check():
        assert_equal(run(native, inputs), second)
        with pytest.raises(ext.ExecutionError, match=r"state was lost.*forked"):
            run(emulated, inputs)
        emulated.reset()
        assert_equal(run(emulated, inputs), first)

    in_child(check)
    assert_equal(run(emulated, inputs), second)


def test_fork_while_another_thread_compiles():
    with meanwhile(compile_and_run):
        for _ in range(3):
            in_child(compile_and_run)


def test_fork_while_a_converter_waits_for_the_forking_thread(monkeypatch):
    monkeypatch.setattr(locks, "_IMPORT_PATIENCE_SECONDS", 0.01)
    is_converting, has_forked = threading.Event(), threading.Event()

    @ext.converter("Waits")
    def waits(builder, node):
        is_converting.set()
        has_forked.wait()
        return builder.map(lambda x: -x, node.inputs[0])

    def check():
        from tvm import relax

        assert relax.BlockBuilder.current() is None
        compile_and_run()

    m = RandomModel()
    content = m.output(m.op("Waits", [m.x((4,))], m.tensor("float32", (4,)), custom=b"")).content()
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(ext.compile, content)
        compiling.add_done_callback(lambda _: is_converting.set())
        try:
            is_converting.wait()
            in_child(check)
        finally:
            has_forked.set()
            ext.remove_converter("Waits")
    assert_equal(run(compiling.result().executor(), [VECTOR]), [-VECTOR])


def test_a_fork_waits_for_code_that_holds_native_locks():
    has_entered, done = threading.Event(), []

    def hold():
        with locks.no_fork():
            has_entered.set()
            threading.Event().wait(0.1)
            with locks.no_fork():
                done.append(True)

    threading.Thread(target=hold).start()
    has_entered.wait()
    in_child(done.pop)
