"""The vectorized transcendental functions, against NumPy in float64."""

import numpy as np
import pytest
from support import RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext

SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1e-30, 3e38]


@pytest.mark.parametrize(
    ("name", "function"), [("SIN", np.sin), ("COS", np.cos), ("TANH", np.tanh)]
)
def test_each_is_within_a_few_last_bits_for_numbers_of_any_size(name, function):
    rng = np.random.default_rng(0)
    sizes = np.repeat([1e-3, 1, 10, 11_000, 1e6, 1e20], 1000)
    x = np.concatenate([rng.uniform(-1, 1, sizes.size) * sizes, SPECIAL]).astype(np.float32)
    m = RandomModel()
    m.output(m.op(name, [m.x(x.shape)]))
    (found,) = run(ext.compile(m.content()).executor(), [x])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, function(x.astype(float)), rtol=5e-7, atol=2e-7)
    assert np.nanmax(np.abs(found)) == 1 or name != "TANH"


@pytest.mark.parametrize(("name", "function"), [("LOG", np.log), ("RSQRT", lambda x: x**-0.5)])
def test_an_unusual_number_does_not_disturb_itself_or_its_neighbours(name, function):
    x = np.float32(2) ** np.random.default_rng(0).uniform(-126, 127, 4096).astype(np.float32)
    unusual = [0, np.inf, np.nan, -1, 1e-40, 3.4e38, 1]
    x[: 100 * len(unusual) : 100] = unusual
    m = RandomModel()
    m.output(m.op(name, [m.x(x.shape)]))
    (found,) = run(ext.compile(m.content()).executor(), [x])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, function(x.astype(float)), rtol=4e-7)


@pytest.mark.parametrize("target", ["native", "llvm -mcpu=haswell", "llvm", "raspberry-pi-4"])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 250), ("int16", 0)])
def test_quantizing_takes_halves_away_from_zero_and_saturates(target, dtype, zero):
    halves = np.arange(-40_000, 40_000, 7.5, np.float32)
    halves = np.concatenate([np.arange(-300, 300, 0.5, np.float32), halves])
    near = [np.nextafter(halves, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([halves, *near, SPECIAL, [-3e38, 2**22 + 1, -(2**31)]]).astype(np.float32)
    m = RandomModel()
    m.output(m.op("QUANTIZE", [m.x(x.shape)], m.tensor(dtype, x.shape, q=(1, zero))))
    (found,) = run(ext.compile(m.content(), target).executor(), [x])
    real = np.nan_to_num(x.astype(float), nan=-1e9)
    limits = np.iinfo(dtype)
    expected = np.clip(np.trunc(real + np.copysign(0.5, real)) + zero, limits.min, limits.max)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("target", ["native", "llvm -mcpu=haswell", "raspberry-pi-4"])
def test_quantizing_by_any_scale_steps_where_litert_does(target):
    m, inputs = RandomModel(), []
    scales = [1 / 255, 1 / 127.5, 0.1, 3, 1e-30, *np.exp(m.rng.uniform(-12, 4, 7))]
    for scale, dtype in zip(scales, ["int8", "uint8", "int16"] * 4, strict=True):
        most = 33_000 if dtype == "int16" else 300
        halves = (np.arange(-most, most) + 0.5) * float(np.float32(scale))
        bits = halves.astype(np.float32).view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)
        inputs.append(bits.view(np.float32))
        m.output(m.op("QUANTIZE", [m.x(bits.shape)], m.y(dtype, (scale, 0))))
    package = ext.compile(m.content(), target, dump_code=["program"])
    assert package.code["program"].count(" / ") == 1
    assert_equal(run(package.executor(), inputs), litert(m.content()).run(inputs))


@pytest.mark.parametrize("exponent", [0.3, -0.5, 2.2, -7.9])
def test_a_constant_power_is_close_for_numbers_of_any_size(exponent):
    x = np.float32(2) ** np.random.default_rng(0).uniform(-149, 127, 4096).astype(np.float32)
    x = np.concatenate([x, SPECIAL, [-1, 1]]).astype(np.float32)
    m = RandomModel()
    m.output(m.op("POW", [m.x(x.shape), m.constant(exponent, "float32")]))
    (found,) = run(ext.compile(m.content()).executor(), [x])
    with np.errstate(all="ignore"):
        expected = np.float32([np.float64(each) ** np.float32(exponent) for each in x])
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-44)
