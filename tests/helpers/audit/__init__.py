"""One-operator models for the builtins that LiteRT runs, over types, ranks and options."""

from audit import elementwise, indexing, layers, movement, recurrent, reductions, stablehlo  # noqa: F401
from audit.table import CASES, DYNAMIC, model_for

__all__ = ["CASES", "DYNAMIC", "model_for"]
