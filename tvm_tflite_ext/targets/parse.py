"""Every way to write a target, as the options of TVM's llvm target."""

import difflib
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tvm

from tvm_tflite_ext.base.errors import TargetError, last_line
from tvm_tflite_ext.targets.presets import PRESETS

NATIVE = "native"
_LISTS = ("mattr", "keys", "libs", "cl-opt")
_INTEGERS = ("num-cores", "opt-level", "vector-width")
_OPTIONS = (
    *_LISTS,
    *_INTEGERS,
    "mtriple",
    "mcpu",
    "mfloat-abi",
    "mabi",
    "device",
    "model",
    "tag",
    "jit",
    "host",
    "kind",
)


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, sorted(known), 3, 0.4)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""


def options_of(target: Any, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`mcpu` may be "native"."""
    options = {**_as_dictionary(target), **(overrides or {})}
    if options.get("kind") != "llvm":
        raise TargetError(f"only llvm targets (CPUs) are supported, not {options.get('kind')!r}")
    for key, value in list(options.items()):
        if key.startswith(("feature", "fast-math")) or key in ("host", "tag"):
            del options[key]
        elif key not in _OPTIONS:
            raise TargetError(f"the llvm target has no option {key!r}{suggestion(key, _OPTIONS)}")
        elif key in _LISTS:
            items = value if isinstance(value, list | tuple) else str(value).split(",")
            options[key] = [str(item).strip() for item in items if str(item).strip()]
        elif key in _INTEGERS and not str(value).isdigit():
            raise TargetError(f"the target option {key} must be a number, not {value!r}")
        else:
            options[key] = int(value) if key in _INTEGERS else str(value)
    return options


def _as_dictionary(target: Any) -> Mapping[str, Any]:
    if isinstance(target, tvm.target.Target):
        return json.loads(str(target))
    if isinstance(target, Mapping):
        return target
    if not isinstance(target, str | os.PathLike):
        raise TargetError(
            f"a target is a string, a dictionary or a tvm.target.Target, not {type(target).__name__}"
        )
    text = str(target).strip()
    if text.lower() == NATIVE:
        return {"kind": "llvm", "mcpu": NATIVE}
    if preset := PRESETS.get(text.lower()):
        return {
            "kind": "llvm",
            "mtriple": preset.triple,
            "mcpu": preset.cpu,
            "mattr": preset.features,
        }
    try:
        if text.split()[:1] == ["llvm"]:
            pairs = (word.lstrip("-").partition("=") for word in shlex.split(text)[1:])
            return {"kind": "llvm", **{key: value for key, _, value in pairs}}
        if text.startswith("{") or os.path.isfile(text):
            return dict(json.loads(text if text.startswith("{") else Path(text).read_bytes()))
    except (ValueError, TypeError, OSError) as error:
        raise TargetError(f"cannot read the target {text!r}: {last_line(error)}") from None
    tags = list(map(str, tvm.target.list_tags()))
    if text in tags:
        return json.loads(str(tvm.target.Target(text)))
    nearest = suggestion(text, [NATIVE, "llvm", *PRESETS, *tags])
    raise TargetError(f"unknown target {text!r}{nearest} `tvm-tflite targets` lists the presets")
