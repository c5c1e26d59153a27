"""Sizes that vary, signatures and states through an executor, in this process and emulated."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from interface_cases import AWKWARD, compiled, rows
from runtime_cases import in_child
from support import F32, RandomModel, assert_equal, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.cli import arguments


@pytest.fixture(params=["native", "aarch64"])
def executor(request):
    return compiled(request.param).executor(threads=2)


def total_of(executor):
    return executor.get_state("total").numpy().tolist()


def running_sums(executor, steps):
    (sums,) = run(executor.signature("recur"), [np.reshape(steps, (1, -1, 1))])
    return sums.ravel().tolist()


def test_outputs_have_their_actual_shapes(executor):
    assert (executor.get_input("a").shape, executor.get_output(0).shape) == ((5, 2), (0, 2))
    for count in (3, 5, 0, 1):
        assert_equal(run(executor, [rows(count), rows(count)]), [2 * rows(count)])
        assert executor.get_input_info()[0]["a"] == (count, 2)


def test_signatures_share_the_state_and_keep_their_own_tensors(executor):
    executor.signature("repeat").set_input(count=[3])
    executor.run(a=rows(2), b=rows(2))
    executor.signature("repeat").run()
    assert executor.signature(1).get_output("first").numpy().tolist() == [14, 28, 14]
    assert_equal([executor.signature("add").get_output(0).numpy()], [2 * rows(2)])


def test_a_state_is_read_set_and_reset(executor):
    repeat = executor.signature("repeat")
    before = executor.get_state("total")
    repeat.set_state("total", np.float32([1, 0, 2, 0])[::2])
    executor.run(a=rows(1), b=rows(1))
    assert (before.numpy().tolist(), total_of(repeat)) == ([10, 20], [1, 4])
    repeat.reset()
    assert total_of(executor) == [10, 20]


def test_a_change_of_size_clears_variable_tensors_unless_they_were_set_since(executor):
    assert running_sums(executor, [1, 2]) == [1, 3]
    executor.run(a=rows(1), b=rows(1))
    assert running_sums(executor, [1, 2]) == [4, 6]
    assert running_sums(executor, [5]) == [5]
    executor.set_state("hidden", [[100]])
    assert running_sums(executor, [1, 1, 1]) == [101, 102, 103]
    assert running_sums(executor, [1]) == [1]
    assert total_of(executor) == [10, 22]


def test_tied_sizes_that_differ_run_nothing(executor):
    executor.run(a=rows(1), b=rows(1))
    axes = f"axis 0 of input 'a' and axis 0 of input {AWKWARD!r}"
    with pytest.raises(ext.ExecutionError, match=f"{re.escape(axes)} .* but have 2 and 1"):
        executor.run(a=rows(2))
    assert (executor.get_output(0).shape, total_of(executor)) == ((0, 2), [10, 22])


def test_a_failed_run_leaves_empty_outputs_and_a_usable_executor(executor):
    repeat = executor.signature("repeat")
    for count in (6, 1):
        repeat.run(count=[count])
        assert repeat.get_output("first").shape == (count,)
        with pytest.raises(ext.ExecutionError, match="SLICE"):
            repeat.run(count=[7])
        assert [repeat.get_output(index).shape for index in (0, 1)] == [(0,), (2,)]


def test_a_profile_has_one_signatures_kernels(executor):
    for key, operator in (("add", "SUM"), ("recur", "RNN")):
        listed = " ".join(str(time.operators) for time in executor.signature(key).profile(1))
        assert re.findall("SUM|RNN", listed)
        assert set(re.findall("SUM|RNN", listed)) == {operator}


def test_shared_memory_may_have_any_size_in_range(executor):
    shared = rows(3)
    executor.set_input_zero_copy("a", shared)
    shared += 1
    executor.run(b=rows(3))
    assert_equal([executor.get_output(0).numpy()], [2 * rows(3) + 1])
    assert_equal(run(executor, [rows(4), rows(4)]), [2 * rows(4)])
    assert_equal([shared], [rows(3) + 1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda e: e.set_input(a=rows(6)), r"'a' must be .*n=0\.\.5, 2\].* \[6, 2\].*n=0\.\.6"),
        (lambda e: e.set_input(a=rows(3).T), r"but has shape \[2, 3\]$"),
        (lambda e: e.set_input(a=[1, 2]), r"but has shape \[2\]$"),
        (lambda e: e.set_input_zero_copy(a=rows(6)), r"contiguous array of .*n=0\.\.5"),
        (lambda e: e.set_output_zero_copy(0, rows(5)), "no one array fits"),
        (lambda e: e.signature("sub"), r"no signature 'sub'.*'add', 'repeat', 'recur'"),
        (lambda e: e.signature(3), "no signature 3"),
        (lambda e: e.get_state("sum"), r"no state 'sum'.*'total', float32 \[2\]"),
        (lambda e: e.set_state("total", [1]), r"state 'total' must be float32 \[2\]"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ext.ExecutionError, match=message):
        mistake(compiled("native").executor())


def test_the_error_on_a_second_size_shows_options_that_work(tmp_path):
    m = RandomModel()
    x = m.input((1, 2), name="it's:0")
    m.graph.tensors[x].shapeSignature = [-1, 2]
    content = m.output(m.op("NEG", [x])).content()
    ext.compile(content).save(tmp_path / "fixed.tar")
    with pytest.raises(ext.ExecutionError) as raised:
        run(ext.load(tmp_path / "fixed.tar").executor(), [rows(3)])

    assert """input_shapes={"it's:0": ('1..3', 2)}""" in str(raised.value)
    (flag,) = shlex.split(str(raised.value).partition("--input-shapes")[2])
    package = ext.compile(content, input_shapes=arguments.input_shapes(flag))
    assert_equal(run(package.executor(), [rows(3)]), [-rows(3)])


@pytest.mark.filterwarnings("ignore:This process")
def test_signatures_survive_a_fork():
    repeat = compiled("native").executor(threads=2).signature("repeat")
    repeat.set_state("total", [1, 2])
    in_child(lambda: assert_equal(run(repeat, [[1]]), [np.float32([1]), np.float32([1, 2])]))


def test_loose_bounds_take_no_memory_until_they_are_used():
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    m = RandomModel()
    x = m.x((1, 2))
    m.output(m.op("REVERSE_V2", [m.op("SOFTMAX", [x], beta=1.0), m.constant([0])]))
    package = ext.compile(m.content(), input_shapes={0: (f"1..{2**25}", 2)})
    assert package.workspace_bytes >= 2**28
    before = resident_pages()
    executor = package.executor()
    assert_equal(run(executor, [np.zeros((3, 2))]), [np.full((3, 2), 0.5, F32)])
    assert resident_pages() - before < 2**25 // 4096
