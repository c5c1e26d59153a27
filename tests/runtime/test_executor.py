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
    x = m.input((2, 3), name="x")
    q = m.input((2,), I8, (0.5, 1), name="q")
    n = m.input((2,), I32, name="n")
    return ext.compile(m.output(m.op("NEG", [x]), q, n, q, m.constant([7])).content())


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
    outputs = [output.tolist() for output in run(executor, [])]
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


def test_an_executor_describes_its_inputs(package):
    executor = package.executor()
    assert executor.get_num_inputs() == 3
    assert (executor.get_input_index("q"), executor.get_input_index("z")) == (1, -1)
    shapes, types = executor.get_input_info()
    assert shapes == {"x": (2, 3), "q": (2,), "n": (2,)}
    assert types == {"x": F32, "q": I8, "n": I32}
    assert not executor.get_input("x").numpy().any()


def test_shared_memory(package):
    executor = package.executor()
    shared, out = X.copy(), np.empty_like(X)
    executor.set_input_zero_copy("x", shared)
    executor.set_output_zero_copy(0, out)
    shared += 1
    executor["run"]()
    copied = executor.get_output(0, tvm.runtime.empty((2, 3), F32))
    assert_equal([out, copied.numpy()], [-X - 1, -X - 1])
    executor.set_input(x=X)
    assert (shared == X + 1).all()
    with pytest.raises(ext.ExecutionError, match="share"):
        executor.set_input_zero_copy("x", out)


def test_benchmark_takes_tvms_arguments(package):
    options = {"repeat": 3, "number": 2, "min_repeat_ms": 1, "end_to_end": True}
    assert len(package.executor().benchmark(tvm.cpu(), **options).results) == 3


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, I32) for name in ("EMBEDDING_LOOKUP", "SCATTER_ND", "SLICE")),
        *((name, dtype) for name in ("GATHER", "GATHER_ND") for dtype in (I32, I64)),
    ],
)
def test_an_index_outside_its_tensor_is_an_error(name, dtype):
    m = RandomModel()
    shape = (1, 1) if "ND" in name else (1,)
    indices = m.x(shape, dtype)
    if name == "EMBEDDING_LOOKUP":
        operands = [indices, m.c((4, 3))]
    elif name == "SCATTER_ND":
        operands = [indices, m.c((1, 3)), m.constant([4, 3])]
    elif name == "SLICE":
        operands = [m.c((4,)), indices, m.constant([1])]
    else:
        operands = [m.c((4, 3)), indices]
    executor = ext.compile(m.output(m.op(name, operands, m.y())).content()).executor()
    for index in (-1, 4, 2**31 - 1, min(2**40, np.iinfo(dtype).max)):
        run(executor, [np.zeros(shape)])
        with pytest.raises(ext.ExecutionError, match=name):
            run(executor, [np.full(shape, index)])


def test_two_executors_run_at_once(heavy):
    package, inputs, wanted = heavy

    def work(_):
        executor = package.executor(threads=2)
        return all(np.array_equal(run(executor, inputs)[0], wanted[0]) for _ in range(300))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, range(2)))


def usage(temporary_folder):
    """Counts that must not grow, and the resident bytes."""
    gc.collect()
    folders = ("/proc/self/task", "/proc/self/fd", temporary_folder)
    counts = [len(os.listdir(folder)) for folder in folders]
    counts.append(Path("/proc/self/maps").read_text().count("model.so"))
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return counts, resident_pages * os.sysconf("SC_PAGE_SIZE")


def test_nothing_leaks(heavy, tmp_path, monkeypatch):
    package, inputs, _ = heavy

    def load_and_run(runs):
        executor = ext.load(tmp_path / "model.tar").executor(threads=2)
        for _ in range(runs):
            run(executor, inputs)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    package.save(tmp_path / "model.tar")
    load_and_run(10)
    counts_before, resident_before = usage(tmp_path)
    load_and_run(10_000)
    for _ in range(200):
        load_and_run(1)
    counts, resident = usage(tmp_path)
    assert counts == counts_before
    assert resident - resident_before < 2 * 2**20
