"""LiteRT runs no operator, in any type, that we refuse without a listed reason."""

import collections
import itertools

import pytest
from audit import CASES
from audit.survey import FORMS, KINDS, run_by_litert, survey_model, type_of
from support import I8, I16, I32, I64, U8, assert_like_litert

import tvm_tflite_ext as ext


def pairs(names, *kinds):
    return set(itertools.product(names.split(), kinds))


def all_but(*types):
    return [kind for kind in KINDS if type_of(kind) not in types]


# LiteRT reads these tensors as another type, and may write past their ends.
MISREAD = {
    *pairs("FAKE_QUANT", *all_but("float32")),
    *pairs("MATRIX_DIAG MATRIX_SET_DIAG", *all_but("float32", I8, U8, I16, I32, I64)),
    *pairs("PRELU", I16, f"q{I16}"),
}
# LiteRT computes with a scale of zero.
LACK_A_SCALE = {
    *pairs("ELU EXP GELU HARD_SWISH LEAKY_RELU PRELU TANH", I8, U8, I16),
    *pairs("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 DIV MEAN SUM DEQUANTIZE", I8, U8, I16),
    *pairs("QUANTIZE", I8, U8, I16, I32),
    *pairs("MUL", I8, U8),
}
# Neither the bits of these types nor arithmetic on them has a use.
LEFT_OUT = {
    *pairs("BITCAST", "bool", "complex64", "complex128"),
    *pairs("STABLEHLO_ADD STABLEHLO_MULTIPLY", "bool"),
}


@pytest.fixture(scope="module")
def beyond_the_audit():
    """The pairs that LiteRT runs, and that are neither listed above nor audited."""
    listed = MISREAD | LACK_A_SCALE | LEFT_OUT
    candidates = [
        (name, kind)
        for name, kind in itertools.product(FORMS, KINDS)
        if (name, kind) not in listed and (name, type_of(kind)) not in CASES
    ]
    return run_by_litert(candidates)


def test_each_form_is_one_that_litert_runs():
    audited = {name: dtype for name, dtype in reversed(CASES) if name in FORMS}
    assert not set(audited.items()).difference(run_by_litert(list(audited.items()))) - LACK_A_SCALE


def test_we_import_what_litert_runs(beyond_the_audit):
    assert len(beyond_the_audit) > 400
    assert ext.inspect(survey_model(beyond_the_audit).content()).problem is None


def test_each_operator_equals_litert_in_its_rarest_type(beyond_the_audit):
    users = collections.Counter(kind for _, kind in beyond_the_audit)
    rarest = dict(sorted(beyond_the_audit, key=lambda pair: -users[pair[1]]))
    assert_like_litert(survey_model(list(rarest.items())), runs=1)
