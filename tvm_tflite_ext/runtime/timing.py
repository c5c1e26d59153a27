"""The results of timing a model."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


class BenchmarkResult:
    """Seconds per run, with the fields of TVM's class of this name."""

    def __init__(self, results: Sequence[float], emulated: bool = False) -> None:
        self.results = tuple(results)
        self.emulated = emulated
        self.mean = statistics.fmean(results)
        self.median = statistics.median(results)
        self.std = statistics.pstdev(results)
        self.min = min(results)
        self.max = max(results)

    def __str__(self) -> str:
        caveat = " (emulated, so no guide to a real board)" if self.emulated else ""
        fields = ("mean", "median", "max", "min", "std")
        headings = " ".join(f"{name + ' (ms)':^12}" for name in fields)
        figures = " ".join(f"{getattr(self, name) * 1000:^12.4f}" for name in fields)
        return f"Execution time summary{caveat}:\n{headings}\n{figures}"

    def __repr__(self) -> str:
        fields = ("min", "mean", "median", "max", "std")
        listed = ", ".join(f"{name}={getattr(self, name)}" for name in fields)
        return f"BenchmarkResult({listed})"


@dataclass(frozen=True)
class KernelTime:
    """`operators` are the file's, as NAME#index. `share` is of all kernels' time, from 0 to 1.

    An emulated Cortex-M counts `instructions`. Its `seconds` are 0, and `share` is of the counts.
    """

    kernel: str
    operators: Sequence[str]
    macs: int
    seconds: float
    share: float
    instructions: int | None = None

    @property
    def gmacs_per_second(self) -> float:
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0
