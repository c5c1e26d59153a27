"""Several signatures in one package, and outputs that are carried as state."""

import re

import numpy as np
import pytest
from control_cases import handle
from guarded import Guarded
from make_varying_models import CONTEXT, VOCABULARY, WIDTH, decoder
from settings import MODERN
from support import F32, I8, I32, RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext

STEPS = 20
PROMPTS = {"prefill/tokens": ["1..16"]}


def runners(content):
    """LiteRT's, by key."""
    interpreter = litert(content).interpreter
    return {key: interpreter.get_signature_runner(key) for key in interpreter.get_signature_list()}


def counter(initializers=("add",)):
    """`read` scales by a variable that `add` adds to. Those named have a CALL_ONCE of their own."""
    read = RandomModel()
    graphs = {"read": read, "add": read.subgraph()}
    for key, g in graphs.items():
        if key in initializers:
            start = read.subgraph()
            start.op("ASSIGN_VARIABLE", [handle(start), start.constant([1, 2, 3], F32)], [])
            g.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
        x = g.input((3,), name=f"{key}_x")
        total = g.op("READ_VARIABLE", [handle(g)], g.tensor(F32, (3,)))
        y = g.op("ADD" if key == "add" else "MUL", [total, x])
        if key == "add":
            g.op("ASSIGN_VARIABLE", [handle(g), y], [])
        g.output(y).signature(key, {"x": x}, {"y": y})
    return read.content()


def stream(compute, dtype=F32, q=None):
    """`compute` makes the outputs, by name, of the inputs `x`, `a` and `b`."""
    m = RandomModel()
    inputs = {name: m.input((4,), dtype, q, f"in_{name}") for name in "xab"}
    outputs = compute(m, **inputs)
    m.output(*outputs.values()).signature("step", inputs, outputs)
    return m.content()


def running_sum(m, x, a, b):
    return {"y": m.op("SUB", [a, b]), "a": m.op("ADD", [a, x])}


# Signatures


@pytest.mark.parametrize("initializers", [("add",), ("read",), ()])
def test_signatures_share_a_variable(initializers):
    content = counter(initializers)
    if not initializers:
        with pytest.raises(ext.InvalidModelError, match="read before anything assigns it"):
            ext.compile(content, signatures="all")
        return
    package = ext.compile(content, signatures="all")
    executor, reference = package.executor(), runners(content)
    x = np.float32([2, 3, 5])
    for key in (*initializers, "add", "read", "add", "read"):
        assert_equal(run(executor.signature(key), [x]), [reference[key](x=x)["y"]])

    (state,) = package.states
    executor.set_state(state.name, [7, 7, 7])
    assert_equal(run(executor, [x]), [7 * x])
    executor.reset()
    assert executor.get_state(state.name).numpy().tolist() == [1, 2, 3]


def test_a_signature_that_is_left_out_is_named():
    with pytest.warns(UserWarning, match="'add' also uses .* signatures=\"all\"") as caught:
        package = ext.compile(counter())
    assert caught[0].filename == __file__
    assert run(package.executor(), [np.ones(3, F32)])[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("dtype", "stored", "window", "sides", "target"),
    [
        (F32, F32, 1, (1, 7), "native"),
        (F32, I8, 1, (1, 7), "raspberry-pi-5"),
        (I8, I8, 1, (1, 2, 7), "llvm"),
        (F32, F32, 3, (14, 22), "native"),
    ],
)
def test_weights_are_stored_once(dtype, stored, window, sides, target):
    """Though each number of pixels would have them packed its own way."""
    first = RandomModel()
    for side in sides:
        g = first if side == sides[0] else RandomModel(model=first.model)
        x = g.input((1, side, side, 96), dtype, g.q(dtype))
        y = g.conv(x, 96, 240, (window, window), stored=stored)
        g.output(y).signature(f"side_{side}", {"x": x}, {"y": y})

    def weight_bytes(signatures):
        code = ext.compile(first.content(), target, signatures=signatures, dump_code=["plan"]).code
        return int(re.search(r"weights (\d+) bytes", code["plan"])[1])

    assert weight_bytes("all") < 1.1 * weight_bytes([f"side_{sides[-1]}"])
    assert ext.verify(first.content(), target, signatures="all", runs=1)


def test_each_signature_keeps_its_own_messages():
    first = RandomModel()
    for g, name in ((first, "GATHER"), (first.subgraph(), "FLOOR_DIV")):
        x = g.input((2,), I32)
        y = g.op(name, [g.constant([5, 6]), x])
        g.output(y).signature(name, {"x": x}, {"y": y})
    executor = ext.compile(first.content(), signatures="all").executor()
    for name in ("GATHER", "FLOOR_DIV"):
        with pytest.raises(ext.ExecutionError, match=name):
            executor.signature(name).run(x=[0, 9])
        executor.signature(name).run(x=[1, 1])


# Carried state


@pytest.mark.parametrize(
    ("compute", "options"),
    [
        (running_sum, {}),
        (running_sum, {"dtype": I8, "q": (0.1, 5)}),
        (lambda m, x, a, b: {"y": m.op("NEG", [b]), "a": x, "b": a}, {}),
        (lambda m, x, a, b: {"a": m.op("ADD", [b, x]), "b": a}, {}),
        (lambda m, x, a, b: dict.fromkeys("yab", m.op("SUB", [m.op("ADD", [a, x]), b])), {}),
        (lambda m, x, a, b: {"y": m.op("MUL", [a, x]), "a": m.c((4,)), "b": b}, {}),
    ],
    ids=["sum", "int8", "delay line", "swap", "one tensor for all", "constant and unchanged"],
)
def test_carried_outputs_are_fed_back(compute, options):
    content = stream(compute, **options)
    executor = ext.compile(content, carry="auto").executor()
    reference = runners(content)["step"]
    dtype = options.get("dtype", F32)
    fed_back = {name: np.zeros(4, dtype) for name in "ab"}
    for step in range(4):
        x = (np.arange(4) + 7 * step).astype(dtype)
        wanted = reference(x=x, **fed_back)
        executor.run(x=x)
        for name, array in wanted.items():
            found = executor.get_output(name) if name == "y" else executor.get_state(name)
            assert_equal([found.numpy()], [array])
        fed_back |= {name: wanted[name] for name in fed_back if name in wanted}


def test_pairs_by_name():
    package = ext.compile(stream(running_sum), carry={"y": "in_b"})
    assert [info.name for info in package.inputs] == ["in_x", "in_a"]
    assert [info.aliases for info in package.outputs] == [("a",)]
    executor = package.executor()
    executor.set_state("in_b", [1, 2, 3, 4])
    executor.run(a=[5, 5, 5, 5])
    assert executor.get_state("in_b").numpy().tolist() == [4, 3, 2, 1]
    executor.reset()
    assert not executor.get_state("in_b").numpy().any()


def test_auto_says_when_it_finds_nothing():
    with pytest.warns(UserWarning, match="nothing is carried") as caught:
        package = ext.compile(counter(), signatures="all", carry="auto")
    assert caught[0].filename == __file__
    assert len(package.inputs) == 1


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (decoder(), {"signatures": "all", "signature": "decode"}, "not both"),
        (decoder(), {"signatures": []}, "a list of keys"),
        (decoder(), {"signatures": ["decode", "encode"]}, "no signature is named 'encode'"),
        (decoder(), {"signatures": "all", "input_shapes": {"ids": [1]}}, "none of the signatures"),
        (decoder(), {"carry": True}, "carry must be"),
        (decoder(), {"carry": {"past": "cache"}}, "the output 'past', but there are"),
        (decoder(), {"carry": {"cache": "position"}}, "cannot carry 'position'"),
        (decoder(), {"carry": "auto", "input_shapes": {"cache": ["1..4", WIDTH]}}, "one size"),
        (decoder(), {"max_elements": 0}, "max_elements must be"),
        (stream(running_sum), {"carry": {"y": "a", "a": "a"}}, "two outputs"),
        (stream(running_sum), {"carry": {"y": "a", "a": "in_a"}}, "two names for one input"),
        (counter(("add", "read")), {"signatures": "all"}, "both initialize"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(content, options, words):
    with pytest.raises(ext.Error, match=words):
        ext.compile(content, **options)


# Decoders


def assert_decodes_like_litert(content, package, prompt, first, folder):
    """Greedily, from Python and through the C interface. `first` is the first step's inputs."""
    prefill = package.signatures[0].key
    reference, executor = runners(content), package.executor()
    in_c = Guarded(package, folder, at_end=True)
    cache = {info.name: np.zeros(info.shape, info.dtype) for info in package.states}

    def step(key, inputs):
        wanted = reference[key](**inputs, **cache)
        cache.update({name: wanted.pop(name) for name in cache})
        assert_equal(run(executor.signature(key), inputs.values()), list(wanted.values()))
        assert_equal(in_c.run(list(inputs.values()), key), list(wanted.values()))
        return wanted

    step(prefill, prompt)
    (token_name, token), (position_name, position) = first.items()
    for count in range(STEPS):
        logits = step("decode", {token_name: token, position_name: position + count})["logits"]
        token = np.full_like(token, logits.argmax())


def test_a_decoder_with_a_prompt_of_any_length(tmp_path):
    package = ext.compile(decoder(), input_shapes=PROMPTS, signatures="all", carry="auto")
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, 6, I32)
    prompt = {"tokens": tokens[:5], "position": np.int32([0])}
    first = {"tokens": tokens[5:], "position": np.int32([5])}
    assert_decodes_like_litert(decoder(), package, prompt, first, tmp_path)


def test_a_cache_is_written_in_place():
    """One kernel touches it, and no second copy is in the workspace or the library."""
    package = ext.compile(decoder(256 * CONTEXT), carry="auto", dump_code=["plan"])
    (cache,) = package.states
    entry = package.code["plan"].partition("entry main")[2]
    assert re.findall(rf"\[0:{cache.bytes}\].*\s+(\w+)", entry) == ["scatter"]
    assert package.workspace_bytes < 1.01 * cache.bytes
    assert len(package.files["model.so"]) < 0.1 * cache.bytes


@MODERN.needed
def test_a_converted_language_model(tmp_path):
    content = (MODERN / "tiny_llm_int4.tflite").read_bytes()
    package = ext.compile(content, signatures="all", carry="auto")
    with np.load(MODERN / "tiny_llm_int4.inputs.npz") as stored:
        prompt, first = (
            {name: stored[f"{key}/{name}"] for name in ("tokens", "input_pos")}
            for key in ("prefill_16", "decode")
        )
    assert_decodes_like_litert(content, package, prompt, first, tmp_path)
