"""What a check of stored files found."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tokbin.errors import Code, IntegrityError


@dataclass(frozen=True)
class Problem:
    file: str
    why: str


@dataclass
class VerifyReport:
    path: Path | str
    n_files: int
    n_bytes_checked: int
    problems: list[Problem]
    ok: bool = field(init=False)

    def __post_init__(self) -> None:
        self.ok = not self.problems

    def raise_if_damaged(self) -> None:
        if self.problems:
            first, others = self.problems[0], len(self.problems) - 1
            raise IntegrityError(
                Code.DAMAGED_FILE,
                f"{first.file} is damaged or missing" + (f", and {others:,} more" if others else ""),
                first.why,
                "copy it again; or, where the inputs are, run: tokbin build SOURCE --repair",
            )
