"""Writes docs/operators.md from the registry and the audit: python tests/operator_page.py"""

import inspect
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests" / "helpers")]

from ai_edge_litert import schema_py_generated as schema
from audit import CASES, DYNAMIC
from founding_cases import FOUNDING
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.registry import our_converters

PAGE = ROOT / "docs" / "operators.md"
NO_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
INTEGER_RESULTS = re.compile(
    r"ARG_M..|(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?|BUCKETIZE|MULTINOMIAL|RANK|SHAPE"
)
# These tests have the operators that need subgraphs, special weights or custom options.
BEYOND_THE_AUDIT = "".join(
    (ROOT / "tests" / name).read_text()
    for name in ("helpers/control_cases.py", "convert/test_control.py", "model/test_formats.py")
)
TEXT = """\
# Operators

`python tests/operator_page.py` writes this page from the converter registry and the audit in
`tests/audit/`. For your own model, use `tvm-tflite inspect` and `tvm-tflite verify`.

The audit compares one-operator models with LiteRT over types, ranks and options. **Exact** means that integer and
boolean results are equal bit for bit. **Float** means within [the tolerance](api.md#what-equal-to-litert-means).
The types are those compared; a converter may take more. Where LiteRT has them, float32 layers also take float16, int8,
int4, blockwise and sparse weights.

Operands that decide a shape, such as axes, paddings and sizes, must be known at compile time. SHAPE and whatever is
computed from it are. A form that the plugin declines goes to TVM's converter, unless that would do quantized
arithmetic in float; then the model is refused. String tensors are not supported.

| Operator | Converted by | Types | Result | On Relay | Notes |
|---|---|---|---|---|---|
{rows}

"On Relay" marks the converters that replace Relay's own. The others serve there only where Relay has none.

## Not compared

TVM converts these, and nothing here checks its results. LiteRT runs none of them but the hash tables, of which TVM
takes only what folds to a constant: {unchecked}.

Nobody converts these; [add a converter](converters.md) if you need one: {missing}.
"""


def row(name, converter):
    types = [dtype for other, dtype in CASES if other == name]
    types += [
        key.partition("_")[2]
        for key in FOUNDING
        if key.startswith(f"{name.lower()}_") and name != "SHAPE"
    ]
    types = list(dict.fromkeys(types))
    is_float = [dtypes.is_float(dtype) or dtype.startswith("complex") for dtype in types]
    result = (
        "exact"
        if INTEGER_RESULTS.fullmatch(name)
        else ", ".join(["exact"] * (not all(is_float)) + ["float"] * any(is_float))
    )
    if not types:
        result = "tested in whole models" if f'"{name}"' in BEYOND_THE_AUDIT else "not compared"
    notes = [" ".join((inspect.getdoc(converter.function) or "").split())] if converter else []
    notes += ["Its shape depends on the data, so the model runs on TVM's VM."] * (name in DYNAMIC)
    who, relay = ("plugin", "yes" * converter.relay) if converter else ("TVM", "")
    return (
        f"| {' | '.join((name, who, ', '.join(types), result, relay, ' '.join(notes).strip()))} |"
    )


def page():
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - NO_OPERATORS
    tvms = builtins.intersection(
        re.findall(r'"(\w+)":', inspect.getsource(OperatorConverter.__init__))
    )
    ours = our_converters()
    listed = {*ours, *(name for name, _ in CASES)}
    return TEXT.format(
        rows="\n".join(row(name, ours.get(name)) for name in sorted(listed, key=str.upper)),
        unchecked=", ".join(sorted(tvms - listed)),
        missing=", ".join(sorted(builtins - tvms - listed)),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
