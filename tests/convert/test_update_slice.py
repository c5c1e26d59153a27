"""DYNAMIC_UPDATE_SLICE, which writes a language model's cache."""

import numpy as np
import pytest
from support import F32, I8, I32, I64, RandomModel, assert_equal, assert_like_litert, litert, run

import tvm_tflite_ext as ext

NAME = "DYNAMIC_UPDATE_SLICE"
SHAPE = (3, 7, 2, 19)


def test_any_part_from_any_start():
    m = RandomModel()
    parts = [(1, 1, 2, 19), (3, 2, 2, 19), (3, 7, 2, 1), (2, 3, 1, 5), SHAPE]
    forms = zip(parts, [F32, I8, "bool", I64, F32], [I32, I64, I32, I64, I32], strict=True)
    results = []
    for part, dtype, index_type in forms:
        x, update = m.x(SHAPE, dtype, None), m.x(part, dtype, None)
        results.append(m.op(NAME, [x, update, m.x((4,), index_type, bounds=(-2, 20))]))
        results.append(m.op(NAME, [x, update, m.constant([1, 9, -1, 2], index_type)]))
    m.output(*results)
    assert_like_litert(m, runs=6)


def test_constants_fold():
    m = RandomModel()
    shape = m.op(NAME, [m.constant([2, 9, 2]), m.constant([3]), m.constant([1])])
    m.output(m.op("RESHAPE", [m.x((12,)), shape]))
    assert assert_like_litert(m).outputs[0].shape == (2, 3, 2)


def test_sizes_that_vary():
    m = RandomModel()
    m.output(m.op(NAME, [m.x((2, 4, 5)), m.x((2, 2, 5)), m.x((3,), I32)]))
    ranges = {0: ("b=1..3", "1..9", 5), 1: ("b=1..3", "1..4", 5)}
    executor = ext.compile(m.content(), input_shapes=ranges).executor()

    def inputs(batch, extent, size, start):
        tensors = [m.values((batch, length, 5), F32) for length in (extent, size)]
        return [*tensors, np.int32([1, start, 1])]

    for case in [(1, 1, 1, 0), (3, 9, 4, 2), (2, 5, 3, 4), (2, 4, 4, -1)]:
        arrays = inputs(*case)
        assert_equal(run(executor, arrays), litert(m.content()).run(arrays))
    with pytest.raises(ext.ExecutionError, match="does not fit"):
        run(executor, inputs(1, 2, 3, 0))


def test_a_carried_cache_is_written_in_place_and_then_read():
    m = RandomModel()
    shape = (1, 4, 512, 16)
    cache = m.input(shape, name="cache")
    for _ in range(2):
        cache = m.op(NAME, [cache, m.x((1, 4, 1, 16)), m.x((4,), I32, bounds=(0, 511))])
    m.output(cache, m.op("SUM", [cache, m.constant([2])]))
    content = m.content()
    reference = litert(content)
    package = ext.compile(content, carry={m.graph.tensors[cache].name: "cache"})
    executor, held = package.executor(), np.zeros(shape, F32)
    assert package.workspace_bytes < held.nbytes + 1024
    for _ in range(3):
        inputs = m.feed()
        held, sums = reference.run([held, *inputs])
        assert_equal(run(executor, inputs), [sums])
