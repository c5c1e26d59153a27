"""The code that `compile(dump_code=...)` keeps, as files beside a package."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def dump_kinds(dump_code: str | Sequence[str] | None) -> list[str]:
    """From a list, or from one text with commas."""
    kinds = dump_code.split(",") if isinstance(dump_code, str) else dump_code or ()
    return [kind.strip() for kind in kinds if kind.strip()]


def dump_files(code: Mapping[str, str], package_path: Path) -> dict[Path, bytes]:
    return {Path(f"{package_path}.{kind}"): text.encode() for kind, text in code.items()}
