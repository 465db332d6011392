"""What the benchmark hands to a contender's process, and the form in which ids are compared."""

import json
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Report:
    """What an encoder measured of itself."""

    seconds: float
    load_seconds: float
    peak_bytes: int
    """Above what the loaded encoder and the text took."""
    checksums: np.ndarray


@dataclass(frozen=True)
class Job:
    inputs: list[str]
    out: str
    """An empty folder."""
    tokenizer: str
    dtype: str
    eos_token: str
    eos_id: int | None
    n_cores: int

    def command(self, python: Sequence[str], contender: str) -> list[str]:
        """Thousands of input paths would not fit on a command line, so the job travels as a file."""
        path = Path(self.out, "job.json")
        path.write_text(json.dumps(asdict(self)))
        return [*python, "-m", f"benchmarks.build.contenders.{contender}", str(path)]

    @classmethod
    def from_arguments(cls) -> "Job":
        return cls(**json.loads(Path(sys.argv[1]).read_text()))

    def report(self, report: Report) -> None:
        np.savez(Path(self.out, "report.npz"), **asdict(report))

    def read_report(self) -> Report:
        with np.load(Path(self.out, "report.npz")) as saved:
            return Report(**{name: value if value.ndim else value.item() for name, value in saved.items()})


def checksums(documents: Iterable[np.ndarray], dtype: str) -> np.ndarray:
    """A CRC of each document's ids, so that every timed run can be checked without keeping its output."""
    return np.fromiter((zlib.crc32(np.ascontiguousarray(ids, dtype)) for ids in documents), np.uint32)


def cut(ids: np.ndarray, ends: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    for end in ends.tolist():
        yield ids[start:end]
        start = end
