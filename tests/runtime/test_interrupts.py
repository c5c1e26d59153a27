"""Ctrl-C, and an emulator that dies, in the middle of a run."""

import functools
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from control_cases import variable_in_a_loop
from runtime_cases import VECTOR, in_child, nested_counter, unary
from support import assert_equal, run

import tvm_tflite_ext as ext

pytestmark = pytest.mark.filterwarnings("ignore:This process")
ENDLESS = 2**31 - 1
TARGETS = ("native", "aarch64")


@functools.cache
def compiled(model, target):
    return ext.compile(model().content(), target)


def interrupt(function):
    """Press Ctrl-C during `function`. As from a terminal, the whole process group gets it."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.killpg, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        function()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("target", TARGETS)
def test_ctrl_c_stops_an_endless_loop(target, threads):
    package = compiled(nested_counter, target)

    def check():
        executor = package.executor(threads)
        for function in (executor.run, executor.profile):
            executor.set_input(0, ENDLESS)
            interrupt(function)
            assert_equal(run(executor, [3, VECTOR]), [VECTOR + 9])

    in_child(check)


@pytest.mark.parametrize("target", TARGETS)
def test_a_state_that_ctrl_c_spoils_is_reported_until_a_reset(target):
    package = compiled(variable_in_a_loop, target)

    def check():
        executor = package.executor()
        first = run(executor, [2, VECTOR])
        interrupt(lambda: run(executor, [ENDLESS, VECTOR]))
        with pytest.raises(ext.ExecutionError, match=r"state was lost.*interrupted.*reset"):
            run(executor, [2, VECTOR])
        executor.reset()
        assert_equal(run(executor, [2, VECTOR]), first)

    in_child(check)


@pytest.mark.parametrize("target", TARGETS)
def test_an_exception_at_any_moment_leaves_the_next_result_right(target):
    package = compiled(nested_counter, target)

    def check():
        executor = package.executor()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(200):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 5e-6 * (attempt + 1))
                # Python drops an exception that arises in a finalizer, so this must end by itself.
                for _ in range(10_000):
                    executor.run()
            assert_equal(run(executor, [1, VECTOR + attempt]), [VECTOR + attempt + 1])

    in_child(check)


def test_a_handler_that_raises_nothing_runs_during_the_loop_and_lets_it_go_on():
    package = compiled(nested_counter, "native")

    def check():
        signals = []

        def on_alarm(*_):
            signals.append(None)
            if len(signals) == 2:
                raise TimeoutError

        executor = package.executor()
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.2)
        with pytest.raises(TimeoutError):
            run(executor, [ENDLESS, VECTOR])
        signal.setitimer(signal.ITIMER_REAL, 0)

    in_child(check)


def test_a_killed_emulator_is_named_and_replaced():
    package = unary(target="aarch64")

    def check():
        executor = package.executor()
        children = Path(f"/proc/self/task/{os.getpid()}/children")
        os.kill(int(children.read_text()), signal.SIGKILL)
        with pytest.raises(ext.ExecutionError, match="memory"):
            executor.run()
        assert_equal(run(executor, [VECTOR]), [-VECTOR])

    in_child(check)
