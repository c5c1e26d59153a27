"""Compiled packages, kept on disk by all that decides them. It loads no compiler."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tvm_tflite_ext.cache.store import CachedPackage, clear, entries, folder

__all__ = ["CachedPackage", "clear", "entries", "folder"]


def __getattr__(name: str) -> Any:
    """A warm start only looks entries up, and does not wait for these to be imported."""
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.store"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
