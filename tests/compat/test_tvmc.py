"""The Python interface for old tvmc scripts."""

import numpy as np
import pytest
from make_varying_models import decoder
from support import F32, RandomModel, assert_equal, litert

from tvm_tflite_ext import tvmc


def test_old_scripts_need_only_new_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m = RandomModel()
    m.output(m.op("NEG", [m.input((1, 4), name="a/b-c:0")]))
    (tmp_path / "small.tflite").write_bytes(m.content())

    model = tvmc.load("small.tflite", shape_dict={"a/b-c:0": [2, 4]})
    with pytest.warns(UserWarning, match="tuning_records has no effect") as caught:
        tvmc.compile(model, target="llvm", package_path="p.tar", tuning_records="x", dump_code="ll")
    assert [warning.filename for warning in caught] == [__file__]
    assert (tmp_path / "p.tar.ll").stat().st_size

    x = np.ones((2, 4), F32)
    for package in (tvmc.TVMCPackage("p.tar"), tvmc.compile(model, "llvm")):
        result = tvmc.run(package, device="cpu", inputs={"a/b-c:0": x}, benchmark=True)
        assert_equal([result.get_output("output_0")], [-x])
    result.save("result.npz")
    assert (list(np.load("result.npz")), len(result.times.results)) == (["output_0"], 10)
    assert "median (ms)" in result.format_times()
    with pytest.raises(tvmc.TVMCException, match="RPC"):
        tvmc.run(package, "cpu", hostname="board")


def test_ranges_signatures_and_carry():
    model = tvmc.load(decoder(), shape_dict={"prefill/tokens": ["1..8"]})
    package = tvmc.compile(model, signatures="all", carry="auto")
    inputs = {"tokens": np.int32([9]), "position": np.int32([2])}
    result = tvmc.run(package, inputs=inputs, signature="decode")
    cache = np.zeros(package.package.states[0].shape, F32)
    _, logits = litert(decoder(), signature="decode").run([*inputs.values(), cache])
    assert_equal(list(result.outputs.values()), [logits])
