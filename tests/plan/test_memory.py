import itertools

import numpy as np
import pytest

from tvm_tflite_ext.ir.liveness import live_bytes
from tvm_tflite_ext.plan.memory import Block, Replaced, arrange


def test_live_bytes_count_both_ends_of_a_life():
    assert live_bytes([Block(10, 0, 1), Block(5, 1, 2)], 4).tolist() == [10, 15, 5, 0]


@pytest.mark.parametrize(
    ("blocks", "size"),
    [
        ([], 0),
        ([(1, 0, 0), (1, 0, 0)], 128),
        ([(128, 0, 1), (64, 1, 2), (128, 2, 3), (64, 3, 4)], 192),
        # Largest first would put both ends at the bottom, and the two between them above.
        ([(192, 0, 0), (128, 0, 1), (128, 1, 2), (192, 2, 2)], 320),
    ],
)
def test_the_arena_is_no_larger_than_the_busiest_moment_needs(blocks, size):
    assert arrange(dict(enumerate(Block(*block) for block in blocks)), times=5).size == size


@pytest.mark.parametrize("seed", range(10))
def test_blocks_that_live_together_lie_apart(seed):
    rng = np.random.default_rng(seed)
    blocks = {}
    for key in range(40):
        first = int(rng.integers(50))
        blocks[key] = Block(int(rng.integers(1, 1000)), first, first + int(rng.integers(10)))
    offsets, size = arrange(blocks, times=60)
    ends = {key: offsets[key] + block.size for key, block in blocks.items()}
    assert max(ends.values()) <= size
    assert all(offset % 64 == 0 for offset in offsets.values())
    for a, b in itertools.combinations(blocks, 2):
        if blocks[a].first <= blocks[b].last and blocks[b].first <= blocks[a].last:
            assert ends[a] <= offsets[b] or ends[b] <= offsets[a]


def test_a_chain_that_overlaps_moves_down_by_its_leads():
    blocks = {0: Block(1024, 0, 1)}
    for key in (1, 2, 3):
        blocks[key] = Block(1024, key, key + 1, Replaced(key - 1, lead=50))
    assert arrange(blocks, times=5) == ({0: 192, 1: 128, 2: 64, 3: 0}, 1216)


@pytest.mark.parametrize("seed", range(10))
def test_a_block_overlaps_only_the_one_that_it_replaces_and_keeps_its_lead(seed):
    rng = np.random.default_rng(seed)
    blocks = {}
    for key in range(20):
        replaced = Replaced(key - 1, int(rng.integers(-100, 500))) if key % 5 else None
        blocks[key] = Block(int(rng.integers(1, 2000)), key, key + 1, replaced)
        blocks["other", key] = Block(int(rng.integers(1, 300)), key, key + int(rng.integers(4)))
    offsets, size = arrange(blocks, times=25)
    ends = {key: offsets[key] + block.size for key, block in blocks.items()}
    assert 0 <= min(offsets.values()) < max(ends.values()) <= size
    for a, b in itertools.combinations(blocks, 2):
        live_together = blocks[a].first <= blocks[b].last and blocks[b].first <= blocks[a].last
        if live_together and ends[a] > offsets[b] and ends[b] > offsets[a]:
            assert blocks[b].replaces.key == a
            assert offsets[b] + blocks[b].replaces.lead <= offsets[a]
