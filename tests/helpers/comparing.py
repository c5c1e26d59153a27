"""For scripts that run on one of LiteRT's classes and on ours."""

import functools

import numpy as np
from support import F32, RandomModel, assert_equal


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return type(error)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert found.flags.writeable == wanted.flags.writeable
        assert_equal([found], [wanted])
    elif isinstance(wanted, dict):
        assert list(found) == list(wanted)
        assert_same(list(found.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        assert len(found) == len(wanted)
        for our_item, their_item in zip(found, wanted, strict=True):
            assert_same(our_item, their_item)
    else:
        assert found == wanted


@functools.cache
def scaling():
    """Gives x * y + 1, for any number of rows."""
    m = RandomModel()
    x, y = m.input((1, 2), name="x"), m.input((1, 2), name="y")
    product = m.op("MUL", [x, y], m.tensor(shape=(1, 2), name="product"))
    result = m.op("ADD", [product, m.constant([1, 1], F32)], m.tensor(shape=(1, 2), name="result"))
    for index in (x, y, product, result):
        m.graph.tensors[index].shapeSignature = [-1, 2]
    m.output(result).signature("scale", {"y": y, "x": x}, {"result": result})
    return m.content()
