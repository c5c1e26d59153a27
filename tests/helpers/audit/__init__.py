"""One-operator models for the operators that LiteRT runs, over types, ranks and options."""

from audit import (  # noqa: F401
    custom,
    elementwise,
    indexing,
    layers,
    movement,
    recurrent,
    reductions,
    stablehlo,
)
from audit.table import CASES, model_for, types_of

__all__ = ["CASES", "model_for", "types_of"]
