import itertools

import numpy as np
import pytest

from tvm_tflite_ext.plan.memory import Block, arrange, live_bytes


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
