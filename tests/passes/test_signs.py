"""Activations that stay uint8 between the layers of an int8 model."""

import dataclasses
import re

import pytest
from model_writer import RELU
from support import I8, RandomModel, assert_like_litert

from tvm_tflite_ext import stages


@pytest.fixture(autouse=True)
def unsigned_on_any_cpu(monkeypatch):
    real = stages.instruction_set

    def unsigned(*arguments):
        return dataclasses.replace(real(*arguments), multiplies_unsigned=True)

    monkeypatch.setattr(stages, "instruction_set", unsigned)


def chain(m, x):
    x = m.conv(x, 20, 20, (3, 3), groups=None, activation=RELU)
    x = m.conv(x, 20, 20, (3, 3), groups=2)
    return [m.conv(x, 20, 7)]


def residual(m, x):
    return [m.op("ADD", [m.conv(x, 20, 20), x], m.y(I8))]


def after_a_table(m, x):
    return [m.conv(m.op("HARD_SWISH", [x], m.y(I8)), 20, 8)]


def beside_maps(m, x):
    return [m.conv(x, 20, 8), m.op("HARD_SWISH", [x], m.y(I8)), m.op("DEQUANTIZE", [x], m.y())]


def beside_a_pool(m, x):
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    return [m.conv(x, 20, 8), m.op("MAX_POOL_2D", [x], **window)]


def also_an_output(m, x):
    return [m.conv(x, 20, 8), x]


@pytest.mark.parametrize(
    ("layers", "unsigned_tensors"),
    [
        (chain, 3),
        (residual, 1),
        (after_a_table, 1),
        (beside_maps, 1),
        (beside_a_pool, 0),
        (also_an_output, 0),
    ],
)
def test_a_tensor_is_unsigned_if_all_its_readers_can_follow(layers, unsigned_tensors):
    m = RandomModel()
    m.output(*layers(m, m.conv(m.x((1, 4, 5, 8), I8), 8, 20)))
    program = assert_like_litert(m, dump_code=["program"]).code["program"]
    assert len(re.findall(r"t\d+: uint8", program)) == unsigned_tensors
