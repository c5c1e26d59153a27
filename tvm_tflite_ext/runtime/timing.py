"""The results of timing a model."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


class BenchmarkResult:
    """Seconds per run, with the fields of TVM's class of this name."""

    def __init__(self, results: Sequence[float], emulated: bool = False) -> None:
        self.results, self.emulated = tuple(results), emulated
        self.mean, self.median, self.std = (
            statistics.fmean(results),
            statistics.median(results),
            statistics.pstdev(results),
        )
        self.min, self.max = min(results), max(results)

    def __str__(self) -> str:
        fields = ("mean", "median", "max", "min", "std")
        return "\n".join(
            [
                f"Execution time summary{' (emulated, so no guide to a real board)' if self.emulated else ''}:",
                " ".join(f"{f'{name} (ms)':^12}" for name in fields),
                " ".join(f"{getattr(self, name) * 1000:^12.4f}" for name in fields),
            ]
        )

    def __repr__(self) -> str:
        return f"BenchmarkResult(min={self.min}, mean={self.mean}, median={self.median}, max={self.max}, std={self.std})"


@dataclass(frozen=True)
class KernelTime:
    """`operators` are the file's, as NAME#index. `share` is of all kernels' time, from 0 to 1."""

    kernel: str
    operators: Sequence[str]
    macs: int
    seconds: float
    share: float

    @property
    def gmacs_per_second(self) -> float:
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0
