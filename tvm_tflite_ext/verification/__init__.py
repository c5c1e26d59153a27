"""LiteRT as the reference, and what a model holds."""

from tvm_tflite_ext.verification.comparison import TensorCheck, Verification, verify

__all__ = ["TensorCheck", "Verification", "verify"]
