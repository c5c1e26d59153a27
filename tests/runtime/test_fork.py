"""A child must be able to run and to compile, whatever other threads were doing at the fork."""

import subprocess
import sys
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


def test_a_fork_waits_for_other_threads_to_leave_tvm():
    has_entered, done = threading.Event(), []
    own_lock = locks.lock_that_forks_wait_for()

    def hold(lock):
        with lock:
            has_entered.set()
            threading.Event().wait(0.1)
            done.append(True)

    for lock in (locks.using_tvm(), own_lock):
        threading.Thread(target=hold, args=[lock]).start()
        has_entered.wait()
        in_child(done.pop)
        has_entered.clear()
        done.clear()


def test_importing_installs_nothing():
    code = """
import logging, os, random, signal, subprocess, tempfile, threading, numpy
hooks = []
os.register_at_fork = signal.signal = lambda *arguments, **keywords: hooks.append(1)
import tvm_tflite_ext as ext
ext.compile, ext.load, ext.interpreter
assert not hooks and threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
