"""Every way to write a target, as the options of TVM's llvm target."""

import difflib
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import tvm

from tvm_tflite_ext.base.errors import TargetError, last_line
from tvm_tflite_ext.targets.presets import PRESETS, Variant

# A value is a list of strings, a number or a string, as the three tables below say.
Options: TypeAlias = Mapping[str, Any]

NATIVE = "native"
_LISTS = ("mattr", "keys", "libs", "cl-opt")
_INTEGERS = ("num-cores", "opt-level", "vector-width")
_STRINGS = ("kind", "mtriple", "mcpu", "mfloat-abi", "mabi", "device", "model", "jit")
_DROPPED = ("host", "tag")
# TVM derives the first from the CPU. The second would change the numbers.
_DROPPED_PREFIXES = ("feature", "fast-math")


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, sorted(known), n=3, cutoff=0.4)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""


def options_of(target: object, overrides: Mapping[str, object] | None = None) -> Options:
    """`mcpu` may be "native"."""
    given = {**_as_dictionary(target), **(overrides or {})}
    if given.get("kind") != "llvm":
        raise TargetError(f"only llvm targets (CPUs) are supported, not {given.get('kind')!r}")
    return {
        key: _typed(key, value)
        for key, value in given.items()
        if key not in _DROPPED and not key.startswith(_DROPPED_PREFIXES)
    }


def variants_of(target: object) -> tuple[Variant, ...]:
    name = target.strip().lower() if isinstance(target, str) else None
    return PRESETS[name].variants if name in PRESETS else ()


def _typed(key: str, value: object) -> list[str] | int | str:
    if key in _STRINGS:
        return str(value)
    if key in _INTEGERS:
        if not str(value).isdecimal():
            raise TargetError(f"the target option {key} must be a number, not {value!r}")
        return int(str(value))
    if key in _LISTS:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        words = (str(item).strip() for item in items)
        return [word for word in words if word]
    nearest = suggestion(key, (*_LISTS, *_INTEGERS, *_STRINGS, *_DROPPED))
    raise TargetError(f"the llvm target has no option {key!r}{nearest}")


def _as_dictionary(target: object) -> Options:
    if isinstance(target, tvm.target.Target):
        return json.loads(str(target))
    if isinstance(target, Mapping):
        return target
    if isinstance(target, str | os.PathLike):
        return _read(str(target).strip())
    forms = "a string, a dictionary or a tvm.target.Target"
    raise TargetError(f"a target is {forms}, not {type(target).__name__}")


def _read(text: str) -> Options:
    if text.lower() == NATIVE:
        return {"kind": "llvm", "mcpu": NATIVE}
    if text.lower() in PRESETS:
        _, triple, cpu, features, _ = PRESETS[text.lower()]
        return {"kind": "llvm", "mtriple": triple, "mcpu": cpu, "mattr": features}
    try:
        if text.split()[:1] == ["llvm"]:
            return _read_flags(text)
        if text.startswith("{"):
            return dict(json.loads(text))
        if os.path.isfile(text):
            return dict(json.loads(Path(text).read_bytes()))
    except (ValueError, TypeError, OSError) as error:
        raise TargetError(f"cannot read the target {text!r}: {last_line(error)}") from None
    tags = list(map(str, tvm.target.list_tags()))
    if text in tags:
        return _as_dictionary(tvm.target.Target(text))
    nearest = suggestion(text, [NATIVE, "llvm", *PRESETS, *tags])
    raise TargetError(f"unknown target {text!r}{nearest} `tvm-tflite targets` lists the presets")


def _read_flags(text: str) -> Options:
    """The older TVM's form, such as "llvm -mcpu=haswell"."""
    kind, *flags = shlex.split(text)
    options = {"kind": kind}
    for flag in flags:
        key, _, value = flag.lstrip("-").partition("=")
        options[key] = value
    return options
