"""What a user chooses for a module that TVM itself will build and run."""

from dataclasses import dataclass

from tvm_tflite_ext.base.errors import TargetError

EXPLICIT, FRESH = STATES = ("explicit", "fresh")
ROUNDINGS = ("exact", "fast")
PRECISIONS = ("full", "half")


def check_rounding(rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise TargetError(f"rounding must be one of {', '.join(ROUNDINGS)}, not {rounding!r}")


@dataclass(frozen=True)
class Route:
    """A `state` of None is explicit on Relax. On Relay it refuses a model that has state."""

    state: str | None = None
    rounding: str = "exact"

    def __post_init__(self) -> None:
        if self.state not in (None, *STATES):
            raise TargetError(f"state must be one of {', '.join(STATES)}, not {self.state!r}")
        check_rounding(self.rounding)

    @property
    def keeps_frontends_forms(self) -> bool:
        """Whether to keep the frontend's quantized forms, which the patterns of NPUs match."""
        return self.rounding == "fast"
