"""The compiler's checks of its own work, which the tests turn on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "TVM_TFLITE_SELF_CHECK"


class InvariantError(AssertionError):
    """A program or a plan is malformed. The fault is the compiler's or a converter's."""


def is_on() -> bool:
    return os.environ.get(VARIABLE) == "1"


def ensure(holds: object, problem: str) -> None:
    if not holds:
        raise InvariantError(problem)


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except InvariantError as error:
        raise InvariantError(f"{where}: {error}") from None
