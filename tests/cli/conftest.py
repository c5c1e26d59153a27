import numpy as np
import pytest
from commands import IMAGE, negation
from make_model import example_model

from tvm_tflite_ext.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(example_model())
    (tmp_path / "small.tflite").write_bytes(negation((1, 4), "a/b-c:0"))
    np.savez("in.npz", image=IMAGE)

    def call(line, *more, status=0):
        try:
            found = main([*line.split(), *more])
        except SystemExit as stop:
            found = stop.code
        printed = capfd.readouterr()
        assert found == status, printed
        return printed

    return call
