"""Compiled packages, kept on disk by all that decides them. It loads no compiler."""

from tvm_tflite_ext.cache.place import folder
from tvm_tflite_ext.cache.store import CachedPackage, clear, entries

__all__ = ["CachedPackage", "clear", "entries", "folder"]
