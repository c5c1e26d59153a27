"""Imports point one way."""

import ast
import graphlib
from pathlib import Path

import pytest

import tvm_tflite_ext

ROOT = Path(tvm_tflite_ext.__file__).parent
FRONT = {"model", "ir", "convert"}
BACK = {"ir", "plan", "kernels", "schedule", "targets", "runtime"}
# What each layer may import, besides itself and `base`.
MAY_IMPORT = {
    "base": set(),
    "model": set(),
    "ir": set(),
    "runtime": set(),
    "targets": set(),
    "convert": {"model", "ir"},
    "bridge": {*FRONT, "runtime"},
    "passes": {"ir"},
    "plan": {"ir"},
    "kernels": {"ir"},
    "schedule": {"ir", "kernels"},
    "emit": BACK,
    "plugin": {"model", "bridge", "kernels"},
    "stages": {*FRONT, *BACK, "bridge", "passes", "emit", "plugin"},
    "cache": {"model", "runtime"},
    "driver": {"model", "runtime", "emit", "stages", "cache"},
    "verification": {"model", "runtime", "bridge", "plugin", "driver"},
    "compat": {"model", "runtime", "targets", "emit", "cache", "driver"},
    "interpreter": {"compat"},
    "compiled_model": {"compat"},
    "tvmc": {"model", "runtime", "compat", "plugin", "driver"},
    "cli": {"model", "runtime", "targets", "cache", "plugin", "driver", "verification", "compat"},
    "__main__": {"cli"},
    "__init__": {
        "model",
        "ir",
        "convert",
        "runtime",
        "plugin",
        "cache",
        "driver",
        "verification",
        "tvmc",
        "compat",
        "interpreter",
        "compiled_model",
    },
}
# These never import TVM at all. The next may, but only inside a function.
WITHOUT_TVM = {
    "base",
    "model",
    "ir",
    "convert",
    "passes",
    "schedule",
    "plan",
    "cache",
    "interpreter",
    "compiled_model",
}
TVM_ON_DEMAND = {"runtime", "plugin", "driver", "verification", "compat", "tvmc", "cli", "__init__"}


def imported(nodes):
    """Each imported name, as the parts of its path."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports(layer):
    paths = [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text())
        names = list(imported(ast.walk(tree)))
        ours = {parts[1] for parts in names if parts[0] == "tvm_tflite_ext"}
        others = {parts[0] for parts in names}
        assert ours - {layer, "base"} <= MAY_IMPORT[layer], path
        assert layer == "verification" or "ai_edge_litert" not in others, path
        if layer in WITHOUT_TVM:
            assert not others & {"tvm", "tvm_ffi"}, path
        if layer in TVM_ON_DEMAND:
            assert "tvm" not in {parts[0] for parts in imported(tree.body)}, path


def test_the_converters_modules_import_each_other_in_no_circle():
    """An import that is only for types counts too."""
    paths = ROOT.glob("convert/**/*.py")
    modules = {path.relative_to(ROOT.parent).with_suffix("").parts: path for path in paths}
    needs = {}
    for module, path in modules.items():
        names = list(map(tuple, imported(ast.walk(ast.parse(path.read_text())))))
        needs[module] = modules.keys() & {*names, *(name[:-1] for name in names)}
    order = list(graphlib.TopologicalSorter(needs).static_order())  # It raises on a circle.
    builder, folding = (("tvm_tflite_ext", "convert", name) for name in ("builder", "folding"))
    assert order.index(builder) < order.index(folding)


def test_every_layer_is_listed_after_those_that_it_imports():
    assert {path.stem for path in ROOT.iterdir()} - {"__pycache__", "py"} == set(MAY_IMPORT)
    order = list(MAY_IMPORT)
    for position, layer in enumerate(order):
        assert MAY_IMPORT[layer] <= set(order[:position])
