"""Random valid graphs, in which fusion, aliasing and the memory plan meet in ways that no table lists."""

import os

import pytest
from support import F32, I8, U8, RandomModel, assert_like_litert


def grow(m, nodes):
    """One more operator on the earlier tensors, each of which is (tensor, [1, height, width, channels])."""
    rng = m.rng
    x, shape = nodes[max(len(nodes) - rng.geometric(0.5), 0)]
    (_, height, width, channels), dtype, kind = shape, m.dtype_of(x), rng.integers(12)
    if kind < 3:
        filters, stride = (
            channels if kind == 2 else int(rng.integers(1, 40)),
            int(rng.choice([1, 1, 2])),
        )
        taps = (1, 1) if kind == 0 else tuple(map(int, rng.choice([1, 2, 3, 3, 3, 5], 2)))
        result = m.conv(
            x,
            channels,
            filters,
            taps,
            (stride, stride),
            activation=int(rng.integers(4)),
            groups=None if kind == 2 else 1,
        )
        return result, (1, -(-height // stride), -(-width // stride), filters)
    if kind < 5:
        partners = [
            other
            for other, size in nodes
            if all(a in (1, b) for a, b in zip(size, shape, strict=True))
        ]
        other = rng.choice([*partners, m.c((channels,), dtype)])
        return m.op(rng.choice(["ADD", "SUB", "MUL"]), [x, int(other)], m.y(dtype)), shape
    if kind == 5:
        return m.op(rng.choice(["RELU", "HARD_SWISH", "RELU6"]), [x], m.y(dtype)), shape
    if kind == 6:
        axes = [0, *rng.permutation([1, 2, 3])]
        return m.op("TRANSPOSE", [x, m.constant(axes)]), tuple(shape[axis] for axis in axes)
    if kind == 7:
        axis = int(rng.integers(1, 4))
        other = (
            m.op("MAXIMUM", [x, m.constant(m.values((), dtype), dtype)])
            if rng.random() < 0.7
            else x
        )
        return m.op("CONCATENATION", [x, other], axis=axis), tuple(
            n * (1 + (i == axis)) for i, n in enumerate(shape)
        )
    if kind == 8:
        begin = [int(rng.integers(n)) * (rng.random() < 0.4) for n in shape]
        return m.op("SLICE", [x, m.constant(begin), m.constant([-1] * 4)]), tuple(
            n - b for n, b in zip(shape, begin, strict=True)
        )
    if kind == 9:
        widths = rng.integers(3, size=(4, 2)) * [[0], [1], [1], [rng.random() < 0.3]]
        return m.op("PAD", [x, m.constant(widths)]), tuple(map(int, shape + widths.sum(1)))
    if kind == 10:
        axes = [[1, 2], [3], [1]][rng.integers(3)]
        return m.op("MEAN", [x, m.constant(axes)], m.y(dtype), keep_dims=True), tuple(
            1 if i in axes else n for i, n in enumerate(shape)
        )
    return m.op("RESHAPE", [x, m.constant([1, width, -1, height])], table=False), (
        1,
        width,
        channels,
        height,
    )


def random_graph(seed):
    m = RandomModel(seed)
    shape = (1, *map(int, m.rng.integers(1, 14, 3)))
    nodes = [(m.x(shape, (F32, I8, U8)[seed % 3]), shape)]
    for _ in range(12):
        nodes.append(grow(m, nodes))
    read = {index for operator in m.graph.operators for index in operator.inputs}
    return m.output(
        *(tensor for tensor, _ in nodes[1:] if tensor not in read or m.rng.random() < 0.1)
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFLITE_RANDOM_GRAPHS", "30"))))
def test_equals_litert(seed):
    assert_like_litert(
        random_graph(seed), "raspberry-pi-5" if seed % 5 == 0 else "native", threads=1 + seed % 2
    )
