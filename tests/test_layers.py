"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import tvm_tflite_ext

ROOT = Path(tvm_tflite_ext.__file__).parent
# Each may import those before it.
ORDER = [
    "version", "errors", "limits", "dtypes", "generation", "model", "primitives", "ops", "runtime", "reference",
    "targets", "kernels", "frontend", "passes", "codegen", "stages", "driver", "inspection", "verification", "tvmc",
    "cli", "__main__", "__init__",
]  # fmt: skip
WITHOUT_TVM = {"model", "primitives", "ops", "runtime", "reference", "driver", "verification", "tvmc", "cli"}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (
                f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                for alias in node.names
            )


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda path: str(path.relative_to(ROOT)))
def test_imports(path):
    layer, tree = path.relative_to(ROOT).parts[0].removesuffix(".py"), ast.parse(path.read_text())
    names = [name.split(".") for name in imported(ast.walk(tree))]
    used = {parts[1] for parts in names if parts[0] == "tvm_tflite_ext"}
    assert used <= set(ORDER[: ORDER.index(layer) + 1])
    assert layer != "runtime" or used <= {"version", "errors", "limits", "dtypes", "runtime"}
    assert layer not in WITHOUT_TVM or not any(name.split(".")[0] == "tvm" for name in imported(tree.body))
    assert layer == "reference" or not any(parts[0] == "ai_edge_litert" for parts in names)
