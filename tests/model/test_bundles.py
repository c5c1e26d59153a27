"""Models inside .litertlm and .task files."""

import zipfile

import bundle_writer as write
import jinja2
import numpy as np
import pytest
from bundle_writer import MODEL, SENTENCEPIECE, SETTINGS, TOKENIZER, litertlm, proto, task, zipped
from commands import negation
from support import F32, RandomModel, run
from weight_formats import EXTERNAL_OFFSET, EXTERNAL_WEIGHTS, adding

import tvm_tflite_ext as ext
from tvm_tflite_ext.interpreter import Interpreter
from tvm_tflite_ext.model.reader import read_model

FIRST, SECOND = negation((2,), "first"), negation((3,), "second")
PAIR = litertlm((MODEL, "tf_lite_embedder", FIRST), (MODEL, "tf_lite_prefill_decode", SECOND))
NESTED = task({"a.tflite": FIRST, "inner.task": task({"b.tflite": SECOND})})
STORED_WEIGHTS = bytes(EXTERNAL_OFFSET) + EXTERNAL_WEIGHTS.tobytes()


def short_id(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("content", "part"),
    [
        (litertlm((SETTINGS, None, b""), (MODEL, None, SECOND)), None),
        (PAIR, "tf_lite_prefill_decode"),
        (PAIR, "prefill_decode"),
        (litertlm((MODEL, "twin", FIRST), (MODEL, "twin", SECOND)), "twin_1"),
        (task({"TF_LITE_PREFILL_DECODE": SECOND, "METADATA": b""}), None),
        (zipped({"b.tflite": SECOND, "__MACOSX/._b.tflite": b""}, zipfile.ZIP_DEFLATED), None),
        (NESTED, "inner.task/b.tflite"),
        (NESTED, "b"),
        (task({"../b.tflite": SECOND, "/a.tflite": FIRST}), "../b.tflite"),
    ],
    ids=short_id,
)
def test_the_model_is_found(content, part):
    assert bytes(read_model(content, part).content) == SECOND


def test_each_entry_point_takes_a_part(tmp_path):
    path = tmp_path / "pair.litertlm"
    path.write_bytes(PAIR)
    assert ext.verify(path, part="embedder").outputs[0].equal
    assert ext.inspect(path, part="prefill_decode").inputs[0].name == "second"
    assert ext.from_tflite(path, part="embedder")["main"].params[0].name == "first"
    assert ext.initial_state(path, part="embedder") == []
    assert bytes(ext.tvmc.load(path, part="embedder").model.content) == FIRST
    assert Interpreter(path, part="prefill_decode").get_input_details()[0]["name"] == "second"


def test_inspect_lists_the_parts_even_if_none_is_picked():
    found = ext.inspect(NESTED)
    parts = [(part.name, part.kind, part.size) for part in found.parts]
    assert parts == [
        ("a.tflite", "model", len(FIRST)),
        ("inner.task/b.tflite", "model", len(SECOND)),
    ]
    assert "--part" in found.problem


@pytest.mark.parametrize(
    "pack", [lambda m: litertlm((MODEL, None, m)), lambda m: task({"m.tflite": m})]
)
def test_weights_stay_in_the_mapped_file(pack, tmp_path):
    m = RandomModel()
    path = tmp_path / "bundle"
    path.write_bytes(pack(m.output(m.op("ADD", [m.x((1,)), m.c((1 << 19,))])).content()))
    model = read_model(path)
    whole = np.frombuffer(model.content.obj, np.uint8)
    assert whole.size == path.stat().st_size
    assert np.shares_memory(model.graphs[0].tensors[1].data, whole)


@pytest.mark.parametrize(
    "content",
    [
        litertlm((MODEL, "m", adding("any")), (write.WEIGHTS, "m", STORED_WEIGHTS)),
        task({"m.tflite": adding("w.bin"), "w.bin": STORED_WEIGHTS}),
    ],
    ids=["litertlm", "task"],
)
def test_weights_may_be_a_part_of_their_own(content):
    (total,) = run(ext.compile(content).executor(), [np.ones(8, F32)])
    np.testing.assert_array_equal(total, EXTERNAL_WEIGHTS + 1)


def test_a_name_in_a_bundle_is_never_a_path(tmp_path):
    (tmp_path / "w.bin").write_bytes(STORED_WEIGHTS)
    (tmp_path / "m.task").write_bytes(task({"m.tflite": adding("w.bin")}))
    with pytest.raises(ext.InvalidModelError, match="the bundle has no such part"):
        ext.compile(tmp_path / "m.task")


def nested(depth):
    return task({"x.task": nested(depth - 1)} if depth else {"m.tflite": FIRST})


@pytest.mark.parametrize(
    ("content", "part", "message"),
    [
        (PAIR, None, "holds the models .*tf_lite_embedder.*pick one"),
        (PAIR, "vision", "part must be one of"),
        (FIRST, "vision", "not in a bundle"),
        (PAIR[:12], None, "cut short or damaged"),
        (PAIR[:60], None, "cut short or damaged: its list of parts"),
        (PAIR[:-300], None, "cut short or damaged: part 'tf_lite_prefill_decode'"),
        (NESTED[:-30], None, "cut short or damaged"),
        (NESTED.replace(b"first", b"fixst"), "a", "checksum of 'a.tflite'"),
        (nested(9), None, "nest more than"),
        (litertlm((MODEL, None, FIRST), version=2), None, "version 2"),
        (litertlm((MODEL, "m", PAIR)), None, "part 'm' of the model is not a TFLite model"),
        (litertlm((SETTINGS, None, b"")), None, "no .tflite file"),
    ],
    ids=short_id,
)
def test_a_problem_is_named(content, part, message):
    with pytest.raises(ext.Error, match=message):
        ext.compile(content, part=part)


def affixes(first_field, prefix, suffix):
    return proto((first_field, prefix), (first_field + 1, suffix))


LITERT_LM = proto(
    (1, proto((2, "<s>"))),
    (2, proto((1, proto((1, 7), (1, 300))))),
    (3, proto((1, affixes(1, '{{ "u" }}\n', "|")), (2, affixes(1, "é\\", "|")))),
)
MEDIAPIPE = proto((4, 2), (5, "<end>"), (8, affixes(2, "user:", " model:")))


@pytest.mark.parametrize(
    ("content", "start", "stops", "prompt"),
    [
        (
            litertlm((SETTINGS, None, LITERT_LM), (SENTENCEPIECE, None, b"pieces")),
            *("<s>", ((7, 300),), '{{ "u" }}\nHi|é\\'),
        ),
        (
            task({"METADATA": MEDIAPIPE, "TOKENIZER_MODEL": b"pieces"}),
            *((2,), ("<end>",), "user:Hi model:"),
        ),
    ],
    ids=["litertlm", "task"],
)
def test_affixes_become_a_template(content, start, stops, prompt):
    found = ext.chat_format(content)
    assert (found.tokenizer, found.is_sentencepiece) == (b"pieces", True)
    assert (found.start, found.stops) == (start, stops)
    messages = [{"role": "user", "content": "Hi"}]
    rendered = jinja2.Template(found.template).render(messages=messages, add_generation_prompt=True)
    assert rendered == prompt


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIRST, "only a .litertlm or .task"),
        (PAIR, "has no Hugging Face tokenizer"),
        (litertlm((SETTINGS, None, b"\xff"), (SENTENCEPIECE, None, b"")), "is damaged"),
        (litertlm((SETTINGS, None, b""), (TOKENIZER, None, bytes(20))), "cut short or damaged"),
    ],
    ids=short_id,
)
def test_a_missing_or_damaged_chat_format_is_named(content, message):
    with pytest.raises(ext.InvalidModelError, match=message):
        ext.chat_format(content)
