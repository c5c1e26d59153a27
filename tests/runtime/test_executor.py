import gc
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import F32, I8, I32, I64, RandomModel, assert_equal, run

import tvm_tflite_ext as ext

X = np.arange(6, dtype=F32).reshape(2, 3)


@pytest.fixture(scope="module")
def package():
    m = RandomModel()
    inputs = (
        m.input((2, 3), name="x"),
        m.input((2,), I8, (0.5, 1), name="q"),
        m.input((2,), I32, name="n"),
    )
    return ext.compile(
        m.output(m.op("NEG", inputs[:1]), *inputs[1:], inputs[1], m.constant([7])).content()
    )


@pytest.fixture(scope="module")
def heavy():
    m = RandomModel()
    package = ext.compile(m.output(m.conv(m.conv(m.x((1, 16, 16, 16)), 16, 32), 32, 32)).content())
    inputs = m.feed()
    return package, inputs, run(package.executor(), inputs)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "value",
    [
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, 1)[:, ::2],
        misaligned(X),
        X.astype(">f4"),
        X.astype(float),
        X.astype(int),
        X.tolist(),
        tvm.runtime.tensor(X),
    ],
)
def test_any_plain_form_of_an_input_gives_the_same_result(package, value):
    executor = package.executor()
    executor.run(x=value, q=[-128, 127], n=[3.0, 4.0])
    outputs = [
        executor.get_output(index).numpy().tolist() for index in range(executor.get_num_outputs())
    ]
    assert outputs == [(-X).tolist(), [-128, 127], [3, 4], [-128, 127], [7]]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("y", X, r"no input 'y'.*'x', float32 \[2, 3\]"),
        (3, X, "no input 3"),
        ("x", X.T, r"float32 \[2, 3\], but has shape \[3, 2\]"),
        ("x", [[1, 2, 3], [4]], "rectangular"),
        ("x", X.astype(str), "but is str"),
        ("x", X * 1j, "but is complex"),
        ("q", [0.5, 1.0], "scale 0.5, zero point 1.*quantize"),
        ("q", np.uint8([200, 1]), "within -128 to 127"),
        ("n", [0.5, 1], "whole numbers"),
    ],
)
def test_a_wrong_input_shows_what_is_expected(package, key, value, message):
    with pytest.raises(ext.ExecutionError, match=message):
        package.executor().set_input(key, value)


def test_graph_module_methods(package):
    executor, out = package.executor(), np.empty_like(X)
    assert (
        executor.get_num_inputs(),
        executor.get_input_index("q"),
        executor.get_input_index("z"),
    ) == (3, 1, -1)
    assert executor.get_input_info() == (
        {"x": (2, 3), "q": (2,), "n": (2,)},
        {"x": F32, "q": I8, "n": I32},
    )
    assert not executor.get_input("x").numpy().any()
    shared = X.copy()
    executor.set_input_zero_copy("x", shared)
    executor.set_output_zero_copy(0, out)
    shared += 1
    executor["run"]()
    assert_equal(
        [out, executor.get_output(0, tvm.runtime.empty((2, 3), F32)).numpy()], [-X - 1] * 2
    )
    executor.set_input(x=X)
    assert (shared == X + 1).all()
    with pytest.raises(ext.ExecutionError, match="share"):
        executor.set_input_zero_copy("x", out)
    assert (
        len(
            executor.benchmark(
                tvm.cpu(), repeat=3, number=2, min_repeat_ms=1, end_to_end=True
            ).results
        )
        == 3
    )


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1, 2**40])
@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER_ND", "SLICE"])
def test_an_index_outside_its_tensor_is_an_error(name, index):
    m = RandomModel()
    dtype = I64 if index > 2**31 and "GATHER" in name else I32
    table, indices = (
        m.c((4,) if name == "SLICE" else (4, 3)),
        m.x((1, 1) if "ND" in name else (1,), dtype),
    )
    operands = {
        "EMBEDDING_LOOKUP": [indices, table],
        "SCATTER_ND": [indices, m.c((1, 3)), m.constant([4, 3])],
        "SLICE": [table, indices, m.constant([1])],
    }
    executor = ext.compile(
        m.output(m.op(name, operands.get(name, [table, indices]), m.y())).content()
    ).executor()
    executor.run()
    with pytest.raises(ext.ExecutionError, match=name):
        run(executor, [np.full(executor.get_input(0).shape, min(index, np.iinfo(dtype).max))])


def test_two_executors_run_at_once(heavy):
    package, inputs, wanted = heavy

    def work(_):
        executor = package.executor(threads=2)
        return all(np.array_equal(run(executor, inputs)[0], wanted[0]) for _ in range(300))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, range(2)))


@pytest.mark.filterwarnings("ignore:This process")
def test_the_pool_survives_fork(heavy):
    package, inputs, wanted = heavy
    executor = package.executor(threads=3)
    run(executor, inputs)
    if not (child := os.fork()):
        is_right = all(
            np.array_equal(run(each, inputs)[0], wanted[0])
            for each in (executor, package.executor(2))
        )
        del executor
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_equal(run(executor, inputs), wanted)


def test_nothing_leaks(heavy, tmp_path, monkeypatch):
    def usage():
        gc.collect()
        counts = [
            len(os.listdir(folder)) for folder in ("/proc/self/task", "/proc/self/fd", tmp_path)
        ]
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return [*counts, Path("/proc/self/maps").read_text().count("model.so")], resident

    def cycle(runs):
        executor = ext.load(tmp_path / "model.tar").executor(threads=2)
        for _ in range(runs):
            run(executor, heavy[1])

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    heavy[0].save(tmp_path / "model.tar")
    cycle(10)
    before = usage()
    for runs in [10_000] + [1] * 200:
        cycle(runs)
    after = usage()
    assert after[0] == before[0]
    assert after[1] - before[1] < 2 << 20
