"""TVM's many objects outlive a compilation, and walking them takes a tenth of its time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_PER_COLLECTION = 50_000


@contextmanager
def collected_rarely() -> Iterator[None]:
    threshold, *_ = gc.get_threshold()
    if not 0 < threshold < OBJECTS_PER_COLLECTION:  # By the user's choice, or another thread's.
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(threshold)


@contextmanager
def long_lived() -> Iterator[None]:
    """For a block that leaves no garbage. Its objects skip the collections of young ones."""
    with collected_rarely():
        yield
        if not gc.get_freeze_count():  # Those that a user has frozen stay so.
            gc.freeze()
            gc.unfreeze()
