"""Attention becomes one step however it is spelt, and gives LiteRT's numbers."""

import numpy as np
import pytest
from support import F32, I32, RandomModel, assert_equal, assert_like_litert, litert, run
from transformer_cases import MASKS, attend, swapped

import tvm_tflite_ext as ext


def kernels(package):
    return [kernel["kernel"] for kernel in package.manifest.kernels]


@pytest.mark.parametrize("mask", MASKS)
def test_masks_and_transposes_join_the_step(mask):
    m = RandomModel(mask.__name__)
    m.output(attend(m, 2, 40, mask, group=2), attend(m, 21, 90, mask, batch=2))
    found = kernels(assert_like_litert(m, runs=4))
    assert found.count("attention") == 2
    assert not {"matmul", "softmax"} & set(found)


def test_neither_the_scores_nor_a_copy_of_the_keys_reach_the_workspace():
    m = RandomModel()
    package = ext.compile(m.output(attend(m, 1024, 4096, group=2)).content())
    assert kernels(package) == ["attention"]
    assert package.workspace_bytes < 4096 * 2 * 8 * 4


def test_scores_that_are_read_twice_are_not_fused():
    m = RandomModel()
    weights = m.op("SOFTMAX", [m.op("BATCH_MATMUL", [m.x((2, 6, 4)), m.x((2, 4, 17))])], beta=1)
    m.output(m.op("BATCH_MATMUL", [weights, m.x((2, 17, 3))]), weights)
    assert "attention" not in kernels(assert_like_litert(m))


@pytest.mark.parametrize("queries", [1, 9])
def test_a_row_that_is_all_minus_infinity_is_nan_as_in_litert(queries):
    def first_row_masked(m, scores, shape):
        mask = np.zeros(shape[-2:])
        mask[0] = -np.inf
        return m.op("ADD", [scores, m.constant(mask, F32)])

    m = RandomModel()
    assert_like_litert(m.output(attend(m, queries, 300, first_row_masked)))


@pytest.mark.parametrize("queries", [1, 9])
def test_whole_blocks_of_minus_infinity_between_the_keys_add_nothing(queries):
    def far_apart(m, scores, shape):
        mask = np.full(shape[-2:], -np.inf)
        mask[0, 0], mask[:, -1] = 0, 0
        return m.op("ADD", [scores, m.constant(mask, F32)])

    m = RandomModel()
    assert_like_litert(m.output(attend(m, queries, 600, far_apart, heads=1)))


@pytest.mark.parametrize("queries", [1, 9])
def test_a_mask_that_is_a_factor_removes_no_keys(queries):
    def multiplied(m, scores, shape):
        return m.op("MUL", [scores, m.constant(np.arange(shape[-1]) < 5, F32)])

    m = RandomModel()
    assert_like_litert(m.output(attend(m, queries, 40, multiplied)))


def test_layers_share_the_steps_that_prepare_a_mask():
    def count(layers):
        m = RandomModel()
        mask = m.x((8, 30))
        for _ in range(layers):
            m.output(attend(m, 8, 30, lambda m, scores, _: m.op("ADD", [scores, mask])))
        return len(kernels(ext.compile(m.content())))

    assert count(3) == count(1) + 2


def test_a_cache_is_read_only_up_to_the_mask():
    """What lies behind could not be told from the result, unless it is NaN."""
    m = RandomModel()

    def early_keys(m, scores, shape):
        is_seen = m.op("LESS", [m.constant(np.arange(500)), m.x((1,), I32)], m.y("bool"))
        mask = m.op("SELECT_V2", [is_seen, m.constant(0, F32), m.constant(-np.inf, F32)], m.y())
        return m.op("ADD", [scores, mask])

    content = m.output(attend(m, 1, 500, early_keys)).content()
    query, keys, values, _ = m.feed()
    inputs = [query, keys, values, np.int32([37])]
    wanted = litert(content).run(inputs)
    keys[:, 37:] = values[:, 37:] = np.nan
    assert_equal(run(ext.compile(content).executor(), inputs), wanted)


def test_queries_keys_and_batch_may_vary():
    m = RandomModel()
    query, key, value = (swapped(m, m.x((1, 4, 2, 8))) for _ in range(3))
    scores = m.op("ADD", [m.op("BATCH_MATMUL", [query, key], adj_y=True), m.x((1, 1, 1, 4))])
    weights = m.op("SOFTMAX", [scores], beta=1)
    content = m.output(swapped(m, m.op("BATCH_MATMUL", [weights, value]))).content()

    def shapes(batch, queries, keys):
        by_token = [(batch, count, 2, 8) for count in (queries, keys, keys)]
        names = (m.graph.tensors[index].name for index in m.graph.inputs)
        return dict(zip(names, [*by_token, (batch, 1, 1, keys)], strict=True))

    package = ext.compile(content, input_shapes=shapes("b=1..3", "q=1..300", "k=1..200"))
    assert "attention" in kernels(package)
    executor = package.executor()
    for sizes in ((1, 1, 1), (3, 300, 200), (2, 33, 73), (1, 4, 145)):
        inputs = [m.values(shape, F32) for shape in shapes(*sizes).values()]
        assert_equal(run(executor, inputs), litert(content, shapes(*sizes)).run(inputs))


def small_attention(m, beta=1, mask=None):
    scores = m.op("BATCH_MATMUL", [m.x((2, 20, 8)), m.x((2, 8, 40))])
    if mask is not None:
        scores = m.op("ADD", [scores, m.constant(mask, F32)])
    return m.op("BATCH_MATMUL", [m.op("SOFTMAX", [scores], beta=beta), m.x((2, 40, 6))])


@pytest.mark.parametrize("beta", [0.003, 0.3, 7])
def test_any_positive_beta_is_fused(beta):
    mask = np.triu(np.full((20, 40), -1e4), 9)
    m = RandomModel()
    assert "attention" in kernels(assert_like_litert(m.output(small_attention(m, beta, mask))))


@pytest.mark.parametrize(
    ("decide", "is_fused"),
    [
        (lambda m, x: m.op("ARG_MAX", [x, m.constant(-1)], m.y(I32), output_type=2), True),
        (lambda m, x: m.op("GREATER", [x, m.constant(0.1, F32)], m.y("bool")), True),
        (lambda m, x: m.op("QUANTIZE", [x], m.y("int8")), False),
    ],
)
def test_a_decision_at_the_end_leaves_it_fused_but_a_quantization_does_not(decide, is_fused):
    m = RandomModel()
    m.output(decide(m, small_attention(m)))
    assert ("attention" in kernels(assert_like_litert(m))) == is_fused
