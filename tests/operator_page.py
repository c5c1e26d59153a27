"""Writes docs/operators.md from the registry and the audit: python tests/operator_page.py"""

import inspect
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests" / "helpers")]

from ai_edge_litert import schema_py_generated as schema
from audit import CASES, types_of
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
OTHER_TESTS = ("helpers/control_cases.py", "convert/test_control.py", "model/test_formats.py")
BEYOND_THE_AUDIT = "".join((ROOT / "tests" / name).read_text() for name in OTHER_TESTS)
TEXT = """\
# Operators

`python tests/operator_page.py` writes this page from the converter registry and the audit in
`tests/helpers/audit/`. For your own model, use `tvm-tflite inspect` and `tvm-tflite verify`.

The audit compares one-operator models with LiteRT over types, ranks and options. **Exact** means
that integer and boolean results are equal bit for bit. **Float** means within
[the tolerance](equality.md). Where LiteRT has them, float32 layers also take
float16, int8, int4, blockwise and sparse weights. [Float16 layers and Flex operators](files.md)
have tests of their own, and so does int16 SQUARED_DIFFERENCE, which rounds the real result.

The types below are those that the audit compares. Beyond them, a survey offers LiteRT the operators
that are no layers in each type, and checks that we import what it runs. The exceptions are:

- arithmetic on 8-bit or 16-bit tensors without a scale, where LiteRT computes with a scale of zero;
- BITCAST of bools or complex numbers, and STABLEHLO_ADD and STABLEHLO_MULTIPLY of bools.

Sizes, counts and bounds of slices may [depend on the data](sizes.md). Axes and permutations must be
known at compile time. A form that the plugin declines goes to TVM's converter, unless that would do
quantized arithmetic in float; then the model is refused. String tensors are not supported.

| Operator | Converted by | Types | Result | Notes |
|---|---|---|---|---|
{rows}

The plugin's converters serve on Relay too, [with few exceptions](tvm.md#what-relay-refuses).

## Not compared

TVM converts these, and nothing here checks its results. LiteRT runs none of them but the hash
tables, of which TVM takes only what folds to a constant: {unchecked}.

Nobody converts these; [add a converter](converters.md) if you need one: {missing}.
"""


def compared_types(name):
    founding = [key.partition("_") for key in FOUNDING]
    more = [dtype for prefix, _, dtype in founding if prefix.upper() == name != "SHAPE"]
    return list(dict.fromkeys(types_of(name) + more))


def result(name, types):
    if name.startswith("Flex"):
        return "compared with NumPy"
    if not types:
        return "tested in whole models" if f'"{name}"' in BEYOND_THE_AUDIT else "not compared"
    if INTEGER_RESULTS.fullmatch(name):
        return "exact"
    floats = [dtype for dtype in types if dtypes.is_float(dtype) or dtype.startswith("complex")]
    if floats == types:
        return "float"
    return "exact, float" if floats else "exact"


def notes(name, converter):
    text = (converter and inspect.getdoc(converter.function)) or ""
    return " ".join(text.split())


def row(name, converter):
    types = compared_types(name)
    who = "plugin" if converter else "TVM"
    cells = name, who, ", ".join(types), result(name, types), notes(name, converter)
    return f"| {' | '.join(cells)} |"


def page():
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - NO_OPERATORS
    table_keys = re.findall(r'"(\w+)":', inspect.getsource(OperatorConverter.__init__))
    tvms = builtins.intersection(table_keys)
    ours = our_converters()
    listed = {*ours, *(name for name, _ in CASES)}
    return TEXT.format(
        rows="\n".join(row(name, ours.get(name)) for name in sorted(listed, key=str.upper)),
        unchecked=", ".join(sorted(tvms - listed)),
        missing=", ".join(sorted(builtins - tvms - listed)),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
