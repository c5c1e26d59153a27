"""A case adds its operator to a model in each of its forms, and yields the outputs."""

from support import F32, I8, I16, I32, I64, U8, RandomModel

CASES = {}
QUANTIZED = (I8, U8, I16)
MOVED = (F32, I32, I64, *QUANTIZED)
DYNAMIC = ("WHERE", "UNIQUE")


def case(names, *types):
    def register(function):
        CASES.update({(name, dtype): function for name in names.split() for dtype in types})
        return function

    return register


def model_for(name, *types):
    """In all of the operator's types, unless some are given."""
    types = types or [dtype for other, dtype in CASES if other == name]
    model = RandomModel((name, *types))
    return model.output(
        *(output for dtype in types for output in CASES[name, dtype](model, name, dtype))
    )
