"""Runs a command in a fresh process, pinned and timed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.harness import ROOT, BenchmarkError, meter


@dataclass(frozen=True)
class Finished:
    stdout: str
    seconds: float
    peak_bytes: int
    """The peak resident size of the process, or of its largest child, as the system counted it."""
    cpu_seconds: float


def run(
    command: Sequence[str], cores: Sequence[int] | None = None, environment: Mapping[str, str] | None = None
) -> Finished:
    """The process and all that it starts keep to `cores`. A failure raises, with what it printed."""
    pin = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        tempfile.NamedTemporaryFile("r") as figures,
    ):
        exit_code = subprocess.call(
            [sys.executable, "-I", "-S", meter.__file__, figures.name, *pin, *command],
            cwd=ROOT,
            env={**os.environ, **(environment or {})},
            stdout=stdout,
            stderr=stderr,
        )
        stdout.seek(0)
        stderr.seek(0)
        if exit_code:
            printed = (stdout.read() + stderr.read())[-4000:]
            raise BenchmarkError(f"exit code {exit_code} from {' '.join(command)}\n{printed}")
        seconds, peak_bytes, cpu_seconds = figures.read().split()
        return Finished(stdout.read(), float(seconds), int(peak_bytes), float(cpu_seconds))
