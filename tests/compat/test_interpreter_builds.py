"""When the Interpreter compiles again, and when it lets go of what it has compiled."""

import gc
import io
import os
import sys

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from comparing import scaling
from control_cases import handle
from interface_cases import rows
from support import F32, I32, RandomModel, assert_equal

import tvm_tflite_ext as ext
from tvm_tflite_ext import driver
from tvm_tflite_ext.interpreter import Interpreter
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.runtime.executor import Executor


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("TVM_TFLITE_CACHE", str(tmp_path))
    calls, compile_model = [], driver.compile

    def counted(*arguments, **keywords):
        calls.append(keywords)
        return compile_model(*arguments, **keywords)

    monkeypatch.setattr(driver, "compile", counted)
    return calls


def invoked(interpreter, *inputs):
    indices = [details["index"] for details in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def counting(m):
    """Adds an output that counts the runs, in a variable."""
    first = RandomModel(model=m.model)
    first.op("ASSIGN_VARIABLE", [handle(first), first.constant([0], F32)], [])
    m.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    count = m.op("ADD", [m.op("READ_VARIABLE", [handle(m)], m.y()), m.constant([1], F32)])
    m.op("ASSIGN_VARIABLE", [handle(m), count], [])
    return m.output(count)


def assert_runs_like_litert(m, feeds):
    ours, theirs = (kind(model_content=m.content()) for kind in (Interpreter, litert.Interpreter))
    for inputs in feeds:
        assert_equal(invoked(ours, *inputs), invoked(theirs, *inputs))


def test_a_size_of_one_is_stretched_whatever_came_before_and_state_moves_on_once():
    m = counting(RandomModel())
    m.output(m.op("ADD", [m.x((2, 4)), m.x((2, 4))]))
    counts = [(2, 2), (5, 5), (4, 1), (6, 6), (3, 1), (1, 7), (3, 3)]
    assert_runs_like_litert(m, ([m.values((n, 4), F32) for n in pair] for pair in counts))


def test_a_size_that_an_input_holds_may_pass_the_default_bound():
    m = counting(RandomModel())
    m.output(m.op("RESIZE_NEAREST_NEIGHBOR", [m.x((1, 4, 4, 3)), m.x((2,), I32)]))
    image = m.values((1, 4, 4, 3), F32)
    assert_runs_like_litert(m, ([image, np.int32(size)] for size in ([8, 8], [720, 1280], [2, 3])))


def test_bad_inputs_cost_no_compilation(compilations):
    m = RandomModel()
    picked = m.op("GATHER", [m.x((4,)), m.x((1,), I32)])
    m.output(m.op("TILE", [picked, m.x((1,), I32)]))
    interpreter = Interpreter(model_content=m.content())
    for size in (4, 5):
        invoked(interpreter, np.zeros(size, F32), np.int32([0]), np.int32([1]))
    compilations.clear()
    for size, index, times in ((6, 9, 1), (7, -9, 1), (8, 0, -1)):
        with pytest.raises(RuntimeError, match=r"GATHER|negative"):
            invoked(interpreter, np.zeros(size, F32), np.int32([index]), np.int32([times]))
    assert compilations == []


def test_a_growing_batch_compiles_twice_and_a_later_start_never(compilations):
    for _ in range(2):
        interpreter = Interpreter(model_content=scaling())
        for count in range(1, 301):
            assert_equal(invoked(interpreter, rows(count), rows(count)), [rows(count) ** 2 + 1])
    assert len(compilations) == 2


def test_an_open_size_gets_its_range_before_the_first_run(compilations):
    interpreter = Interpreter(model_content=scaling())
    interpreter.allocate_tensors()
    invoked(interpreter, rows(41), rows(41))
    compilations.clear()
    assert_equal(invoked(interpreter, rows(1), rows(1)), [rows(1) ** 2 + 1])
    assert compilations == []


def test_an_inner_tensor_of_a_model_with_state_is_right_or_refused():
    m = counting(RandomModel())
    (count,) = m.graph.outputs
    product = m.op("MUL", [count, m.x((1,))])
    m.output(m.op("NEG", [product]))
    three = np.float32([3])
    early, late = (Interpreter(model_content=m.content()) for _ in range(2))
    for run in (1, 2):
        invoked(early, three)
        assert early.get_tensor(product) == 3 * run
        invoked(late, three)
    with pytest.raises(ValueError, match="later runs keep it"):
        late.get_tensor(product)
    invoked(late, three)
    assert late.get_tensor(product) == 9


def test_an_inner_tensor_is_not_made_from_later_inputs():
    interpreter = Interpreter(model_content=scaling())
    invoked(interpreter, rows(1), rows(1))
    interpreter.set_tensor(0, rows(1) + 1)
    with pytest.raises(ValueError, match="have changed"):
        interpreter.get_tensor(2)


def test_half_precision_has_entries_of_its_own(compilations, monkeypatch):
    for precision in (None, "half"):
        Interpreter(model_content=scaling(), precision=precision).allocate_tensors()
    monkeypatch.setenv("TVM_TFLITE_PRECISION", "half")
    Interpreter(model_content=scaling()).allocate_tensors()
    assert [each["precision"] for each in compilations] == ["full", "half"]
    with pytest.raises(ValueError, match="full or half"):
        Interpreter(model_content=scaling(), precision="double")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_sees_progress(is_terminal, compilations, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    Interpreter(model_content=scaling()).allocate_tensors()
    assert ("Compiling the model" in screen.getvalue()) == is_terminal


def test_a_scalar_is_a_numpy_scalar():
    m = RandomModel()
    x = m.x(())
    y = m.op("NEG", [x])
    m.output(y).signature("negate", {"x": x}, {"y": y})
    for kind in (litert.Interpreter, Interpreter):
        interpreter = kind(model_content=m.content())
        interpreter.allocate_tensors()
        results = [interpreter.get_tensor(y), interpreter.tensor(y)()]
        results.append(interpreter.get_signature_runner()(x=np.array(1, F32))["y"])
        assert {type(result) for result in results} == {np.float32}


def test_memory_and_threads_go_with_the_last_reference():
    def alive():
        objects = [each for each in gc.get_objects() if type(each) in (Executor, Model)]
        return len(objects), len(os.listdir("/proc/self/task"))

    def use(seed):
        m = RandomModel(seed)
        m.output(m.op("GATHER", [m.dense(m.x((2, 8)), 8, 8), m.x((1,), I32)]))
        for _ in ("compiled", "from the cache"):
            interpreter = Interpreter(model_content=m.content(), num_threads=3)
            for count in (2, 3):
                invoked(interpreter, np.zeros((count, 8), F32), np.int32([0]))
            with pytest.raises(RuntimeError):
                invoked(interpreter, np.zeros((3, 8), F32), np.int32([9]))

    use("libraries start threads of their own")
    gc.collect()
    gc.disable()
    try:
        before = alive()
        use("counted")
        assert alive() == before
    finally:
        gc.enable()


def sharing_weights(finish_second=lambda m, y: y):
    """Two signatures, of one row and of two, that multiply by the same megabyte."""
    first = RandomModel()
    second = RandomModel(model=first.model)
    for m, key, count in ((first, "one", 1), (second, "two", 2)):
        x, weights = m.x((count, 512)), m.c((512, 512), F32)
        m.graph.tensors[weights].buffer = first.graph.tensors[weights].buffer
        y = m.op("FULLY_CONNECTED", [x, weights, -1])
        y = finish_second(m, y) if m is second else y
        m.output(y).signature(key, {"x": x}, {"y": y})
    return first.content()


def assert_signature_like_litert(interpreter, content, key, rows):
    x = RandomModel(rows).values((rows, 512), F32)
    wanted = litert.Interpreter(model_content=content).get_signature_runner(key)(x=x)
    assert_equal([interpreter.get_signature_runner(key)(x=x)["y"]], [wanted["y"]])


def test_signatures_keep_one_copy_of_the_weights_that_they_share(monkeypatch, tmp_path):
    monkeypatch.setenv("TVM_TFLITE_CACHE", str(tmp_path))
    content = sharing_weights()
    interpreter = Interpreter(model_content=content)
    assert_signature_like_litert(interpreter, content, "one", rows=1)
    assert_signature_like_litert(interpreter, content, "two", rows=2)
    (cached,) = ext.cache.entries()
    assert cached.bytes < 1.3 * (1 << 20)

    # A new build for one signature leaves the other's results, and needs no range yet.
    interpreter = Interpreter(model_content=content)
    (before,) = invoked(interpreter, np.ones((1, 512), F32))
    assert_signature_like_litert(interpreter, content, "two", rows=3)
    after = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_array_equal(after, before)
    assert not any(each.varies for each in ext.load(ext.cache.entries()[0].path).signatures)


def test_a_signature_that_cannot_be_compiled_does_not_hold_up_the_others():
    content = sharing_weights(lambda m, y: m.op("Unknown", [y], custom=b""))
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="Unknown"):
        interpreter.get_signature_runner("two")(x=np.ones((2, 512), F32))
    (found,) = invoked(interpreter, np.ones((1, 512), F32))
    assert_equal(
        [found],
        invoked(litert.Interpreter(model_content=sharing_weights()), np.ones((1, 512), F32)),
    )


@pytest.mark.filterwarnings("error")
def test_signatures_share_a_variable_beside_one_that_cannot_be_compiled():
    first = RandomModel()
    writer, reader, start = (RandomModel(model=first.model) for _ in range(3))
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant([1], F32)], [])
    for m, key in ((first, "broken"), (writer, "write"), (reader, "read")):
        m.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
        x = m.x((1,))
        if m is writer:
            m.op("ASSIGN_VARIABLE", [handle(m), x], [])
        y = m.op("ADD", [m.op("READ_VARIABLE", [handle(m)], m.y()), x])
        y = m.op("Unknown", [y], custom=b"") if m is first else y
        m.output(y).signature(key, {"x": x}, {"y": y})
    interpreter = Interpreter(model_content=first.content())
    interpreter.allocate_tensors()
    broken, write, read = map(interpreter.get_signature_runner, ("broken", "write", "read"))
    x = np.float32([5])
    assert write(x=x)["y"] == 10
    for use in (interpreter.invoke, lambda: broken(x=x)):
        with pytest.raises(RuntimeError, match="Unknown"):
            use()
    assert read(x=x + 1)["y"] == 11
