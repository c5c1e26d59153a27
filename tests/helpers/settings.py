"""Folders of models that are not part of the project. Tests of a folder that is not set skip."""

import os
from pathlib import Path

import pytest


class Folder:
    def __init__(self, setting):
        self.setting = setting
        self.path = Path(os.environ[setting]) if os.environ.get(setting) else None
        self.needed = pytest.mark.skipif(self.path is None, reason=f"{setting} is not set")

    def __truediv__(self, name):
        return self.path / name

    def glob(self, pattern):
        return sorted(self.path.glob(pattern)) if self.path else []


MODELS = Folder("TFLITE_MODELS")
CONFORMANCE = Folder("TFLITE_CONFORMANCE")
CASES = Folder("TFLITE_CASES")
MODERN = Folder("TFLITE_MODERN")
RELEASED = Folder("TFLITE_RELEASED")
TARGETS = os.environ.get("TFLITE_TARGETS", "native").split()
SWEEPS = os.environ.get("TFLITE_SWEEPS") == "1"
