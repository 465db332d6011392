"""What all benchmarks share: the peers' venvs, pinned processes, interleaved rounds and tables."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "benchmarks" / ".work"
MB = 1_000_000


class BenchmarkError(Exception):
    """A reason to stop that the person who runs the benchmark can act on."""


def say(message: str) -> None:
    """Progress goes to stderr, so that stdout holds the report alone."""
    print(message, file=sys.stderr, flush=True)
