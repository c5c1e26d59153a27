"""Forms that LiteRT's reference kernels lack, or run in a way that the audit does not reach."""

import numpy as np
import pytest
from audit.table import custom_options
from support import F32, I16, I64, RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext

F16 = "float16"
STRIDES = {"stride_h": 2, "stride_w": 1}


def float16_layers():
    m = RandomModel()
    image, rows = m.x((1, 7, 6, 8), F16), m.x((2, 5, 24), F16)
    forms = [
        ("CONV_2D", [image, m.c((5, 3, 3, 8), F16), m.c((5,), F16)], STRIDES),
        ("DEPTHWISE_CONV_2D", [image, m.c((1, 3, 3, 8), F16), m.c((8,), F16)], STRIDES),
        ("FULLY_CONNECTED", [rows, m.c((9, 24), F16), -1], {"fused_activation_function": 1}),
        ("BATCH_MATMUL", [rows, m.x((2, 7, 24), F16)], {"adj_y": True}),
    ]
    shapes = (1, 4, 6, 5), (1, 4, 6, 8), (10, 9), (2, 5, 7)
    for (name, operands, options), shape in zip(forms, shapes, strict=True):
        multiplier = {"depth_multiplier": 1} if name == "DEPTHWISE_CONV_2D" else {}
        m.output(m.op(name, operands, m.tensor(F16, shape), **options, **multiplier))
    return m


def test_float16_layers_are_close_to_xnnpack():
    result = ext.verify(float16_layers().content())
    assert result
    assert (len(result.outputs), result.half_type) == (4, F16)


def test_a_float16_layer_rounds_only_once():
    m = RandomModel()
    weights = m.constant(np.ones((1, 4096)), F16)
    m.output(m.op("FULLY_CONNECTED", [m.x((1, 4096), F16), weights, -1]))
    (total,) = run(ext.compile(m.content()).executor(), [np.ones((1, 4096), F16)])
    assert total.item() == 4096  # A sum in float16 would stop at 2048.


def test_an_int16_squared_difference_is_near_the_real_one():
    m = RandomModel()
    a, b, result = m.x((50, 64), I16), m.x((50, 1), I16), m.y(I16, span=130)
    content = m.output(m.op("SQUARED_DIFFERENCE", [a, b], result)).content()
    x, y = m.feed()
    real = (x * m.scale_of(a).astype(float) - y * m.scale_of(b)) ** 2 / m.scale_of(result)
    (found,) = run(ext.compile(content).executor(), [x, y])
    assert np.abs(found - real.clip(0, 32767)).max() < 0.52
    with pytest.raises(ext.UnsupportedModelError, match=r"no reference.*int16 SQUARED_DIFF"):
        ext.verify(content)


def test_attention_with_shared_heads_is_fused_and_equals_xnnpack():
    m = RandomModel()
    operands = [m.x((2, 3, 4, 8)), m.x((2, 64, 2, 8)), m.x((2, 64, 2, 8)), m.x((1, 1, 3, 64))]
    for options in (custom_options(scale=0.25), custom_options(scale=0.5, logit_cap=2.0)):
        result = m.tensor(F32, (2, 3, 4, 8))
        m.output(m.op("odml.scaled_dot_product_attention", operands, result, custom=options))
    package = ext.compile(m.content(), dump_code=["program"])
    inputs = m.feed()
    assert_equal(run(package.executor(), inputs), litert(m.content()).run(inputs))
    assert "= attention(" in package.code["program"]


def test_a_full_cache_drops_its_oldest_entries():
    m = RandomModel()
    operands = [m.x((2,), I64), m.x((1, 2, 2, 3)), m.x((1, 2, 2, 3))]
    caches = [m.tensor(F32, (1, 5, 2, 3)) for _ in range(2)]
    options = custom_options(kv_cache_max=5, num_layers=2, layer_index=1)
    content = m.output(m.op("odml.update_kv_cache", operands, caches, custom=options)).content()
    executor, reference = ext.compile(content).executor(), litert(content)
    for first in (0, 2, 4, 3, 6, 9, 14):
        inputs = [first + np.arange(2), *m.feed()[1:]]
        assert_equal(run(executor, inputs), reference.run(inputs))
    with pytest.raises(ext.ExecutionError, match="before the cache"):
        run(executor, [np.arange(2), *m.feed()[1:]])
