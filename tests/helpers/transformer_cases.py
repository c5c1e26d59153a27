"""The layers of transformers: products with narrow weights, and attention in its many spellings."""

import numpy as np
from support import F32, I8, I32
from weight_formats import blockwise

# Filters and depth of weights that are large enough to stay narrow.
LARGE = (259, 512)


def in_blocks(m, x, shape, stored="int4", size=32, zeros=None):
    weights = blockwise(m, shape, stored, (1, size), zeros)
    return m.op("FULLY_CONNECTED", [x, weights, m.c(shape[:1])])


def weight_only(m, x, weights):
    return m.op("FULLY_CONNECTED", [x, m.op("DEQUANTIZE", [weights], m.y())])


def narrow_weights(m):
    """Rows and filters below, at and above a tile, and rows that fill several bands."""
    for rows, depth, filters, stored in (
        (1, 96, 131, I8),
        (1, 64, 67, "int4"),
        (3, 40, 17, "int2"),
        (13, 32, 64, "int4"),
        (171, 24, 9, I8),
    ):
        yield m.dense(m.x((rows, depth)), depth, filters, stored=stored, per_channel=True)
    yield in_blocks(m, m.x((1, 128)), (70, 128))
    yield in_blocks(m, m.x((14, 256)), (35, 256), size=128)
    yield in_blocks(m, m.x((2, 64)), (33, 64), "int2", 16)
    yield in_blocks(m, m.x((5, 96)), (18, 96), "uint4", zeros=(6, 9))
    yield in_blocks(m, m.x((2, 64)), (5, 64), I8)

    x = m.x((1, LARGE[1]))
    yield weight_only(m, x, m.weights(x, LARGE, stored=I8)[0])
    yield weight_only(m, m.x((13, LARGE[1])), blockwise(m, LARGE, "int4", (1, 32), (-2, 2)))
    yield weight_only(m, m.x((33, LARGE[1])), m.c(LARGE, "float16"))
    yield from tied_embedding(m, "int4")


def tied_embedding(m, stored):
    """A table that is looked up, and is the weights of a layer too."""
    x = m.x((1, LARGE[1]))
    table, _ = m.weights(x, LARGE, stored=stored)
    tokens = m.x((20,), I32, bounds=(0, LARGE[0] - 1))
    return m.op("EMBEDDING_LOOKUP", [tokens, table], m.y()), m.op("FULLY_CONNECTED", [x, table])


def swapped(m, x):
    return m.op("TRANSPOSE", [x, m.constant([0, 2, 1, 3])])


def _repeated(m, x, shape, times):
    """Each head of [batch, heads, keys, depth], for a group of the queries' heads."""
    batch, heads, keys, depth = shape
    x = m.op("RESHAPE", [x, m.constant([batch, heads, 1, keys, depth])])
    x = m.op("BROADCAST_TO", [x, m.constant([batch, heads, times, keys, depth])], version=2)
    return m.op("RESHAPE", [x, m.constant([batch, heads * times, keys, depth])])


def unmasked(m, scores, shape):
    return scores


def causal(m, scores, shape):
    _, _, queries, keys = shape
    mask = np.triu(np.full((queries, keys), -np.inf), keys - queries + 1)
    return m.op("ADD", [scores, m.constant(mask, F32)])


def window(m, scores, shape):
    """Each query sees a few keys from a position on that comes at run time."""
    _, _, queries, keys = shape
    first = m.x((queries, 1), I32, bounds=(0, keys - 1))
    distance = m.op("SUB", [m.constant(np.arange(keys)), first])
    is_past = m.op("GREATER_EQUAL", [distance, m.constant(0)], m.y("bool"))
    is_near = m.op("LESS", [distance, m.constant(keys // 3 + 1)], m.y("bool"))
    is_seen = m.op("LOGICAL_AND", [is_past, is_near])
    return m.op("SELECT_V2", [is_seen, scores, m.constant(np.finfo(F32).min, F32)], m.y())


def padded(m, scores, shape):
    """As BERT masks. All of a short row's keys may be masked, and then none is."""
    batch, _, _, keys = shape
    is_padding = m.op("CAST", [m.x((batch, 1, 1, keys), "bool")], m.y(), table=False)
    return m.op("ADD", [scores, m.op("MUL", [is_padding, m.constant(-1e30, F32)])])


def biased(m, scores, shape):
    return m.op("ADD", [scores, m.x((1, *shape[1:]))])


def capped(m, scores, shape):
    """As Gemma bounds its scores."""
    scores = m.op("TANH", [m.op("MUL", [scores, m.constant(0.2, F32)])])
    return causal(m, m.op("MUL", [scores, m.constant(5, F32)]), shape)


MASKS = (unmasked, causal, window, padded, biased, capped)


def attend(m, queries, keys, mask=unmasked, batch=1, heads=2, group=1, depth=8, width=8):
    """Of inputs that are [batch, tokens, heads, depth], as projections and caches give them."""
    query = swapped(m, m.x((batch, queries, heads * group, depth), bounds=(-2, 2)))
    key, value = (swapped(m, m.x((batch, keys, heads, size))) for size in (depth, width))
    if group > 1:
        key = _repeated(m, key, (batch, heads, keys, depth), group)
        value = _repeated(m, value, (batch, heads, keys, width), group)
    scores = m.op("BATCH_MATMUL", [query, key], adj_y=True)
    scores = m.op("MUL", [scores, m.constant(depth**-0.5, F32)])
    scores = mask(m, scores, (batch, heads * group, queries, keys))
    return swapped(m, m.op("BATCH_MATMUL", [m.op("SOFTMAX", [scores], beta=1), value]))


def attend_transposed(m, queries, keys, depth=19):
    """Keys and values both lie as [depth, keys]."""
    query = m.x((2, queries, depth), bounds=(-0.5, 0.5))
    scores = m.op("BATCH_MATMUL", [query, m.x((2, depth, keys))])
    weights = m.op("SOFTMAX", [scores], beta=1)
    return m.op("BATCH_MATMUL", [weights, m.x((2, depth, keys))], adj_y=True)


def attention(m):
    """Queries and keys below, at and above a panel, a block and a band."""
    yield attend(m, 1, 300, window, group=3, depth=64, width=37)
    yield attend(m, 3, 16, padded, batch=2, depth=5, width=130)
    yield attend(m, 5, 17, padded, batch=2, heads=1, depth=3, width=1)
    yield attend(m, 32, 72, causal, group=2, depth=16, width=13)
    yield attend(m, 269, 151, window)
    yield attend_transposed(m, 2, 261)
    yield attend_transposed(m, 17, 75)


def sampled_layers(m):
    yield in_blocks(m, m.x((2, 64)), (19, 64))
    yield m.dense(m.x((1, 32)), 32, 19, stored=I8)
    yield attend(m, 9, 19, causal)
