"""Fused attention leaves out only the keys that cannot matter, and stays inside its buffers."""

import numpy as np
import pytest
from guarded import Guarded
from support import F32, RandomModel, assert_equal, litert, run
from transformer_cases import attend

import tvm_tflite_ext as ext

FILLS = (-np.inf, np.finfo(F32).min, 0.7 * np.finfo(F32).min, -1e30, -1e9, -1e4)
BATCH = 2


def added(m, scores, shape):
    return m.op("ADD", [scores, m.x((BATCH, 1, *shape[2:]))])


def selected(m, scores, shape):
    return m.op("SELECT_V2", [m.x((BATCH, 1, *shape[2:]), "bool"), scores, m.x((1,))], m.y())


def random_windows(rng, queries, keys):
    """Sliding windows, some with holes, and rows and sequences that are empty."""
    distance = np.arange(keys) - rng.integers(keys, size=(BATCH, 1, 1, 1)) - np.c_[:queries]
    is_seen = (distance <= 0) & (distance > -rng.integers(1, keys))
    is_seen &= rng.random(is_seen.shape) < rng.choice([0.5, 1])
    is_seen &= rng.random((BATCH, 1, queries, 1)) < rng.choice([0.7, 1])
    return is_seen & (rng.random((BATCH, 1, 1, 1)) < 0.8)


@pytest.mark.parametrize("mask", [added, selected])
@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (3, 17), (9, 80), (37, 150)])
def test_random_masks_between_guard_pages(queries, keys, mask, tmp_path):
    m = RandomModel((queries, mask.__name__))
    content = m.output(attend(m, queries, keys, mask, batch=BATCH)).content()
    package, reference = ext.compile(content), litert(content)
    assert "attention" in [kernel["kernel"] for kernel in package.manifest.kernels]
    models = [Guarded(package, tmp_path, at_end) for at_end in (True, False)]
    for round_number in range(40):
        is_seen, fill = random_windows(m.rng, queries, keys), FILLS[round_number % len(FILLS)]
        masks = [is_seen, np.float32([fill])]
        if mask is added:
            masks = [np.where(is_seen, 0, fill).astype(F32)]
            # Beside so small a mask, a score is rounded to steps that its last bit decides.
            masks[0][~is_seen.any(-1)] = min(fill, -1e30)
        inputs = [*m.feed()[:3], *masks]
        assert_equal(models[round_number % 2].run(inputs), reference.run(inputs))


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize(
    ("mask", "fill", "seen_key", "masked_key"),
    [
        (added, -1e9, 1, 1e10),
        (added, -1e30, 1, 1e31),
        (added, FILLS[1], -1e37, 1e38),
        (selected, -1e9, -1e10, 1),
        (selected, -1e4, -1e5, 1),
    ],
)
def test_a_masked_key_that_outweighs_the_others(queries, mask, fill, seen_key, masked_key):
    m = RandomModel()
    content = m.output(attend(m, queries, 40, mask, batch=BATCH, depth=1)).content()
    query, key, value, *_ = m.feed()
    query[:], key[:, :20], key[:, 20:] = 3.35, seen_key, masked_key
    is_seen = np.broadcast_to(np.arange(40) < 20, (BATCH, 1, queries, 40))
    masks = [is_seen, np.float32([fill])] if mask is selected else [np.float32(~is_seen * fill)]
    inputs = [query, key, value, *masks]
    assert_equal(run(ext.compile(content).executor(), inputs), litert(content).run(inputs))


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("fill", FILLS[:3])
def test_the_masks_of_language_models_leave_keys_unread(queries, fill):
    m = RandomModel()
    content = m.output(attend(m, queries, 40, added, batch=BATCH)).content()
    inputs = m.feed()
    inputs[3][:] = np.where(np.arange(40) < 20, 0, fill)
    expected = litert(content).run(inputs)
    inputs[1][:, 20:] = np.nan
    assert_equal(run(ext.compile(content).executor(), inputs), expected)


def test_scores_count_against_the_limits_only_if_they_are_stored():
    m, tokens = RandomModel(), 1 << 14
    content = m.output(attend(m, tokens, tokens, heads=9, depth=1, width=1)).content()
    package = ext.compile(content)
    assert package.workspace_bytes < 1 << 20
    query, key, value = inputs = m.feed()
    (found,) = run(package.executor(threads=2), inputs)
    weights = np.exp(query[0, -1, :, 0] * key[0, :, :, 0])
    assert_equal([found[0, -1, :, 0]], [(weights * value[0, :, :, 0]).sum(0) / weights.sum(0)])

    m = RandomModel()
    m.output(m.op("BATCH_MATMUL", [m.x((9, tokens, 1)), m.x((9, 1, tokens))]))
    with pytest.raises(ext.UnsupportedModelError, match=r"BATCH_MATMUL.*above the limit"):
        ext.compile(m.content())
