"""Warnings that point at the user's own line, however deep in a compilation they arise."""

import contextlib
import os
import sys
import warnings

# Decorators put frames of contextlib between ours.
_OWN_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


class LeftOutWarning(UserWarning):
    """A signature that shares a variable with the compiled ones is not among them."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
