"""`precision="half"` stays close to LiteRT, whatever the size of the numbers."""

import numpy as np
import pytest
from support import I8, I32, RandomModel, litert, run
from transformer_cases import attend, attend_transposed, causal, padded, weight_only

import tvm_tflite_ext as ext
from tvm_tflite_ext.cli.main import main


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    monkeypatch.setattr("tvm_tflite_ext.passes.half_precision._FEWEST_PRODUCTS", 0)


def layers(is_wide=False):
    """Only wide ones multiply in float16."""
    m = RandomModel()
    channels, filters, units = (136, 131, 128) if is_wide else (72, 35, 40)
    m.output(m.conv(m.x((1, 3, 5, channels)), channels, filters))
    m.output(m.dense(m.x((1, 264)), 264, units))
    x = m.x((13, 512))
    return m.output(weight_only(m, x, m.weights(x, (259, 512), stored=I8)[0]))


@pytest.mark.parametrize(
    ("target", "half_type"), [("native", None), ("raspberry-pi-5", "float16"), ("wasm32", "int16")]
)
def test_the_error_is_small_for_small_huge_and_lopsided_rows(target, half_type):
    m = layers(is_wide=half_type == "float16")
    package = ext.compile(m.content(), target, precision="half", dump_code=["schedule"])
    half_type = half_type or package.manifest.half_type
    assert package.manifest.half_type == half_type
    assert package.code["schedule"].count(f"{half_type} x {half_type}") == 3
    executor, reference = package.executor(), litert(m.content())
    for change in (lambda x: x * 1e-6, lambda x: x * 1e12, lambda x: x**9, np.abs, np.zeros_like):
        inputs = [change(x) for x in m.feed()]
        for ours, wanted in zip(run(executor, inputs), reference.run(inputs), strict=True):
            ours, wanted = ours.astype(float), wanted.astype(float)
            assert np.linalg.norm(ours - wanted) <= 2e-3 * np.linalg.norm(wanted)


def test_a_narrow_layer_keeps_float32_where_sums_would_be_float16():
    m = RandomModel()
    m.output(m.conv(m.x((1, 7, 7, 672)), 672, 112))
    package = ext.compile(m.content(), "raspberry-pi-5", precision="half", dump_code=["schedule"])
    assert "float32 x float32" in package.code["schedule"]


def test_the_largest_possible_sum_does_not_overflow():
    m = RandomModel()
    weights = m.constant(np.ones((32, 4096)), "float32")
    m.output(m.op("FULLY_CONNECTED", [m.x((1, 4096)), weights]))
    executor = ext.compile(m.content(), precision="half").executor()
    (found,) = run(executor, [np.ones((1, 4096), np.float32)])
    np.testing.assert_allclose(found, 4096, rtol=2e-3)


def test_a_nan_stays_in_its_row():
    m = RandomModel()
    m.output(m.dense(m.x((3, 64)), 64, 32))
    (x,) = m.feed()
    x[1, 5] = np.nan
    (found,) = run(ext.compile(m.content(), precision="half").executor(), [x])
    assert np.isnan(found).mean(1).tolist() == [0, 1, 0]


def test_verify_reports_the_root_mean_square():
    result = ext.verify(layers().content(), precision="half")
    assert result.equal and result.half_type
    assert all(0.01 < check.error / check.tolerance < 0.5 for check in result.outputs)


@pytest.mark.parametrize("target", ["raspberry-pi-4", "any-aarch64"])
def test_a_cpu_without_a_16_bit_form_keeps_float32_and_says_so(target, tmp_path, capsys):
    m = RandomModel()
    (tmp_path / "model.tflite").write_bytes(m.output(m.dense(m.x((1, 32)), 32, 32)).content())
    arguments = [str(tmp_path / "model.tflite"), "-o", str(tmp_path / "model.so")]
    assert main(["compile", *arguments, "--target", target, "--mixed-precision"]) == 0
    assert "keeps float32" in capsys.readouterr().out


def test_an_unknown_precision_is_refused():
    with pytest.raises(ext.TargetError, match="full, half, not 'double'"):
        ext.compile(layers().content(), precision="double")


@pytest.mark.parametrize("target", ["native", "wasm32"])
def test_attention_multiplies_shorts_and_stays_close(target):
    m = RandomModel()
    m.output(attend(m, 45, 151, causal, group=2, depth=22, width=13))
    m.output(attend(m, 32, 75, padded, batch=2, depth=16, width=1))
    m.output(attend_transposed(m, 33, 75, depth=18))
    package = ext.compile(m.content(), target, precision="half", dump_code=["schedule"])
    if package.manifest.half_type == "int16":
        assert package.code["schedule"].count("int16 x int16") == 3
    executor, reference = package.executor(), litert(m.content())
    for gain in (1e-12, 1, 3):
        inputs = [x * np.float32(gain) if x.dtype == "float32" else x for x in m.feed()]
        for ours, wanted in zip(run(executor, inputs), reference.run(inputs), strict=True):
            ours, wanted = ours.astype(float), wanted.astype(float)
            assert np.linalg.norm(ours - wanted) <= 2e-3 * np.linalg.norm(wanted)


def test_a_small_head_keeps_float32(monkeypatch):
    monkeypatch.undo()
    m = RandomModel()
    m.output(m.dense(m.x((1, 512)), 512, 64))
    package = ext.compile(m.content(), "wasm32", precision="half", dump_code=["schedule"])
    assert "int16" not in package.code["schedule"]


def decoder_step(is_cache_summed=False):
    m = RandomModel()
    query, row, cache = m.x((1, 1, 16)), m.x((1, 1, 16)), m.x((1, 40, 16))
    updated = m.op("DYNAMIC_UPDATE_SLICE", [cache, row, m.x((3,), I32, bounds=(0, 0))])
    weights = m.op("SOFTMAX", [m.op("BATCH_MATMUL", [query, updated], adj_y=True)], beta=1)
    m.output(m.op("BATCH_MATMUL", [weights, updated]), updated)
    if is_cache_summed:
        m.output(m.op("SUM", [updated, m.constant([1])]))
    names = [m.graph.tensors[tensor].name for tensor in (updated, cache)]
    return m, dict([names])


@pytest.mark.parametrize("target", ["native", "raspberry-pi-5"])
def test_a_carried_cache_holds_float16_and_saturates(target):
    m, carry = decoder_step()
    executor = ext.compile(m.content(), target, precision="half", carry=carry).executor()
    query, row, cache, start = m.feed()
    executor.set_state(0, cache)
    (found,) = run(executor, [query, row, start])
    wanted, _ = litert(m.content()).run([query, row, cache, start])
    assert np.linalg.norm(found - wanted) <= 2e-3 * np.linalg.norm(wanted)
    run(executor, [query, np.full_like(row, -1e9), start])
    stored = executor.get_state(0).numpy()
    assert (stored.dtype, stored.min()) == (np.float16, -65504)


def test_a_cache_that_other_operators_read_keeps_float32():
    m, carry = decoder_step(is_cache_summed=True)
    package = ext.compile(m.content(), "raspberry-pi-5", precision="half", carry=carry)
    assert package.states[0].dtype == "float32"
