"""Every failure that a user can cause is one of these."""

from collections.abc import Sequence

_MOST_PROBLEMS_SHOWN = 50


class Error(Exception):
    """Base class of this package's errors."""


class InvalidModelError(Error):
    """The file is no TFLite model, or breaks the format's rules."""


class UnsupportedModelError(Error):
    """The model is valid but needs something that this package lacks."""


class TargetError(Error):
    """The target, or a tool that it needs, is unknown or missing."""


class PackageError(Error):
    """A package cannot be written, read or loaded on this machine."""


class ExecutionError(Error):
    """An input is wrong, or a run-time check of the model failed."""


def raise_all(problems: Sequence[Error]) -> None:
    """Raise a model's problems, if there are any, as one error."""
    if len(problems) == 1:
        raise problems[0]
    if problems:
        invalid = any(isinstance(problem, InvalidModelError) for problem in problems)
        lines = [
            f"the model has {len(problems)} problems:",
            *map(str, problems[:_MOST_PROBLEMS_SHOWN]),
        ]
        if len(problems) > _MOST_PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _MOST_PROBLEMS_SHOWN} more")
        raise (InvalidModelError if invalid else UnsupportedModelError)("\n- ".join(lines))


def last_line(error: BaseException) -> str:
    """The gist of another library's exception, whose message may hold a whole stack trace."""
    lines = str(error).strip().splitlines()
    return (
        f"{type(error).__name__}: {printable(lines[-1].strip()[:300])}"
        if lines
        else type(error).__name__
    )


def operator_label(tag: str) -> str:
    """How messages name the operator of a step's tag, which is NAME#INDEX."""
    name, _, index = printable(tag).rpartition("#")
    return f"{name} (operator {index})"


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
