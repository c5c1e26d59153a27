"""Time encoders and language models against LiteRT, and the latter against llama.cpp too.

Each NAME.tflite needs a NAME.inputs.npz, whose keys are SIGNATURE/INPUT. A model with a `decode`
signature is a language model: it is compiled once, with all signatures and a carried cache.
llama.cpp runs NAME.gguf.
"""

import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import chosen_models, least_times, model_parser, print_header, print_row, summarize

import tvm_tflite_ext as ext
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification.reference import Reference, difference, half_difference

COLUMNS = (
    "Model", "Ours (ms)", "LiteRT (ms)", "Ratio", "llama.cpp (ms)", "Error over tolerance",
    "Compile (s)", "Package over file", "Workspace (MB)", "Speed over one thread",
)  # fmt: skip
# How far from the cache's end a step with a nearly full cache is.
SPARE_POSITIONS = 8


class LiteRt:
    """Its signatures by key. Outputs that are named like inputs are fed back."""

    def __init__(self, model, kernels, threads=1):
        self.model = model
        self.reference = Reference(choose_entry(model), kernels, threads)
        self.carried = {}

    def run(self, key, inputs):
        signature = next(each for each in self.model.signatures if each.key == key)
        graph = self.model.graphs[signature.graph]
        given = {**self.carried, **inputs}
        names = {index: name for name, index in signature.inputs.items()}
        feed = []
        for index in graph.inputs:
            tensor = graph.tensors[index]
            feed.append(given.get(names[index], np.zeros(tensor.shape, tensor.type)))
        results = dict(zip(graph.outputs, self.reference.run(feed, graph), strict=True))
        outputs = {name: results[index] for name, index in signature.outputs.items()}
        self.carried = {name: outputs.pop(name) for name in signature.inputs if name in outputs}
        return outputs

    def invoke(self, key):
        """The last run again, without copying its inputs and outputs."""
        graph = next(each.graph for each in self.model.signatures if each.key == key)
        return lambda: self.reference.interpreter._interpreter.Invoke(graph)


def stored_inputs(path):
    inputs = {}
    with np.load(path.with_suffix(".inputs.npz")) as stored:
        for name, array in stored.items():
            key, _, input_name = name.partition("/")
            inputs.setdefault(key, {})[input_name] = array
    return inputs


def worst_error(executor, outputs, wanted, measure=difference):
    """Over the tolerance, which follows from how far LiteRT's default kernels are off."""
    gaps = [
        measure(executor.get_output(name).numpy(), wanted[name], outputs[name]) for name in wanted
    ]
    if not all(gap.is_equal for gap in gaps):
        sys.exit(f"an output differs from the reference: {gaps}")
    shares = [gap.error / gap.tolerance for gap in gaps if gap.tolerance]
    return f"{max(shares):.2f}" if shares else ""


def llama_milliseconds(path, options, prompt, depth):
    """For a prompt of that length, or else for one token at that depth."""
    weights = path.with_suffix(".gguf")
    if not options.llama_bench or not weights.exists():
        return ""
    tokens = 0 if prompt else SPARE_POSITIONS
    counts = {"-p": prompt, "-n": tokens, "-d": depth, "-t": options.threads}
    flags = [str(word) for pair in counts.items() for word in pair]
    command = [options.llama_bench, "-m", weights, "-o", "json", *flags]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return f"{min(result['samples_ns']) / 1e6 / (tokens or 1):,.1f}"


def measure(path, options):
    """Prints a row for each signature, and gives their ratios."""
    inputs, model = stored_inputs(path), read_model(path)
    carry = "auto" if "decode" in inputs else None
    start = time.perf_counter()
    package = ext.compile(
        path, options.target, signatures="all", carry=carry, precision=options.precision
    )
    facts = [
        f"{time.perf_counter() - start:.1f}",
        f"{len(package.archive()) / path.stat().st_size:.2f}",
        f"{package.workspace_bytes / 1e6:.1f}",
    ]
    executor = package.executor(options.threads)
    default = LiteRt(model, "default", options.threads)
    reference = None if options.unchecked else LiteRt(model, "reference")

    def gain(key, feed):
        if options.threads == 1:
            return ""
        alone = package.executor().signature(key)
        for state in package.states:
            alone.set_state(state.name, executor.get_state(state.name))
        alone.run(**feed)
        runs = [alone.run, executor.signature(key).run]
        times = least_times(runs, options.seconds, options.threads)
        return f"{times[0] / times[1]:.2f}"

    def row(key, feed, label, llama=str, is_checked=True):
        ours = executor.signature(key)
        ours.run(**feed)
        outputs, error = default.run(key, feed), ""
        if reference and is_checked:
            gap = half_difference if package.manifest.half_type else difference
            error = worst_error(ours, outputs, reference.run(key, feed), gap)
        times = least_times([ours.run, default.invoke(key)], options.seconds, options.threads)
        ratio = times[0] / times[1]
        milliseconds = (f"{each * 1e3:,.1f}" for each in times)
        print_row(label, *milliseconds, f"{ratio:.2f}", llama(), error, *facts, gain(key, feed))
        return ratio

    if "decode" not in inputs:
        return [row(key, feed, path.stem) for key, feed in inputs.items()]
    llama = functools.partial(functools.partial, llama_milliseconds, path, options)
    step = inputs.pop("decode")
    for key, feed in inputs.items():
        length = feed["tokens"].size
        row(key, feed, f"{path.stem}, prefill of {length}", llama(length, 0))
    position = step["input_pos"].item()
    row("decode", step, f"{path.stem}, decode at {position}", llama(0, position))
    position = fill_cache(executor, package.states) - SPARE_POSITIONS
    step = {**step, "input_pos": np.int32([position])}
    row("decode", step, f"{path.stem}, decode at {position}", llama(0, position), is_checked=False)
    return []


def fill_cache(executor, states):
    """With its first row, over and over. Gives its length."""
    for state in states:
        rows = executor.get_state(state.name).numpy()
        executor.set_state(state.name, np.resize(rows[:, :1], rows.shape))
    return rows.shape[1]


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--target", default="native")
    parser.add_argument("--precision", default="full")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each row")
    parser.add_argument("--llama-bench", type=Path, help="that program of llama.cpp")
    parser.add_argument("--unchecked", action="store_true", help="spare the reference's long run")
    options = parser.parse_args()
    print_header(*COLUMNS)
    ratios = [ratio for path in chosen_models(options) for ratio in measure(path, options)]
    if ratios:
        summarize("Encoders", ratios)


if __name__ == "__main__":
    main()
