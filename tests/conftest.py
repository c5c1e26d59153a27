"""Tests on real models and on the conformance cases take their folders from settings."""

import os
from pathlib import Path

import pytest

from tvm_tflite_ext.generation import is_relay


def folder(setting):
    return Path(os.environ[setting]) if os.environ.get(setting) else None


MODELS, CONFORMANCE = folder("TFLITE_MODELS"), folder("TFLITE_CONFORMANCE")
TARGETS = os.environ.get("TFLITE_TARGETS", "native").split()

collect_ignore = ["test_real_models.py"] * (MODELS is None) + ["test_conformance.py"] * (CONFORMANCE is None)
collect_ignore += ["relay"] * (not is_relay())


@pytest.fixture
def registered():
    import tvm_tflite_ext as ext

    ext.register()
    yield
    ext.unregister()
