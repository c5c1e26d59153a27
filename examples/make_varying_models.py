"""Write the small models of docs/sizes.md, with random weights, into the current folder."""

from pathlib import Path

import numpy as np
from model_writer import ModelWriter

VOCABULARY = 256
WIDTH = 32
BOXES = 100
CONTEXT = 64


def weights(writer, seed, *shape):
    values = np.random.default_rng(seed).normal(0, WIDTH**-0.5, shape)
    return writer.constant(values, "float32")


def open_input(writer, name, shape, dtype):
    """A size of -1 is open, and has the default 1."""
    index = writer.input([abs(size) for size in shape], dtype, name=name)
    writer.graph.tensors[index].shapeSignature = shape
    return index


def embedded(writer, tokens):
    return writer.op("GATHER", [weights(writer, 0, VOCABULARY, WIDTH), tokens])


def attention(writer, queries, memory):
    scores = writer.op("BATCH_MATMUL", [queries, memory], adj_y=True)
    return writer.op("BATCH_MATMUL", [writer.op("SOFTMAX", [scores], beta=8), memory])


def detector():
    """The end of one: the boxes whose score is above a half, with those scores."""
    m = ModelWriter()
    boxes = m.input((BOXES, 4), name="boxes")
    scores = m.input((BOXES,), name="scores")
    passes = m.op("GREATER", [scores, m.constant(0.5, "float32")], m.tensor("bool"))
    places = m.op("WHERE", [passes], m.tensor("int64"))
    kept_boxes = m.op("GATHER_ND", [boxes, places], m.tensor(name="kept_boxes"))
    kept_scores = m.op("GATHER_ND", [scores, places], m.tensor(name="kept_scores"))
    return m.output(kept_boxes, kept_scores).content()


def encoder():
    """A weighted sum of what self-attention makes of a sentence of any length."""
    m = ModelWriter()
    words = embedded(m, open_input(m, "ids", [1, -1], "int32"))
    mask = open_input(m, "mask", [1, -1], "float32")
    rows = m.op("EXPAND_DIMS", [mask, m.constant(1)])
    pooled = m.op("BATCH_MATMUL", [rows, attention(m, words, words)])
    shape = m.constant([1, WIDTH])
    return m.output(m.op("RESHAPE", [pooled, shape], m.tensor(name="embedding"))).content()


def decoder(context=CONTEXT):
    """`prefill` writes a prompt into the cache. `decode` adds one token, and scores the next."""
    prefill = ModelWriter()
    decode = prefill.subgraph()
    for m, key, length in ((prefill, "prefill", -1), (decode, "decode", 1)):
        tokens = open_input(m, f"{key}_tokens", [length], "int32")
        position = m.input((1,), "int32", name=f"{key}_position")
        cache = m.input((context, WIDTH), name=f"{key}_cache")
        words = embedded(m, tokens)
        start = m.op("CONCATENATION", [position, m.constant([0])])
        outputs = {"cache": m.op("DYNAMIC_UPDATE_SLICE", [cache, words, start])}
        if m is decode:
            mixed = attention(m, words, outputs["cache"])
            head = weights(m, 1, VOCABULARY, WIDTH)
            outputs["logits"] = m.op("FULLY_CONNECTED", [mixed, head, -1])
        m.output(*outputs.values())
        m.signature(key, {"tokens": tokens, "position": position, "cache": cache}, outputs)
    return prefill.content()


if __name__ == "__main__":
    for make in (detector, encoder, decoder):
        Path(f"{make.__name__}.tflite").write_bytes(make())
