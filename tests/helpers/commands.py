"""What the tests of the commands share. tests/cli/conftest.py runs a command."""

import numpy as np
from support import RandomModel

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)


def negation(shape, name):
    m = RandomModel()
    return m.output(m.op("NEG", [m.input(shape, name=name)])).content()


def assert_mentions(text, *words):
    assert [word for word in words if word not in text] == []
