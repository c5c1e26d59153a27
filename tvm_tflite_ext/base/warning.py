"""Warnings that point at the user's own line, however deep in a compilation they arise."""

import contextlib
import traceback
import warnings
from pathlib import Path

# Decorators put frames of contextlib between ours.
_OWN_FILES = (f"{Path(__file__).parents[1]}/", contextlib.__file__)


class LeftOutWarning(UserWarning):
    """A signature that shares a variable with the compiled ones is not among them."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    level = 1
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(_OWN_FILES):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
