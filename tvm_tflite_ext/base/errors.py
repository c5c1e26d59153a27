"""Every failure that a user can cause is one of these."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NoReturn, TypeAlias

from tvm_tflite_ext.base import self_check

_MOST_PROBLEMS_SHOWN = 50
_LONGEST_QUOTE = 300
# C++ code, the dynamic loader, Python's threads and compilers report a lack of memory only as text.
_OUT_OF_MEMORY_TEXTS = (
    "bad_alloc",
    "cannot allocate memory",
    "failed to map segment",
    "can't start new thread",
    "out of memory",
    "outofmemory",
    "memory exhausted",
)


# Why a run failed. Unless its inputs are to blame, it may succeed if the model is compiled for
# fixed sizes in place of ranges, or with a higher `max_elements`.
Blame: TypeAlias = Literal["inputs", "ranges", "max_elements"]


class Error(Exception):
    """Base class of this package's errors."""


class InvalidModelError(Error):
    """The file is no TFLite model, or breaks the format's rules."""


class UnsupportedModelError(Error):
    """The model is valid but needs something that this package lacks."""


class TargetError(Error):
    """The target, or a tool that it needs, is unknown or missing."""


class MissingTvmError(TargetError, ImportError):
    """Apache TVM is not installed."""


class PackageError(Error):
    """A package cannot be written, read or loaded on this machine."""


class ExecutionError(Error):
    """An input is wrong, or a run-time check of the model failed."""

    def __init__(self, message: str, blame: Blame = "inputs") -> None:
        super().__init__(message)
        self.blame = blame


class OutOfMemoryError(Error, MemoryError):
    """This machine has too little memory to compile the model. The model is not at fault."""


class InternalError(Error):
    """This package has a bug. The model is not known to be at fault."""


def raise_internal(error: Exception, place: str) -> NoReturn:
    """Report an exception that our own code did not expect. The tests see it as it is."""
    if self_check.is_on():
        raise error
    cause = f"internal error in {place} ({last_line(error)})"
    raise InternalError(f"{cause}; please report it with the model") from error


def raise_all(problems: Sequence[Error]) -> None:
    """Raise a model's problems, if there are any, as one error."""
    if not problems:
        return
    if len(problems) == 1:
        raise problems[0]
    lines = [f"the model has {len(problems)} problems:"]
    lines += map(str, problems[:_MOST_PROBLEMS_SHOWN])
    if len(problems) > _MOST_PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS_SHOWN} more")
    report = "\n- ".join(lines)
    if any(isinstance(problem, InvalidModelError) for problem in problems):
        raise InvalidModelError(report)
    raise UnsupportedModelError(report)


def tells_of_no_memory(text: str) -> bool:
    """Whether another library's or program's message says that an allocation failed."""
    return any(sign in text.lower() for sign in _OUT_OF_MEMORY_TEXTS)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOMEM
    # Our own messages quote the model's names, which may say anything.
    return not isinstance(error, Error) and tells_of_no_memory(last_line(error))


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Raise any failed allocation of a compilation as an OutOfMemoryError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error | Warning) or not is_out_of_memory(error):
            raise
        cause = last_line(error)
        raise OutOfMemoryError(f"there is not enough memory to compile ({cause})") from error


@contextmanager
def as_our_errors() -> Iterator[None]:
    """Raise whatever a stage of the compiler fails with as an Error that names the cause."""
    try:
        with naming_lack_of_memory():
            yield
    except (Error, Warning):
        raise
    except OSError as error:
        raise PackageError(f"cannot write temporary files: {error.strerror}") from error
    except Exception as error:
        raise_internal(error, "the compiler")


def last_line(error: BaseException) -> str:
    """The gist of another library's exception, whose message may hold a whole stack trace."""
    kind = type(error).__name__
    lines = str(error).strip().splitlines()
    if not lines:
        return kind
    return f"{kind}: {printable(lines[-1].strip()[:_LONGEST_QUOTE])}"


def operator_label(tag: str) -> str:
    """How messages name the operator of a step's tag, which is NAME#INDEX."""
    name, _, index = printable(tag).rpartition("#")
    return f"{name} (operator {index})"


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
